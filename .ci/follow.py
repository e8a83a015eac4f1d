#!/usr/bin/env python3
"""Follows a page of the manual in the current folder, as a reader with two terminals would.

An `sh` block is typed into the second terminal, or into the first if it ends with `jetbox dev`. A `python`, `rust` or
`ts` block is saved under the name in its first line. A `text` block is what the block before it prints, apart from ids,
times and `…`; that block is typed again until it does. Any other command must succeed.
"""

import argparse
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE = 60
# For one block, which may compile a program.
LONGEST_BLOCK = 1200
# The port that the pages give their application, and the file that they save the variables in.
PORT = "8000"
VARIABLES = Path("jetbox.env")
VARYING = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d(\.\d+)?Z")


def blocks(page: str, within: str | None, skip: str | None) -> Iterator[tuple[str, str]]:
    """The language and the text of each code block under the heading `within`, and not under `skip`."""
    headings: list[str] = []
    for match in re.finditer(r"^(#+) (.*?)$|^```(\w+).*?\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if match[1]:
            headings[len(match[1]) - 1 :] = [match[2]]
        elif skip not in headings and (within is None or within in headings):
            yield match[3], match[4]


def shows(output: str, expected: str) -> bool:
    def plain(text: str) -> str:
        return " ".join(VARYING.sub("?", text).split())

    parts = [re.escape(plain(part)) for part in re.split("[…\n]", expected)]
    return re.search(".*".join(filter(None, parts)), plain(output)) is not None


def wait(condition: Callable[[], bool], seconds: float, complaint: Callable[[], str]) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(complaint())
        time.sleep(0.05)


class Terminal:
    def __init__(self, logs: Path) -> None:
        self.logs = Path(tempfile.mkdtemp(dir=logs))
        self.typed = 0
        self.shell = subprocess.Popen(["/bin/bash"], stdin=subprocess.PIPE, text=True, start_new_session=True)

    def type(self, commands: str) -> None:
        self.typed += 1
        log = self.logs / str(self.typed)
        print(
            f"set -o pipefail; failed=0; trap failed=1 ERR; trap : INT\n{{\n{commands}}} >'{log}' 2>&1 </dev/null\n"
            f"echo $failed >'{log}.new'; mv '{log}.new' '{log}.failed'",
            file=self.shell.stdin,
            flush=True,
        )

    def output(self) -> str:
        log = self.logs / str(self.typed)
        return log.read_text() if log.exists() else ""

    def complaint(self) -> str:
        return f"waited in vain; the terminal shows:\n{self.output()}"

    def succeeds(self) -> bool:
        """Waits for the end of what was typed last."""
        failed = self.logs / f"{self.typed}.failed"
        wait(failed.exists, LONGEST_BLOCK, self.complaint)
        return failed.read_text() == "0\n"

    def run(self, commands: str) -> bool:
        self.type(commands)
        return self.succeeds()

    def expect(self, commands: str, expected: str) -> None:
        def prints_it() -> bool:
            self.run(commands)
            return shows(self.output(), expected)

        wait(prints_it, PATIENCE, lambda: f"{commands}should print:\n{expected}but prints:\n{self.output()}")

    def close(self) -> None:
        os.killpg(self.shell.pid, signal.SIGTERM)
        self.shell.wait()


def follow(steps: list[tuple[str, str]], first: Terminal, second: Terminal) -> None:
    for (language, text), (next_language, next_text) in zip(steps, [*steps[1:], ("", "")], strict=True):
        if language in ("python", "rust", "ts"):
            Path(text.split()[1]).write_text(text)
        elif language == "sh" and text.splitlines()[-1].startswith("jetbox dev"):
            first.type(text)
            wait(lambda: VARIABLES.exists() and "NATS_URL" in VARIABLES.read_text(), 3 * PATIENCE, first.complaint)
        elif language == "sh" and next_language == "text":
            second.expect(text, next_text)
        elif language == "sh" and not second.run(text):
            sys.exit(f"{text}has failed:\n{second.output()}")
    if second.typed == 0:
        sys.exit("the page has no commands there")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path)
    parser.add_argument("--within", metavar="HEADING")
    parser.add_argument("--skip", metavar="HEADING")
    flags = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as unused:
        page = re.sub(rf"\b{PORT}\b", str(unused.getsockname()[1]), flags.page.read_text())
    for heading in (flags.within, flags.skip):
        if heading is not None and not any(language == "sh" for language, _ in blocks(page, heading, None)):
            sys.exit(f"{flags.page} has no commands under a heading {heading!r}")
    VARIABLES.unlink(missing_ok=True)
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as logs:
        first, second = Terminal(Path(logs)), Terminal(Path(logs))
        try:
            follow(list(blocks(page, flags.within, flags.skip)), first, second)
            print(f"followed {flags.page.name} in {time.monotonic() - began:.0f} s")
            os.killpg(first.shell.pid, signal.SIGINT)
            if not first.succeeds():
                sys.exit(f"Ctrl-C did not end it well:\n{first.output()}")
        finally:
            second.close()
            first.close()


if __name__ == "__main__":
    main()
