#!/usr/bin/env python3
"""Compares the public Rust API in two folders of rustdoc's pages, which leave out what is `#[doc(hidden)]`.

Each item, field, variant, method and trait implementation of the release must still be there, with the same signature
apart from the names of parameters. Additions pass, unless they would break a `match`, a struct literal or an `impl`.
Signatures are compared as text, so a harmless change of one, such as a looser bound, is reported too.

An intended break passes if the changelog has a line like this one, which names an item or one member of an item:

    - **Rust API break: `wire::StreamLabel`.** What users must do.
"""

import argparse
import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The path of an item or member, and something about it that a program may rely on.
Fact = tuple[str, str]

ANNOUNCEMENT = re.compile(r"^\W*\*\*Rust API break: (.*?)\*\* +\S", re.M)
# Implementations that no program can rely on: negative ones, and those of the compiler's unstable traits.
UNUSABLE = re.compile(r" (!\w+|Freeze|UnsafeUnpin) for ")
# Sections that repeat the documentation of other crates.
BORROWED = re.compile(r"deref-methods|blanket-implementations")


def plain(markup: str) -> str:
    markup = re.sub(r'<summary.*?</summary>|<a [^>]*class="tooltip".*?</a>', "", markup)
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?div[^>]*>", " ", markup)))


def signature(text: str) -> str:
    """One line, whichever way rustdoc has wrapped it, and without the names of parameters."""
    text = re.sub(r"(?<=\() |,? (?=[)}])|,$", "", " ".join(text.split()))
    return re.sub(r"(\(|, )(mut )?[a-z_]\w*: ", r"\1", text) if re.search(r"\bfn ", text) else text


def declared(path: str, kind: str, declaration: str) -> Iterator[Fact]:
    """The facts in the declaration at the top of an item's page."""
    head, _, body = declaration.partition("{")
    if kind in ("struct", "enum") and ("non_exhaustive" in head or re.search(r"/\* (private|some)", body)):
        # Such a type may get more members, so each member is a fact of its own.
        yield path, signature(head.replace("#[non_exhaustive]", ""))
        members = re.sub(r"/\*.*?\*/", "", body).rstrip().removesuffix("}")
        # The fields of a variant are indented further than the members, and stay with it.
        for member in filter(str.strip, re.split(r"(?<=,)\n {4,5}(?=[\w#])", members)):
            name = re.findall(r"\w+", re.sub(r"#\[.*?\]|\bpub ", "", member))[0]
            yield f"{path}::{name}", signature(member)
    else:
        yield path, signature(head if kind == "trait" else declaration)


def facts_of(path: str, kind: str, page: str) -> Iterator[Fact]:
    yield from declared(path, kind, plain(re.findall(r'<pre class="rust item-decl">(.*?)</pre>', page, re.S)[0]))
    required = []
    for section, content in re.findall(r'<h2 id="([^"]*)" class="[^"]*section-header(.*?)(?=<h2 |\Z)', page, re.S):
        if BORROWED.match(section):
            continue
        block = ""
        headers = re.findall(r'<section id="([^"]*)"[^>]*>.*?<h\d class="code-header">(.*?)</h\d>', content, re.S)
        for anchor, header in headers:
            text, name = signature(plain(header)), re.sub(r".*\.|-\d+$", "", anchor)
            if anchor.startswith("impl"):
                block = text
                if section != "implementations" and not UNUSABLE.search(text):
                    yield path, text
            elif section.startswith("required"):
                required.append(name)
                yield f"{path}::{name}", text
            elif section.startswith(("implementations", "provided")) or anchor.startswith("associatedtype"):
                yield f"{path}::{name}", f"{block} {{ {text} }}" if block else text
    if kind == "trait":
        yield path, f"an implementation must have: {', '.join(sorted(required))}"


def api(folder: Path, crate: str) -> set[Fact]:
    facts: set[Fact] = set()
    for file in (folder / crate).rglob("*.html"):
        page, module = file.read_text(), "::".join(file.parent.relative_to(folder).parts)
        kind, _, name = file.stem.partition(".")
        # An item also has a page under its private path, which only redirects.
        if name and 'http-equiv="refresh"' not in page:
            facts.update(facts_of(f"{module}::{name}", kind, page))
        for name in re.findall(r'id="reexport\.(\w+)"', page):
            facts.add((f"{module}::{name}", "is re-exported"))
    if not all(any(expected in text for _, text in facts) for expected in ("pub fn ", "impl Send for ")):
        sys.exit(f"found no API of {crate} in {folder}: the crate is gone, or rustdoc's pages have changed")
    return facts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for argument in ("release", "today", "changelog"):
        parser.add_argument(argument, type=Path)
    parser.add_argument("crates", nargs="+")
    flags = parser.parse_args()
    release = {fact for crate in flags.crates for fact in api(flags.release, crate)}
    today = {fact for crate in flags.crates for fact in api(flags.today, crate)}
    announced = re.findall(r"`([\w:]+)`", " ".join(ANNOUNCEMENT.findall(flags.changelog.read_text())))

    def covers(name: str, path: str) -> bool:
        return f"::{name}::" in f"::{path}::"

    broken = sorted(release - today)
    problems = [
        f"{path} no longer has: {text}" for path, text in broken if not any(covers(name, path) for name in announced)
    ]
    if problems:
        problems.append("If that is intended, add to CHANGELOG.md: - **Rust API break: `PATH`.** What users must do.")
    problems += [
        f"CHANGELOG.md announces a break of {name}, but there is none"
        for name in announced
        if not any(covers(name, path) for path, _ in broken)
    ]
    print(f"compared {len(release)} signatures with the release; announced breaks: {', '.join(announced) or 'none'}")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
