"""Tells a write from a read, for ORMs that show each statement of each connection."""

import re

_WRITE = re.compile(
    r"""(?: \s | --[^\n]*\n | /\*.*?\*/ )*+
        (?: (?: insert | update | delete | merge | truncate ) \b
          | with \b .* [()] \s* (?: insert \s+ into | update \s | delete \s+ from | merge \s+ into ) )""",
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)


def is_write(statement: object) -> bool:
    """By its keywords. A write inside a function that a query calls is not seen."""
    return isinstance(statement, str) and _WRITE.match(statement) is not None
