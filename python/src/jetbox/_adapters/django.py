"""Django. Its connections belong to threads, so the ORM joins the handler's transaction by itself."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from django.db import connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.utils.connection import ConnectionProxy

from .. import _scope
from .._errors import TransactionError
from . import base
from .writes import is_write

log = logging.getLogger("jetbox")

_of_handlers: dict[BaseDatabaseWrapper, base.Transaction] = {}
_resizing = threading.Lock()


def _unwrap(given: Any) -> BaseDatabaseWrapper | None:
    if not isinstance(given, ConnectionProxy | BaseDatabaseWrapper):
        return None
    wrapper = given if isinstance(given, BaseDatabaseWrapper) else connections[vars(given)["_alias"]]
    if wrapper.vendor != "postgresql":
        raise TypeError(f"Jetbox needs PostgreSQL, and the database {wrapper.alias!r} is {wrapper.display_name}")
    return wrapper


def connection_for(given: object) -> base.Connection | None:
    wrapper = _unwrap(given)
    return _Connection(wrapper) if wrapper else None


def database_for(given: object) -> base.Database | None:
    wrapper = _unwrap(given)
    return _Database(wrapper) if wrapper else None


class _Connection(base.Connection):
    is_async = False

    def __init__(self, wrapper: BaseDatabaseWrapper) -> None:
        self._wrapper = wrapper

    async def driver(self) -> Any:
        return self._wrapper.connection

    async def is_autocommit(self) -> bool:
        return self._wrapper.get_autocommit()

    async def value(self, sql: str, *parameters: str | None) -> Any:
        with self._wrapper.cursor() as cursor:
            cursor.execute(sql, parameters)
            row = cursor.fetchone() if cursor.description else None
        return row[0] if row else None


def _around_statement(execute: Callable[..., Any], sql: str, parameters: Any, many: bool, context: Any) -> Any:
    if own := _of_handlers.get(context["connection"]):
        own.guard()
    elif _scope.open_transaction() and is_write(sql):
        _scope.refuse_outside_write()
    return execute(sql, parameters, many, context)


def _watch(connection: BaseDatabaseWrapper, **_: object) -> None:
    if _around_statement not in connection.execute_wrappers:
        # At the front, because `execute_wrapper()` removes the last one when its block ends.
        connection.execute_wrappers.insert(0, _around_statement)


class _Database(base.Database):
    is_async = False

    def __init__(self, wrapper: BaseDatabaseWrapper) -> None:
        self._alias = wrapper.alias
        if not wrapper.settings_dict["AUTOCOMMIT"]:
            raise TypeError(f"the database {wrapper.alias!r} has AUTOCOMMIT off, so atomic() would never commit")
        if pool := getattr(wrapper, "pool", None):
            self.size = pool.max_size
        connection_created.connect(_watch)
        for connection in connections.all(initialized_only=True):
            _watch(connection)

    def transaction(self) -> base.Transaction:
        return _Transaction(self._alias)

    def url(self) -> str | None:
        settings = connections[self._alias].settings_dict
        names = {"user": "USER", "password": "PASSWORD", "host": "HOST", "port": "PORT", "dbname": "NAME"}
        return base.url_of(settings["OPTIONS"] | {name: settings[key] for name, key in names.items() if settings[key]})

    def tidy_thread(self, *, is_ending: bool) -> None:
        for connection in connections.all(initialized_only=True):
            if is_ending or getattr(connection, "pool", None):
                connection.close()
            # With Django's default age of 0, this would connect anew for every message.
            elif connection.errors_occurred or connection.settings_dict["CONN_MAX_AGE"]:
                connection.close_if_unusable_or_obsolete()


class _Transaction(base.Transaction):
    def __init__(self, alias: str) -> None:
        super().__init__()
        self._alias = alias
        self._atomic: transaction.Atomic | None = None
        self._has_committed = False

    async def begin(self) -> None:
        self.handle = connections[self._alias]
        self.connection = _Connection(self.handle)
        atomic = transaction.atomic(self._alias)
        atomic.__enter__()
        self._atomic = atomic
        self.driver = self.handle.connection
        _of_handlers[self.handle] = self
        if len(self.handle.atomic_blocks) == 1:
            self.handle.on_commit(self._note_commit)

    def _note_commit(self) -> None:
        self._has_committed = True
        # What the handler has registered with `on_commit` runs next, and is free to use the connection.
        del _of_handlers[self.handle]

    async def flush(self) -> None:
        if self.handle.needs_rollback:
            raise TransactionError(
                "the handler has swallowed an error or called set_rollback(); put atomic() around what may fail"
            )

    async def commit(self) -> None:
        await self.connection.value(base.CONFIRM)
        atomic, self._atomic = self._atomic, None
        try:
            if atomic:
                atomic.__exit__(None, None, None)
        except Exception:
            if not self._has_committed:
                raise
            log.exception("a function given to on_commit has failed; its message is processed all the same")

    def _reclaim(self) -> None:
        # Only the handler's thread may give its connection back.
        self._resize_pool(1)

    def _resize_pool(self, change: int) -> None:
        if pool := getattr(self.handle, "pool", None):
            with _resizing:
                pool.resize(pool.min_size, pool.max_size + change)

    async def _give_back(self) -> None:
        if self._is_reclaimed:
            self._resize_pool(-1)

    async def _roll_back(self) -> None:
        _of_handlers.pop(self.handle, None)
        atomic, self._atomic = self._atomic, None
        if atomic:
            self.handle.set_rollback(True)
            atomic.__exit__(None, None, None)
