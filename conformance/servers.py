"""Private servers and a relay, for the suites and the benchmark of the libraries."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

PATIENCE = 120


@contextlib.contextmanager
def running_servers(*flags: str) -> Iterator[None]:
    """Runs the `jetbox dev` that is on the PATH, and sets the variables that lead to it and to the engine."""
    engine = shutil.which("jetbox-push")
    if engine is None:
        raise RuntimeError("jetbox and jetbox-push must be on the PATH")
    own_servers = {name: value for name, value in os.environ.items() if name not in ("DATABASE_URL", "NATS_URL")}
    command = ["jetbox", "dev", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=own_servers) as dev:
        try:
            report = ""
            for line in dev.stdout or ():
                report += line
                if line.rstrip().endswith("}"):
                    break
            urls = json.loads(report)
            os.environ.update(DATABASE_URL=urls["databaseUrl"], NATS_URL=urls["natsUrl"])
            os.environ.setdefault("JETBOX_PUSH", engine)
            yield
        finally:
            dev.send_signal(signal.SIGINT)


def wait_for(what: str, condition: Callable[[], object], seconds: float = PATIENCE) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited in vain for {what}")
        time.sleep(0.1)


def engines_of(queue: str) -> list[int]:
    """The process ids of the engines that a test has started, found by the random name of its queue."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            command = (process / "cmdline").read_bytes()
            if b"--pipe" in command and queue.encode() in command:
                found.append(int(process.name))
    return found
