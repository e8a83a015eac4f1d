"""One small adapter for each driver. Each is imported only when an object of its driver is seen."""

import importlib
from types import ModuleType

from .base import Connection, Database

_ADAPTERS = {
    "psycopg": "psycopg",
    "psycopg_pool": "psycopg",
    "asyncpg": "asyncpg",
    "sqlalchemy": "sqlalchemy",
    "django": "django",
}


def _adapter_for(given: object) -> ModuleType | None:
    # By `__class__`, which a proxy can set to that of its target.
    for base in given.__class__.__mro__:
        if name := _ADAPTERS.get(base.__module__.partition(".")[0]):
            return importlib.import_module(f"{__name__}.{name}")
    return None


def connection_for(given: object) -> Connection:
    adapter = _adapter_for(given)
    connection: Connection | None = adapter.connection_for(given) if adapter else None
    if connection is None:
        raise TypeError(
            "expected the connection of your transaction: one of psycopg, asyncpg, SQLAlchemy or Django, or a "
            f"SQLAlchemy session; got {type(given).__name__}"
        )
    return connection


def database_for(given: object) -> Database:
    adapter = _adapter_for(given)
    database: Database | None = adapter.database_for(given) if adapter else None
    if database is None:
        raise TypeError(
            "a consumer's database must be a pool of psycopg or asyncpg, a SQLAlchemy engine or sessionmaker, or "
            f"django.db.connection; got {type(given).__name__}"
        )
    return database
