import asyncio
import inspect
import os
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
import pytest
from drivers import DRIVERS, Driver, run_blocking
from servers import running_servers


@pytest.fixture(scope="session")
def url() -> Iterator[str]:
    with running_servers():
        yield os.environ["DATABASE_URL"]


@pytest.fixture
def admin(url: str) -> Iterator[psycopg.Connection[Any]]:
    """An autocommit connection, with an empty table `points`."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("""
            drop table if exists points;
            create table points (order_id text primary key deferrable initially deferred, points bigint)""")
        yield connection


@pytest.fixture
def points(admin: psycopg.Connection[Any]) -> Callable[[], list[tuple[str, int]]]:
    return lambda: admin.execute("table points order by 1").fetchall()


@pytest.fixture
def queue(admin: psycopg.Connection[Any]) -> str:
    name = f"queue_{secrets.token_hex(6)}"
    admin.execute("select outbox.create_queue(%s, partitions => 1)", [name])
    return name


# Django can be configured only once in a process, so its pool is left to the shared suite.
@pytest.fixture(params=[name for name in DRIVERS if name != "django-pool"])
def driver(request: pytest.FixtureRequest, url: str) -> Driver:
    return DRIVERS[request.param]()


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Runs an `async def` test with its driver open. That of a blocking driver runs with no event loop."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(pyfuncitem.obj).parameters}
    driver = arguments["driver"]

    async def run() -> None:
        await driver.open(os.environ["DATABASE_URL"])
        try:
            await pyfuncitem.obj(**arguments)
        finally:
            await driver.close()

    (asyncio.run if driver.is_async else run_blocking)(run())
    return True
