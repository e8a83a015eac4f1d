"""One run of a consumer: keeps an engine alive, takes its turns, and stops in good order."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass

from ._adapters.base import Database
from ._engine import Engine, Frame
from ._errors import Error
from ._handlers import Handler
from ._turn import Answer, Turn
from ._workers import Workers

log = logging.getLogger("jetbox")

_TICK = 0.25
_MOST_STUCK_HANDLERS = 100
_MOST_FAILED_STARTS = 5
# An engine that has lived for this many seconds counts as having started.
_SETTLED = 10
# What the engine gets beyond its shutdown timeout, to hand its partitions over.
_SHUTDOWN_MARGIN = 15
_USAGE_ERROR = 2
_CLOSED_POOL = "its pool is closed; open the pool first, and close it only after the consumer has stopped"


@dataclass(frozen=True)
class Plan:
    consumer: str
    queue: str
    command: list[str]
    environment: dict[str, str]
    greeting: Frame
    handlers: list[Handler]
    database: Database | None
    concurrency: int
    shutdown_timeout: float
    # How long a turn may wait for the pool and its claim: less than any timeout, which would cost an attempt.
    pool_timeout: float


class Runner:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()
        self._workers = Workers(plan.concurrency, plan.database, self._on_answer)
        # The turns that are yet to be answered. Whoever pops one answers it, from any thread.
        self._open: dict[Turn, tuple[Engine, int]] = {}
        self._is_stopping = False
        self._failure: str | None = None
        self._failed_starts = 0

    def stop(self) -> None:
        """From any thread, or from a signal handler."""
        self._is_stopping = True
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(self._changed.set)

    def _fail(self, reason: str) -> None:
        self._failure = self._failure or reason
        self.stop()

    async def run(self) -> None:
        try:
            self._watch()
            while not self._is_stopping:
                started = time.monotonic()
                code = await self._run_engine()
                if not self._is_stopping:
                    await self._back_off(code, time.monotonic() - started)
        finally:
            await self._workers.close()
        if self._failure:
            raise Error(f"consumer {self._plan.consumer}: {self._failure}")

    async def _run_engine(self) -> int:
        engine = Engine(self._plan.command, self._plan.environment, self._on_frame, self._changed.set)
        try:
            engine.send(self._plan.greeting)
            while not engine.has_ended and not self._is_stopping:
                await self._pause(_TICK)
            engine.send({"stop": True})
            deadline = time.monotonic() + self._plan.shutdown_timeout + _SHUTDOWN_MARGIN
            while not engine.has_ended and time.monotonic() < deadline:
                await self._pause(_TICK)
        finally:
            code = engine.close()
            # No engine would time these out, and the next one offers their messages again.
            for turn in list(self._open):
                self._cancel(turn)
        return code

    async def _back_off(self, code: int, lifetime: float) -> None:
        self._failed_starts = self._failed_starts + 1 if lifetime < _SETTLED else 0
        if code == _USAGE_ERROR or self._failed_starts >= _MOST_FAILED_STARTS:
            self._fail(f"the engine {self._plan.command[0]} exits with {code}; its output on stderr says why")
        else:
            log.warning("%s: the engine has ended with %d, and is started again", self._plan.consumer, code)
            self._changed.clear()
            await self._pause(0.1 * 2**self._failed_starts)

    async def _pause(self, seconds: float) -> None:
        timer = self._loop.call_later(seconds, self._changed.set)
        await self._changed.wait()
        timer.cancel()
        self._changed.clear()
        self._watch()

    def _watch(self) -> None:
        if self._plan.database and self._plan.database.is_closed():
            self._fail(_CLOSED_POOL)
        overdue = time.monotonic() - self._plan.pool_timeout
        for turn in list(self._open):
            if turn.is_claiming and turn.started < overdue:
                self._cancel(turn, f"the pool has given no working connection in {self._plan.pool_timeout:g} s")
        if self._workers.stuck > _MOST_STUCK_HANDLERS + self._plan.concurrency:
            self._fail(f"{self._workers.stuck} handlers still run after their timeouts; give their calls timeouts too")

    def _on_frame(self, engine: Engine, frame: Frame) -> None:
        if "turn" in frame:
            self._failed_starts = 0
            plan = self._plan
            handler = plan.handlers[frame["handler"]]
            transaction = plan.database.transaction() if plan.database and handler.has_transaction else None
            turn = Turn(plan.consumer, plan.queue, handler, frame["messages"], transaction)
            self._open[turn] = (engine, frame["turn"])
            self._workers.start(turn)
        elif "cancel" in frame:
            for turn, (_, number) in self._open.copy().items():
                if number == frame["cancel"]:
                    self._cancel(turn)
        elif "error" in frame:
            self._fail(frame["error"])

    def _cancel(self, turn: Turn, unavailable: str | None = None) -> None:
        if found := self._open.pop(turn, None):
            self._workers.cancel(turn)
            if unavailable:
                found[0].send({"turn": found[1], "result": "unavailable", "error": unavailable})

    def _on_answer(self, turn: Turn, answer: Answer) -> None:
        if turn.fatal:
            self._fail(f"{turn.fatal} ({answer['error']})")
        if found := self._open.pop(turn, None):
            found[0].send({"turn": found[1], **answer})
