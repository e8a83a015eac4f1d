"""The engine's process, and the pipe to it. Each frame on the pipe is one line of JSON."""

import asyncio
import contextlib
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._errors import Error

Frame = dict[str, Any]

_PROGRAM = "jetbox-push"
_TURN = re.compile(rb'^\{\s*"turn":\s*(\d+)|"turn":\s*(\d+)\s*\}\s*$')

# This process's ends of the pipes to its engines.
_pipes: set[int] = set()


def _leave_pipes_to_parent() -> None:
    """An engine ends when its input closes, which a forked child would prevent for as long as it lives."""
    for pipe in _pipes:
        with open(os.devnull, "r+b") as nothing:
            os.dup2(nothing.fileno(), pipe, inheritable=False)
    _pipes.clear()


os.register_at_fork(after_in_child=_leave_pipes_to_parent)


def find_program() -> str:
    if named := os.environ.get("JETBOX_PUSH"):
        if found := shutil.which(named):
            return found
        raise Error(f"JETBOX_PUSH is {named!r}, which is not a program")
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("jetbox") or []:
            if file.name == _PROGRAM and (found := shutil.which(str(file.locate()))):
                return found
    if found := shutil.which(_PROGRAM):
        return found
    raise Error(f"cannot find the engine, {_PROGRAM}; install Jetbox's wheel, or set JETBOX_PUSH to that program")


class Engine:
    """Calls `on_frame` and `on_end` on the running event loop. Any thread may `send`."""

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        on_frame: Callable[["Engine", Frame], None],
        on_end: Callable[[], None],
    ) -> None:
        self._on_frame = on_frame
        self._on_end = on_end
        self._loop = asyncio.get_running_loop()
        self._unread = bytearray()
        self._unsent = bytearray()
        self._sending = threading.Lock()
        self.has_ended = False
        engine_input, self._input = os.pipe()
        self._output, engine_output = os.pipe()
        _pipes.update((self._input, self._output))
        try:
            # In a session of its own, it does not get the terminal's Ctrl-C. This process tells it when to stop.
            self._process = subprocess.Popen(
                command, stdin=engine_input, stdout=engine_output, env=environment, start_new_session=True
            )
        except OSError as error:
            self._close_pipes()
            raise Error(f"cannot start the engine {command[0]}: {error.strerror}") from None
        finally:
            os.close(engine_input)
            os.close(engine_output)
        os.set_blocking(self._input, False)
        self._loop.add_reader(self._output, self._read)

    def send(self, frame: Frame) -> None:
        line = json.dumps(frame).encode() + b"\n"
        with self._sending:
            if self.has_ended:
                return
            was_waiting = bool(self._unsent)
            self._unsent += line
            if not was_waiting and not self._write():
                self._loop.call_soon_threadsafe(self._write_remainder)

    def _write(self) -> bool:
        """Writes what the pipe takes without blocking, and returns whether that was all."""
        try:
            del self._unsent[: os.write(self._input, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()
        return not self._unsent

    def _write_remainder(self) -> None:
        with self._sending:
            if self.has_ended:
                return
            if self._write():
                self._loop.remove_writer(self._input)
            else:
                self._loop.add_writer(self._input, self._write_remainder)

    def _read(self) -> None:
        chunk = os.read(self._output, 1 << 16)
        self._unread += chunk
        if not chunk:
            self._end()
            self._on_end()
        elif b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                self._on_line(line)

    def _on_line(self, line: bytearray) -> None:
        try:
            frame = json.loads(line)
        except (ValueError, RecursionError) as error:
            # Valid JSON can be too deep for Python, or have too long a number.
            if turn := _TURN.search(line):
                problem = f"Python cannot read the payload: {error}"
                self.send({"turn": int(turn[1] or turn[2]), "result": "reject", "error": problem})
                return
            frame = None
        if not isinstance(frame, dict):
            frame = {"error": f"the engine has written {bytes(line[:80])!r}, which is no frame; check JETBOX_PUSH"}
        self._on_frame(self, frame)

    def _end(self) -> None:
        with self._sending:
            if not self.has_ended:
                self.has_ended = True
                self._loop.remove_reader(self._output)
                self._loop.remove_writer(self._input)
                self._close_pipes()

    def _close_pipes(self) -> None:
        for pipe in (self._input, self._output):
            _pipes.discard(pipe)
            os.close(pipe)

    def close(self) -> int:
        """Ends the process if it still runs, and returns its exit code."""
        if not self.has_ended:
            self._end()
            self._process.kill()
        try:
            # It has closed its output, so it is exiting.
            return self._process.wait(1)
        except subprocess.TimeoutExpired:
            self._process.kill()
            return self._process.wait()
