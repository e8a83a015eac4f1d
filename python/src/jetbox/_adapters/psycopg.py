"""psycopg 3, blocking and async. A handler gets a view of the connection, which works only during its turn."""

import functools
import logging
import sys
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import tuple_row

from .. import _scope
from . import base

log = logging.getLogger("jetbox")


def connection_for(given: object) -> base.Connection | None:
    return _Connection(given) if isinstance(given, psycopg.Connection | psycopg.AsyncConnection) else None


def database_for(given: object) -> base.Database | None:
    pools = sys.modules.get("psycopg_pool")
    if pools and isinstance(given, pools.ConnectionPool | pools.AsyncConnectionPool):
        return _Database(given, is_async=isinstance(given, pools.AsyncConnectionPool))
    return None


class _Connection(base.Connection):
    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self.is_async = isinstance(connection, psycopg.AsyncConnection)

    async def driver(self) -> Any:
        transaction = getattr(self._connection, "jetbox_transaction", None)
        return transaction.driver if transaction else self._connection

    async def is_autocommit(self) -> bool:
        return bool(self._connection.autocommit) and base.status(self._connection) == base.Status.IDLE

    async def value(self, sql: str, *parameters: str | None) -> Any:
        # Not the connection's own kind of cursor, whose placeholders and rows may be of any form.
        if self.is_async:
            cursor = await psycopg.AsyncCursor(self._connection, row_factory=tuple_row).execute(sql, parameters)
            row = await cursor.fetchone()
        else:
            row = psycopg.Cursor(self._connection, row_factory=tuple_row).execute(sql, parameters).fetchone()
        return row[0] if row else None


class _Database(base.Database):
    def __init__(self, pool: Any, *, is_async: bool) -> None:
        self._pool = pool
        self.is_async = is_async
        self.size = pool.max_size or None
        if "getconn" not in vars(pool):
            _report_second_connections(pool)

    def transaction(self) -> base.Transaction:
        return (_Transaction if self.is_async else _BlockingTransaction)(self._pool, is_async=self.is_async)

    def is_closed(self) -> bool:
        return bool(self._pool.closed)

    def url(self) -> str | None:
        if callable(self._pool.conninfo) or callable(self._pool.kwargs):
            return None
        return base.url_of(conninfo_to_dict(self._pool.conninfo) | (self._pool.kwargs or {}))


def _report_second_connections(pool: Any) -> None:
    """psycopg does not show whether a statement writes, so this can only warn. It does so once."""
    getconn = pool.getconn

    @functools.cache
    def warn() -> None:
        log.warning(
            "a handler has taken a second connection from the pool. What it writes there is outside its transaction, "
            "and can happen twice. Use the handler's first argument, or `with jetbox.outside_transaction():`",
            stack_info=True,
        )

    def watched(*arguments: Any, **options: Any) -> Any:
        if _scope.open_transaction():
            warn()
        return getconn(*arguments, **options)

    pool.getconn = watched


@functools.cache
def _view_class(connection_class: Any) -> Any:
    """Its objects share all state with a connection, and ask their transaction before each statement.

    A task that outlives its handler still has the view, so it cannot write in a later transaction of the connection.
    """

    class View(connection_class):  # type: ignore[misc]
        # Not in the `__dict__`, which is the connection's.
        __slots__ = ("jetbox_transaction",)

        # Every statement, of any cursor, passes through here while it holds the connection's lock.
        def wait(self, *arguments: Any, **options: Any) -> Any:
            self.jetbox_transaction.guard()
            return super().wait(*arguments, **options)

        def __del__(self) -> None:
            """The connection lives on, so there is nothing to warn of."""

    return View


class _Transaction(base.Transaction):
    def __init__(self, pool: Any, *, is_async: bool) -> None:
        super().__init__()
        self._pool = pool
        self._is_async = is_async
        self._was_autocommit = False

    async def _done(self, result: Any) -> Any:
        return await result if self._is_async else result

    async def begin(self) -> None:
        self.driver = await self._done(self._pool.getconn())
        self.handle = object.__new__(_view_class(self.driver.__class__))
        self.handle.__dict__, self.handle.jetbox_transaction = vars(self.driver), self
        self.connection = _Connection(self.handle)
        self._was_autocommit = self.driver.autocommit
        if self._was_autocommit:
            await self._done(self.driver.set_autocommit(False))

    async def commit(self) -> None:
        await self._done(self.handle.execute(f"{base.CONFIRM}; commit", prepare=False))

    async def _roll_back(self) -> None:
        if self._is_reclaimed:
            return
        try:
            if base.status(self.driver) not in (base.Status.IDLE, base.Status.LOST):
                await self._done(self.driver.rollback())
            if self._was_autocommit and not self.driver.closed:
                await self._done(self.driver.set_autocommit(True))
        except BaseException:
            self.driver.pgconn.finish()
            raise

    async def _give_back(self) -> None:
        if not self._is_reclaimed:
            await self._done(self._pool.putconn(self.driver))


class _BlockingTransaction(_Transaction):
    """Sends its own statements straight to libpq. Through cursors they would cost twice as much as a small handler."""

    async def claim(self, tokens: str) -> bool:
        literal = psycopg.pq.Escaping(self.driver.pgconn).escape_literal(tokens.encode()).decode()
        sql = f"select inbox.claim_deliveries({literal})"
        if base.status(self.driver) == base.Status.IDLE:
            level = self.driver.isolation_level
            sql = f"begin isolation level {level.name.replace('_', ' ')}; {sql}" if level else f"begin; {sql}"
        return self._execute(sql) == b"t"

    async def commit(self) -> None:
        self._execute(f"{base.CONFIRM}; commit")

    def _execute(self, statements: str) -> bytes | None:
        """Runs them in one round trip, and returns the value of the last."""
        with self.driver.lock:
            self.guard()
            result = self.driver.pgconn.exec_(statements.encode())
        if result.status == psycopg.pq.ExecStatus.FATAL_ERROR:
            raise psycopg.errors.error_from_result(result, self.driver.info.encoding)
        return result.get_value(0, 0) if result.ntuples else None

    def _reclaim(self) -> None:
        # The connection is cut and the guard refuses further statements, so the lock is soon free.
        with self.driver.lock:
            self.driver.pgconn.finish()
        self._pool.putconn(self.driver)
