#!/usr/bin/env python3
"""Checks that each link in the given Markdown pages to a file or a heading of this repository leads somewhere."""

import re
import sys
from pathlib import Path


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_broken(page: Path, link: str) -> bool:
    file, _, anchor = link.partition("#")
    target = page.parent / file if file else page
    return not target.exists() or (anchor != "" and anchor not in anchors(target))


pages = [Path(name) for name in sys.argv[1:]]
links = [(page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))]
if not links:
    sys.exit("found no links to check")
sys.exit("\n".join(f"{page}: {link} leads nowhere" for page, link in links if is_broken(page, link)) or None)
