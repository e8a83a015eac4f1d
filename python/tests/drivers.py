"""Each supported driver behind one interface, for the tests and for the shared suite's worker.

The methods are coroutines for blocking drivers too, so that a test or a handler is written once.
"""

import contextlib
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from jetbox._adapters.base import run_blocking

POOL_SIZE = 4


class Driver:
    is_async = False
    # What a consumer takes.
    database: Any

    async def open(self, url: str) -> None:
        raise NotImplementedError

    async def close(self) -> None:
        await self.done(self.database.close())

    def transaction(self) -> contextlib.AbstractAsyncContextManager[Any]:
        """A connection or session whose transaction commits unless the block raises."""
        raise NotImplementedError

    def autocommit(self) -> contextlib.AbstractAsyncContextManager[Any]:
        raise NotImplementedError

    def savepoint(self, tx: Any) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(tx.transaction())

    async def execute(self, tx: Any, sql: str) -> None:
        await self.done(tx.execute(sql))

    async def done(self, result: Any) -> Any:
        return await result if self.is_async else result

    @contextlib.asynccontextmanager
    async def entered(self, manager: Any) -> AsyncIterator[Any]:
        if self.is_async:
            async with manager as value:
                yield value
        else:
            with manager as value:
                yield value

    def handler(self, function: Callable[..., Awaitable[None]]) -> Callable[..., Any]:
        """The function as the kind of handler that this driver needs."""
        return function if self.is_async else lambda *arguments: run_blocking(function(*arguments))


def password_from_file() -> dict[str, str]:
    file = os.environ.get("DATABASE_PASSWORD_FILE")
    return {"password": Path(file).read_text().strip()} if file else {}


class Psycopg(Driver):
    async def open(self, url: str) -> None:
        import psycopg_pool

        pool = psycopg_pool.AsyncConnectionPool if self.is_async else psycopg_pool.ConnectionPool

        # Autocommit is the harder case: whatever follows the end of a transaction would commit at once.
        def options() -> dict[str, Any]:
            return {"autocommit": True, "target_session_attrs": "read-write", **password_from_file()}

        self.database = pool(url, min_size=1, max_size=POOL_SIZE, kwargs=options, open=False)
        await self.done(self.database.open())

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[Any]:
        async with self.autocommit() as connection, self.entered(connection.transaction()):
            yield connection

    def autocommit(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(self.database.connection())


class PsycopgAsync(Psycopg):
    is_async = True


class Asyncpg(Psycopg):
    is_async = True

    async def open(self, url: str) -> None:
        import asyncpg

        self.database = await asyncpg.create_pool(url, min_size=1, max_size=POOL_SIZE)

    def autocommit(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(self.database.acquire())


class Sqlalchemy(Driver):
    driver = "psycopg"

    async def open(self, url: str) -> None:
        if self.is_async:
            from sqlalchemy.ext.asyncio import async_sessionmaker as make_sessions
            from sqlalchemy.ext.asyncio import create_async_engine as create_engine
        else:
            from sqlalchemy import create_engine
            from sqlalchemy.orm import sessionmaker as make_sessions

        url = f"postgresql+{self.driver}:{url.partition(':')[2].partition('?')[0]}"
        self.engine = create_engine(url, pool_size=POOL_SIZE, max_overflow=0)
        self.database = make_sessions(self.engine)

    async def close(self) -> None:
        await self.done(self.engine.dispose())

    def transaction(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(self.database.begin())

    def autocommit(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(self.database(bind=self.engine.execution_options(isolation_level="AUTOCOMMIT")))

    def savepoint(self, tx: Any) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.entered(tx.begin_nested())

    async def execute(self, tx: Any, sql: str) -> None:
        from sqlalchemy import text

        await self.done(tx.execute(text(sql)))


class SqlalchemyAsync(Sqlalchemy):
    is_async = True
    driver = "asyncpg"


class SqlalchemyPsycopg2(Sqlalchemy):
    driver = "psycopg2"


class SqlalchemyAsyncPsycopg(SqlalchemyAsync):
    driver = "psycopg"


def django_database(url: str) -> dict[str, Any]:
    parts = urlsplit(url)
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": parts.path[1:],
        "USER": parts.username,
        "PASSWORD": unquote(parts.password or ""),
        "HOST": parts.hostname,
        "PORT": parts.port,
    }


class Django(Driver):
    options: dict[str, Any] | None = None

    async def open(self, url: str) -> None:
        import django
        from django.conf import settings
        from django.db import connection

        if not settings.configured:
            settings.configure(DATABASES={"default": django_database(url) | {"OPTIONS": self.options or {}}})
            django.setup()
        self.database = connection

    def transaction(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return self.savepoint(self.database)

    def autocommit(self) -> contextlib.AbstractAsyncContextManager[Any]:
        return contextlib.nullcontext(self.database)

    @contextlib.asynccontextmanager
    async def savepoint(self, tx: Any) -> AsyncIterator[Any]:
        from django.db import transaction

        with transaction.atomic():
            yield tx

    async def execute(self, tx: Any, sql: str) -> None:
        with tx.cursor() as cursor:
            cursor.execute(sql)


class DjangoPool(Django):
    options = {"pool": {"min_size": 1, "max_size": POOL_SIZE}}  # noqa: RUF012


DRIVERS: dict[str, type[Driver]] = {
    "psycopg": Psycopg,
    "psycopg-async": PsycopgAsync,
    "asyncpg": Asyncpg,
    "sqlalchemy": Sqlalchemy,
    "sqlalchemy-async": SqlalchemyAsync,
    "sqlalchemy-psycopg2": SqlalchemyPsycopg2,
    "sqlalchemy-async-psycopg": SqlalchemyAsyncPsycopg,
    "django": Django,
    "django-pool": DjangoPool,
}
