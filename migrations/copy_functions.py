#!/usr/bin/env python3
"""Copies the functions in schema/ that are new or changed into each schema's latest migration.

Run it after you edit a function. It rewrites only the lines between the migration's two markers.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BEGIN = "-- BEGIN functions, generated from schema/ by migrations/copy_functions.py\n"
END = "-- END functions\n"
FUNCTION = re.compile(r"^create (?:or replace )?function (.*?)(\s+(?:returns|language)\s.*?^\$\$;\n)", re.M | re.S)


def functions(files: list[Path]) -> dict[str, str]:
    """Each function's latest definition, by its name and arguments."""
    return dict(FUNCTION.findall("".join(file.read_text() for file in files)))


def copy(schema: str) -> None:
    *released, latest = sorted((ROOT / "migrations" / schema).glob("*.sql"))
    before = functions(released)
    today = functions(sorted((ROOT / "schema" / schema).glob("*.sql")))
    changed = [f"create or replace function {head}{body}" for head, body in today.items() if before.get(head) != body]
    start, rest = latest.read_text().split(BEGIN)
    latest.write_text(start + "\n".join([BEGIN, *changed, END]) + rest.split(END)[1])


if __name__ == "__main__":
    copy("outbox")
    copy("inbox")
