"""asyncpg. A handler gets a proxy of the connection, because asyncpg has no hook before a statement."""

import itertools
import re
from typing import Any

import asyncpg

from . import base

# The pool resets a connection that it takes back. It drops one that does not answer in this time.
_RESET_SECONDS = 5


def connection_for(given: object) -> base.Connection | None:
    if isinstance(given, _Guarded):
        return _Connection(given, given.transaction_of_handler.driver)
    return _Connection(given, given) if isinstance(given, asyncpg.Connection) else None


def database_for(given: object) -> base.Database | None:
    return _Database(given) if isinstance(given, asyncpg.Pool) else None


class _Connection(base.Connection):
    is_async = True

    def __init__(self, connection: Any, driver: Any) -> None:
        self._connection = connection
        self._driver = driver

    async def driver(self) -> Any:
        return self._driver

    async def is_autocommit(self) -> bool:
        return not self._connection.is_in_transaction()

    async def value(self, sql: str, *parameters: str | None) -> Any:
        numbers = itertools.count(1)
        return await self._connection.fetchval(re.sub("%s", lambda _: f"${next(numbers)}", sql), *parameters)


class _Database(base.Database):
    is_async = True

    def __init__(self, pool: Any) -> None:
        self._pool = pool
        self.size = pool.get_max_size()

    def transaction(self) -> base.Transaction:
        return _Transaction(self._pool)

    def is_closed(self) -> bool:
        return bool(self._pool.is_closing())


class _Guarded:
    """Stands for the connection, or for a prepared statement, which can run without it."""

    def __init__(self, target: Any, transaction: base.Transaction) -> None:
        self._target = target
        self.transaction_of_handler = transaction

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` see the target's class."""
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._target, name)
        if not callable(attribute):
            return attribute
        transaction = self.transaction_of_handler

        async def prepared(pending: Any) -> _Guarded:
            return _Guarded(await pending, transaction)

        # The guard runs at the call, and not at the lookup, because a handler may keep the method.
        def guarded(*arguments: Any, **options: Any) -> Any:
            transaction.guard()
            result = attribute(*arguments, **options)
            return prepared(result) if name == "prepare" else result

        return guarded


class _Transaction(base.Transaction):
    def __init__(self, pool: Any) -> None:
        super().__init__()
        self._pool = pool
        self._open: Any = None

    async def begin(self) -> None:
        self.driver = await self._pool.acquire()
        self.handle = _Guarded(self.driver, self)
        self.connection = _Connection(self.driver, self.driver)
        # Through asyncpg's own object, so that the handler's `transaction()` makes a savepoint.
        transaction = self.driver.transaction()
        await transaction.start()
        self._open = transaction

    async def commit(self) -> None:
        await self.driver.fetchval(base.CONFIRM)
        transaction, self._open = self._open, None
        await transaction.commit()

    async def _roll_back(self) -> None:
        if self._open and base.status(self.driver) != base.Status.LOST:
            await self._open.rollback()

    async def _give_back(self) -> None:
        await self._pool.release(self.driver, timeout=_RESET_SECONDS)
