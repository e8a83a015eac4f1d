#!/usr/bin/env python3
"""Copies the functions and views in schema/ that are new or changed into each schema's latest migration.

Run it after you edit one. It rewrites only the lines between the migration's two markers.
"""

import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BEGIN = "-- BEGIN functions, generated from schema/ by migrations/copy_functions.py\n"
END = "-- END functions\n"
FUNCTION = r"(function .*?)(\s+(?:returns|language)\s.*?^\$\$;\n)"
VIEW = r"(view \S+)( as\n.*?;\n)"
DEFINITION = re.compile(rf"^create (?:or replace )?(?:{FUNCTION}|{VIEW})", re.M | re.S)


def definitions(files: list[Path]) -> dict[str, str]:
    """The latest definition of each function and view, by its name and arguments."""
    found = DEFINITION.findall("".join(file.read_text() for file in files))
    return {function or view: body or query for function, body, view, query in found}


def copy(schema: str) -> None:
    *released, latest = sorted((ROOT / "migrations" / schema).glob("*.sql"))
    before = definitions(released)
    today = definitions(sorted((ROOT / "schema" / schema).glob("*.sql")))
    changed = [f"create or replace {head}{body}" for head, body in today.items() if before.get(head) != body]
    start, rest = latest.read_text().split(BEGIN)
    latest.write_text(start + "\n".join([BEGIN, *changed, END]) + rest.split(END)[1])


if __name__ == "__main__":
    copy("outbox")
    copy("inbox")
