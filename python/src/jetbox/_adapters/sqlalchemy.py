"""SQLAlchemy, blocking and async. A handler gets a session."""

import functools
import itertools
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from .. import _scope
from . import base
from .writes import is_write

T = TypeVar("T")

# The drivers whose state `base.status` can read.
_DRIVERS = ("psycopg", "psycopg2", "asyncpg")

_of_handlers: dict[sqlalchemy.Connection, base.Transaction] = {}


def _is_async(given: object, *names: str) -> bool:
    # That module needs greenlet, so it is not imported here.
    module = sys.modules.get("sqlalchemy.ext.asyncio")
    return module is not None and isinstance(given, tuple(getattr(module, name) for name in names))


def connection_for(given: Any) -> base.Connection | None:
    if isinstance(given, scoped_session) or _is_async(given, "async_scoped_session"):
        given = given()
    if isinstance(given, Session | sqlalchemy.Connection) or _is_async(given, "AsyncSession", "AsyncConnection"):
        return _Connection(given)
    return None


def database_for(given: Any) -> base.Database | None:
    if isinstance(given, sessionmaker) or _is_async(given, "async_sessionmaker"):
        engine, make_session = given.kw.get("bind"), given
    elif _is_async(given, "AsyncEngine"):
        engine, make_session = given, sys.modules["sqlalchemy.ext.asyncio"].AsyncSession
    else:
        engine, make_session = given, Session
    is_engine = isinstance(engine, sqlalchemy.Engine) or _is_async(engine, "AsyncEngine")
    return _Database(engine, make_session) if is_engine else None


@functools.cache
def _statement(sql: str) -> sqlalchemy.TextClause:
    numbers = itertools.count()
    return sqlalchemy.text(re.sub("%s", lambda _: f"(:p{next(numbers)})", sql))


class _Connection(base.Connection):
    def __init__(self, given: Any) -> None:
        self._given = given
        self.is_async = not isinstance(given, Session | sqlalchemy.Connection)

    async def call(self, function: Callable[[sqlalchemy.Connection], T], *, flush: bool = False) -> T:
        def with_connection(given: Session | sqlalchemy.Connection) -> T:
            if isinstance(given, sqlalchemy.Connection):
                return function(given)
            # A flush hook may enqueue too, and must not start another flush.
            if flush and not given._flushing:
                given.flush()
            return function(given.connection())

        result: T = await self._given.run_sync(with_connection) if self.is_async else with_connection(self._given)
        return result

    async def driver(self) -> Any:
        return await self.call(lambda connection: connection.connection.driver_connection)

    async def is_autocommit(self) -> bool:
        return await self.call(_is_autocommit)

    async def value(self, sql: str, *parameters: str | None) -> Any:
        named = {f"p{index}": value for index, value in enumerate(parameters)}

        def run(connection: sqlalchemy.Connection) -> Any:
            result = connection.execute(_statement(sql), named)
            return result.scalar() if result.returns_rows else None

        # A message must take its place in its aggregate's order after the write that locks the aggregate's row.
        return await self.call(run, flush=True)


def _is_autocommit(connection: sqlalchemy.Connection) -> bool:
    # SQLAlchemy's own `in_transaction()` is true also with the isolation level AUTOCOMMIT.
    return bool(getattr(connection.connection.dbapi_connection, "autocommit", False))


def _before_statement(connection: sqlalchemy.Connection, _cursor: object, statement: str, *_: object) -> None:
    if transaction := _of_handlers.get(connection):
        transaction.guard()
    elif _scope.open_transaction() and is_write(statement):
        _scope.refuse_outside_write()


class _Database(base.Database):
    def __init__(self, engine: Any, make_session: Callable[..., Any]) -> None:
        if engine.driver not in _DRIVERS:
            raise TypeError(f"a consumer's engine must use {' or '.join(_DRIVERS)}, not {engine.driver}")
        self._engine = engine
        self._make_session = make_session
        self.is_async = not isinstance(engine, sqlalchemy.Engine)
        if isinstance(engine.pool, sqlalchemy.QueuePool) and engine.pool._max_overflow >= 0:
            self.size = engine.pool.size() + engine.pool._max_overflow
        blocking = engine.sync_engine if self.is_async else engine
        if not sqlalchemy.event.contains(blocking, "before_cursor_execute", _before_statement):
            sqlalchemy.event.listen(blocking, "before_cursor_execute", _before_statement)

    def transaction(self) -> base.Transaction:
        return _Transaction(self._engine, self._make_session, is_async=self.is_async)

    def url(self) -> str | None:
        url = self._engine.url
        parameters = {"user": url.username, "password": url.password, "host": url.host, "port": url.port}
        query = {"sslmode" if name == "ssl" else name: value for name, value in url.query.items()}
        return base.url_of(parameters | {"dbname": url.database} | query)


class _Transaction(base.Transaction):
    def __init__(self, engine: Any, make_session: Callable[..., Any], *, is_async: bool) -> None:
        super().__init__()
        self._engine = engine
        self._make_session = make_session
        self._is_async = is_async

    async def _done(self, result: Any) -> Any:
        return await result if self._is_async else result

    async def begin(self) -> None:
        # The session is tied to one connection. Left to itself, it would take another after a commit or rollback.
        self._lent = await self._done(self._engine.connect())
        self._blocking = self._lent.sync_connection if self._is_async else self._lent
        self._pooled = self._blocking.connection
        self.handle = self._make_session(bind=self._lent)
        self.connection = _Connection(self.handle)
        _of_handlers[self._blocking] = self
        self.driver = self._pooled.driver_connection
        if _is_autocommit(self._blocking):
            await self._done(self._lent.execution_options(isolation_level="READ COMMITTED"))

    async def flush(self) -> None:
        await self._done(self.handle.flush())

    async def commit(self) -> None:
        await self.connection.value(base.CONFIRM)
        await self._done(self.handle.commit())

    async def _roll_back(self) -> None:
        del _of_handlers[self._blocking]
        await self._done(self.handle.close())

    async def _give_back(self) -> None:
        await self._done(self._lent.close())

    def _reclaim(self) -> None:
        if self._pooled.is_valid:
            self._pooled.detach()
