"""A consumer: its settings, its handlers, and the ways to run it."""

import asyncio
import contextlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, TypeVar, Unpack

from . import _signals
from ._adapters import database_for
from ._adapters.base import Database
from ._durations import Duration, seconds
from ._engine import find_program
from ._errors import Error
from ._events import AnyEvent, EventType
from ._handlers import Handler, Retries, Upgrade
from ._message import Message
from ._runner import Plan, Runner

log = logging.getLogger("jetbox")

E = TypeVar("E")
New = TypeVar("New")
R = TypeVar("R")

_CONCURRENCY = 8
_TIMEOUT = 30
_LONGEST_POOL_WAIT = 5


class Settings(Retries, total=False):
    """Each is the flag of `jetbox-push` that has its name, and has that flag's default."""

    start: Literal["beginning", "now"] | datetime
    order: Literal["strict", "past-dead-letters", "none"]
    concurrency: int
    lease: Duration
    shutdown_timeout: Duration
    latency_objective: Duration
    owner: str
    http_addr: str
    tenant_header: str
    """Turns go round this header's values, so a slow or failing tenant holds back only itself."""
    subject: str
    """With a `stream`: reads only the subjects that match this."""
    key_header: str
    """With a `stream`: keeps order within each value of this header, and not within the whole stream."""


class Consumer:
    """Reads one queue under one name. Processes that run the same consumer share its work.

    In place of a queue, `stream` names a JetStream stream that Jetbox does not feed. One process reads that, and the
    others stand by. A message's type is then its subject, and the first handler that matches gets it.

    `database` is where the handlers write: a pool of psycopg or asyncpg, a SQLAlchemy engine or sessionmaker, or
    `django.db.connection`. It can also be assigned later, as for a pool that needs a running event loop.
    The engine connects to `database_url`, or else to `DATABASE_URL`, or else to where `database` does.
    With `group_commit`, up to that many messages share a transaction. `flags` are further ones of `jetbox-push`.
    """

    def __init__(
        self,
        name: str,
        queue: str | None = None,
        *,
        stream: str | None = None,
        database: object = None,
        group_commit: int = 1,
        ignore: Iterable[str | type] = (),
        ignore_other_types: bool = False,
        database_url: str | None = None,
        nats_url: str | None = None,
        flags: Sequence[str] = (),
        **settings: Unpack[Settings],
    ) -> None:
        if (queue is None) == (stream is None):
            raise TypeError(f"consumer {name} needs either a queue or a `stream`")
        if stream is None and settings.keys() & {"subject", "key_header"}:
            raise TypeError(f"consumer {name}: subject and key_header are for a `stream`, and not for a queue")
        for what, text in [("a consumer's", name), ("a queue's", queue)]:
            if text is not None and not re.fullmatch(r"[a-z0-9_-]{1,64}", text):
                raise ValueError(f"{what} name must be 1 to 64 of a-z 0-9 _ -, not {text!r}")
        if database is not None:
            database_for(database)
        self.name = name
        # A stream has this name in reports and commands.
        self.queue = queue or f"stream:{stream}"
        self.stream = stream
        self.database = database
        self._group = _count("group_commit", group_commit)
        ignored = [ignore] if isinstance(ignore, str) else ignore
        self._ignored = [one if isinstance(one, str) else EventType.of(one).name for one in ignored]
        self._ignores_others = ignore_other_types
        self._urls = {"DATABASE_URL": database_url, "NATS_URL": nats_url}
        self._flags = [*_flags(settings, Settings), *flags]
        self._settings = settings
        self._handlers: list[Handler] = []
        self._upgrades: list[Upgrade] = []
        self._runner: Runner | None = None
        self._is_stop_requested = False

    def on(
        self, *events: type[E], group_commit: int | None = None, **retries: Unpack[Retries]
    ) -> Callable[[Callable[[Any, Message[E]], R]], Callable[[Any, Message[E]], R]]:
        """Registers `handler(tx, message)`. Its writes on `tx` commit if it returns. If it raises, it is retried."""
        group = self._group if group_commit is None else _count("group_commit", group_commit)
        return self._register(events, "after-commit", retries, group=group)

    def on_batch(
        self, *events: type[E], size: int = 100, **retries: Unpack[Retries]
    ) -> Callable[[Callable[[Any, list[Message[E]]], R]], Callable[[Any, list[Message[E]]], R]]:
        """Registers `handler(tx, messages)`. A batch that fails is halved until the bad message runs alone."""
        return self._register(events, "after-commit", retries, batch=_count("size", size))

    def on_call(
        self, *events: type[E], at_most_once: bool = False, **retries: Unpack[Retries]
    ) -> Callable[[Callable[[Message[E]], R]], Callable[[Message[E]], R]]:
        """Registers `handler(message)`, which calls an outside service with no transaction open.

        After a crash it is called again with the same `idempotency_key`. With `at_most_once`, it never is.
        """
        return self._register(events, "before-call" if at_most_once else "after-call", retries)

    def upgrade(self, old: type[E], new: type[New]) -> Callable[[Callable[[E], New]], Callable[[E], New]]:
        """Registers a function that turns an old version of an event into a newer one. Upgrades chain."""
        source, target = EventType.of(old), EventType.of(new)
        if source.name != target.name or source.version == target.version:
            raise ValueError(f"an upgrade leads to another version of one type, and not from {source} to {target}")

        def register(convert: Callable[[E], New]) -> Callable[[E], New]:
            self._refuse_twins([source])
            self._upgrades.append(Upgrade(source, target, convert))
            return convert

        return register

    def _register(self, classes: Sequence[type], ack: Any, retries: Retries, **sizes: int) -> Callable[[Any], Any]:
        if not classes:
            raise TypeError("name the event's class, as in @consumer.on(OrderPaid)")
        _flags(retries, Retries)
        events = [] if tuple(classes) == (AnyEvent,) else [EventType.of(cls) for cls in classes]

        def register(function: Any) -> Any:
            if not events and (self._ignores_others or any(not one.events for one in self._handlers)):
                raise ValueError(f"consumer {self.name} handles or ignores other types already")
            self._refuse_twins(events)
            self._handlers.append(Handler(function, events, ack, retries, **sizes))
            return function

        return register

    def _refuse_twins(self, events: list[EventType]) -> None:
        taken = [*(one for handler in self._handlers for one in handler.events), *(one.old for one in self._upgrades)]
        if twins := set(map(str, taken)) & set(map(str, events)):
            raise ValueError(f"consumer {self.name} has two handlers for {min(twins)}")

    def _checked_handlers(self, database: Database | None) -> list[Handler]:
        for handler in self._routed_handlers():
            if handler.has_transaction and database is None:
                raise TypeError(f"consumer {self.name} needs a `database` for the handler of {handler.name}")
            if handler.has_transaction and database and handler.is_async != database.is_async:
                kind = "an `async def`" if database.is_async else "a plain `def`"
                raise TypeError(f"with this database, the handler of {handler.name} must be {kind}")
        return self._handlers

    def _routed_handlers(self) -> list[Handler]:
        if not self._handlers:
            raise ValueError(f"consumer {self.name} needs at least one handler")
        loose = self._upgrades
        while loose:
            remaining = [one for one in loose if not any(handler.adopt(one) for handler in self._handlers)]
            if len(remaining) == len(loose):
                raise ValueError(f"consumer {self.name}: the upgrade of {loose[0].old} leads to no handler")
            loose = remaining
        for name in [*self._ignored, *(name for handler in self._handlers for name, _ in handler.routes)]:
            if self.stream is None and {"*", ">"} & set(name):
                raise ValueError(f"consumer {self.name}: {name} has a wildcard, which works only with a `stream`")
        return self._handlers

    def contract(self) -> str:
        """What it reads, as the JSON that `jetbox contract check --against` takes. A run records the same."""
        handlers = self._routed_handlers()
        contract = {
            "queue": self.queue,
            "consumer": self.name,
            "events": [one for handler in handlers for one in handler.contracts()],
            "takesOtherTypes": any(not handler.events for handler in handlers),
            "ignores": self._ignored,
            "ignoresOtherTypes": self._ignores_others,
        }
        return json.dumps(contract, indent=2)

    def run(self) -> None:
        """Runs until SIGTERM, Ctrl-C or `stop`, and lets running handlers finish. Only the main thread gets signals."""
        run(self)

    async def run_async(self) -> None:
        """Like `run`, on the running event loop. Cancelling it stops it too.

        It leaves the signals alone if the application has a handler for SIGTERM, as web servers do.
        """
        if self._runner:
            raise Error(f"consumer {self.name} is running already")
        runner = self._runner = Runner(self._plan())
        try:
            if self._is_stop_requested:
                return
            with contextlib.nullcontext() if _signals.is_handled_by_application() else _signals.listening(runner.stop):
                running = asyncio.create_task(runner.run())
                try:
                    await asyncio.shield(running)
                except asyncio.CancelledError:
                    runner.stop()
                    await running
                    raise
        finally:
            self._runner, self._is_stop_requested = None, False

    def stop(self) -> None:
        """Asks the run to end, from any thread, and returns at once. It holds also for a run that is yet to begin."""
        self._is_stop_requested = True
        if runner := self._runner:
            runner.stop()

    def _plan(self) -> Plan:
        database = None if self.database is None else database_for(self.database)
        handlers = self._checked_handlers(database)
        concurrency = self._settings.get("concurrency", _CONCURRENCY)
        if database and database.size and database.size < concurrency and any(one.has_transaction for one in handlers):
            if "concurrency" in self._settings:
                log.warning("%s: the pool's size limits the concurrency to %d", self.name, database.size)
            concurrency = database.size
        timeout = self._settings.get("timeout", _TIMEOUT)
        shortest_timeout = min(seconds("timeout", one.retries.get("timeout", timeout)) for one in handlers)
        source = f"--queue={self.queue}" if self.stream is None else f"--stream={self.stream}"
        names = [source, f"--consumer={self.name}", f"--concurrency={concurrency}"]
        return Plan(
            consumer=self.name,
            queue=self.queue,
            command=[find_program(), "--pipe", *names, *self._flags],
            environment=self._environment(database),
            greeting={
                "protocol": 1,
                "handlers": [handler.declaration() for handler in handlers],
                "ignores": self._ignored,
                "ignoresOtherTypes": self._ignores_others,
            },
            handlers=list(handlers),
            database=database,
            concurrency=concurrency,
            shutdown_timeout=seconds("shutdown_timeout", self._settings.get("shutdown_timeout", 25)),
            pool_timeout=min(shortest_timeout / 2, _LONGEST_POOL_WAIT),
        )

    def _environment(self, database: Database | None) -> dict[str, str]:
        # Those with this prefix are for a sidecar's HTTP target.
        environment = {name: value for name, value in os.environ.items() if not name.startswith("JETBOX_PUSH_")}
        environment |= {name: url for name, url in self._urls.items() if url}
        url = environment.get("DATABASE_URL") or (database.url() if database else None)
        if not url:
            raise Error(f"consumer {self.name}: set DATABASE_URL, or give it a `database_url`")
        # SQLAlchemy's URLs name a driver, as in postgresql+psycopg://.
        return environment | {"DATABASE_URL": re.sub(r"^(postgres(?:ql)?)\+\w+:", r"\1:", url)}


def run(*consumers: Consumer) -> None:
    """Runs consumers in one process, as `Consumer.run` does. When one of them ends, the others stop too."""

    def stop_all(*_: object) -> None:
        for consumer in consumers:
            if consumer._runner:
                consumer.stop()

    async def run_all() -> None:
        tasks = [asyncio.create_task(consumer.run_async()) for consumer in consumers]
        for task in tasks:
            task.add_done_callback(stop_all)
        # The tasks start here, so that no signal finds a consumer that is not running yet.
        await asyncio.sleep(0)
        with _signals.listening(stop_all):
            await asyncio.wait(tasks)
        for error in filter(None, [task.exception() for task in tasks]):
            raise error

    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise Error("an event loop is running here; use `await consumer.run_async()`")
    asyncio.run(run_all())


def _count(name: str, value: int) -> int:
    if not isinstance(value, int) or not 1 <= value <= 1000:
        raise ValueError(f"{name} must be 1 to 1000, not {value!r}")
    return value


def _flags(settings: Mapping[str, Any], known: Any) -> list[str]:
    """Checks the settings against their `TypedDict`, and returns them as the engine's flags."""
    flags = []
    for name, value in settings.items():
        if name not in known.__annotations__:
            raise TypeError(f"there is no setting {name!r}")
        if value is None:
            raise TypeError(f"{name} is None; leave it out to get the default")
        if name == "concurrency":
            _count(name, value)
            continue
        if known.__annotations__[name] == Duration:
            value = f"{round(seconds(name, value) * 1000)}ms"
        elif isinstance(value, datetime):
            if value.utcoffset() is None:
                raise ValueError(f"{name} must have a time zone")
            value = value.isoformat()
        flags.append(f"--{name.replace('_', '-')}={value}")
    return flags
