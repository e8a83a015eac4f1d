"""Runs turns: those of `async def` handlers as tasks, and the others on threads."""

import asyncio
import contextvars
import logging
import queue
import threading
import time
from collections.abc import Callable

from ._adapters.base import Database, run_blocking
from ._turn import Answer, Turn

log = logging.getLogger("jetbox")

# How long cancelled handlers get to roll back at the end.
_GRACE = 2


class Workers:
    """Python cannot stop a thread. So the thread of a cancelled turn is replaced, and ends when its handler returns."""

    def __init__(self, concurrency: int, database: Database | None, on_answer: Callable[[Turn, Answer], None]) -> None:
        self._concurrency = concurrency
        self._database = database
        self._on_answer = on_answer
        self._context = contextvars.copy_context()
        self._tasks: dict[Turn, asyncio.Task[None]] = {}
        self._waiting: queue.SimpleQueue[Turn | None] = queue.SimpleQueue()
        self._threads: set[threading.Thread] = set()
        # The threads' turns that are neither finished nor cancelled. Whoever pops a turn decides which it is.
        self._live: dict[Turn, bool] = {}
        self._stuck: set[Turn] = set()

    @property
    def stuck(self) -> int:
        """How many handlers still run after their turns were cancelled. A wait for the pool ends by itself."""
        return sum(not turn.transaction or turn.transaction.driver is not None for turn in self._stuck.copy())

    def start(self, turn: Turn) -> None:
        if turn.handler.is_async:
            task = asyncio.create_task(self._take(turn), context=self._context.copy())
            self._tasks[turn] = task
            task.add_done_callback(lambda _: self._forget(turn))
            return
        if not self._threads:
            for _ in range(self._concurrency):
                self._add_thread()
        self._live[turn] = True
        self._waiting.put(turn)

    def cancel(self, turn: Turn) -> None:
        turn.cancel()
        self._stuck.add(turn)
        if task := self._tasks.get(turn):
            task.cancel()
        elif self._live.pop(turn, False):
            self._add_thread()
            if turn.transaction:
                threading.Thread(target=turn.transaction.abandon, name="jetbox-abandon", daemon=True).start()
        else:
            self._stuck.discard(turn)

    async def close(self) -> None:
        for _ in range(self._concurrency):
            self._waiting.put(None)
        deadline = time.monotonic() + _GRACE
        while (self._tasks or self._threads) and time.monotonic() < deadline:  # noqa: ASYNC110 (threads have no event)
            await asyncio.sleep(0.01)

    async def _take(self, turn: Turn) -> None:
        self._on_answer(turn, await turn.take())

    def _forget(self, turn: Turn) -> None:
        del self._tasks[turn]
        self._stuck.discard(turn)

    def _add_thread(self) -> None:
        # A daemon, so that a handler which never returns cannot keep the process from ending.
        thread = threading.Thread(target=self._work, name="jetbox-handler", daemon=True)
        self._threads.add(thread)
        thread.start()

    def _work(self) -> None:
        try:
            while turn := self._waiting.get():
                if not turn.is_cancelled:
                    self._on_answer(turn, self._take_blocking(turn))
                if not self._live.pop(turn, False):
                    self._stuck.discard(turn)
                    break
                self._tidy(is_ending=False)
        finally:
            self._tidy(is_ending=True)
            self._threads.discard(threading.current_thread())

    def _take_blocking(self, turn: Turn) -> Answer:
        try:
            return self._context.copy().run(run_blocking, turn.take())
        except KeyboardInterrupt:
            return {"result": "retry", "error": "KeyboardInterrupt"}

    def _tidy(self, *, is_ending: bool) -> None:
        try:
            if self._database:
                self._database.tidy_thread(is_ending=is_ending)
        except Exception:
            log.debug("cannot close a thread's connection", exc_info=True)
