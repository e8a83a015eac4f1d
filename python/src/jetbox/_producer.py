"""Enqueueing, cancelling and back-pressure. Each function is awaited if its connection is an async one."""

import json
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Protocol, TypedDict, TypeVar, Unpack, overload
from uuid import UUID

from . import _scope, _tracing
from ._adapters import connection_for
from ._adapters.base import Connection, run_blocking, sqlstate
from ._durations import Duration, seconds
from ._errors import Error, TransactionError
from ._events import EventType
from ._message import Message

T = TypeVar("T")
Id = str | int | UUID

_CALL = """select outbox.enqueue(%s::text, %s::text, %s::text, %s::text, {payload}, %s::text::integer, %s::text,
    %s::text::timestamptz, %s::text, %s::text, %s::text,
    coalesce(%s::text::timestamptz, clock_timestamp() + make_interval(secs => %s::text::float8)), %s::text{more})"""
_ENQUEUE = _CALL.format(payload="%s::text", more="")
# Bytes go as text like every other parameter, so that no driver's own treatment of them matters.
_ENQUEUE_BYTES = _CALL.format(payload="decode(%s::text, 'base64')", more=", %s::text")
_UNDEFINED_SCHEMA_OR_FUNCTION = ("3F000", "42883")


class AsyncConnection(Protocol):
    """A connection or session of psycopg, asyncpg or SQLAlchemy, of the async kind."""

    def close(self) -> Awaitable[object]: ...


class BlockingConnection(Protocol):
    """A connection of psycopg or Django, or a connection or session of SQLAlchemy."""

    def close(self) -> None: ...


class Options(TypedDict, total=False):
    message_id: Id | None
    """Replaces the generated UUIDv7. Enqueueing the same event with the same id again does nothing."""
    occurred_at: datetime | None
    """By default, the start of the transaction."""
    correlation_id: Id | None
    causation_id: Id | None
    traceparent: str | None
    """A request's header of that name. By default, the current span's. A malformed one is left out."""
    headers: Mapping[str, str] | None
    deliver_at: datetime | None
    deliver_after: Duration | None
    """By the database's clock."""
    caused_by: Message[Any] | None
    """Gives the correlation id, causation id and trace. By default, the message that is being handled."""


@dataclass(frozen=True)
class SlowDown:
    """A queue's request that its producers slow down."""

    reason: str
    retry_after: int
    """Seconds until it is worth asking again."""


@overload
def enqueue(
    connection: BlockingConnection, queue: str, aggregate_id: Id, event: object, **options: Unpack[Options]
) -> str: ...
@overload
def enqueue(
    connection: AsyncConnection, queue: str, aggregate_id: Id, event: object, **options: Unpack[Options]
) -> Coroutine[Any, Any, str]: ...
def enqueue(connection: object, queue: str, aggregate_id: Id, event: object, **options: Unpack[Options]) -> object:
    """Adds an event to the outbox, in the transaction that is open on `connection`, and returns the message's id.

    It is published only if that transaction commits. Write the aggregate's own row first: its lock sets the order.
    """
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"enqueue() got an unexpected keyword argument {min(unknown)!r}")
    if aggregate_id is None:
        raise TypeError("aggregate_id is None; flush or save a new row first, so that it has its id")
    delay = options.get("deliver_after")
    if delay is not None and options.get("deliver_at") is not None:
        raise ValueError("give deliver_at or deliver_after, not both")
    kind = EventType.of(type(event))
    cause = options.get("caused_by") or _scope.current.get().cause
    headers = dict(options.get("headers") or {})
    traceparent = _tracing.outgoing(options.get("traceparent"), cause, headers)
    parameters = (
        queue,
        kind.name,
        kind.aggregate,
        id_text("aggregate_id", aggregate_id),
        kind.write(event),
        str(kind.version),
        id_text("message_id", options.get("message_id")),
        _time_text("occurred_at", options.get("occurred_at")),
        id_text("correlation_id", options.get("correlation_id")) or (cause.correlation_id if cause else None),
        id_text("causation_id", options.get("causation_id")) or (cause.message_id if cause else None),
        traceparent,
        _time_text("deliver_at", options.get("deliver_at")),
        None if delay is None else str(seconds("deliver_after", delay)),
        json.dumps(headers) if headers else None,
    )
    if kind.encoding:
        return query(connection, str, _ENQUEUE_BYTES, *parameters, kind.encoding.content_type, writer="enqueue")
    return query(connection, str, _ENQUEUE, *parameters, writer="enqueue")


@overload
def cancel(connection: BlockingConnection, queue: str, message_id: Id) -> bool: ...
@overload
def cancel(connection: AsyncConnection, queue: str, message_id: Id) -> Coroutine[Any, Any, bool]: ...
def cancel(connection: object, queue: str, message_id: Id) -> object:
    """Cancels a delayed message, if the open transaction commits. Returns whether it was still scheduled."""
    sql = "select outbox.cancel(%s::text, %s::text)"
    return query(connection, bool, sql, queue, id_text("message_id", message_id), writer="cancel")


@overload
def pressure(connection: BlockingConnection, queue: str) -> SlowDown | None: ...
@overload
def pressure(connection: AsyncConnection, queue: str) -> Coroutine[Any, Any, SlowDown | None]: ...
def pressure(connection: object, queue: str) -> object:
    """Whether the relay or a consumer is past the queue's `max_backlog` or `max_age`. It is only advice."""
    sql = "select json_build_array(reason, retry_after_seconds)::text from outbox.pressure(%s::text) where slow_down"
    return query(connection, lambda found: found and SlowDown(*json.loads(found)), sql, queue)


def query(
    given: object, read: Callable[[Any], T], sql: str, *parameters: str | None, writer: str | None = None
) -> T | Coroutine[Any, Any, T]:
    """Runs a query on the outbox. `writer` names the calling function, if it needs a transaction."""
    connection = connection_for(given)

    async def run() -> T:
        if writer:
            await _require_transaction(connection, writer)
        try:
            return read(await connection.value(sql, *parameters))
        except Exception as error:
            if sqlstate(error) in _UNDEFINED_SCHEMA_OR_FUNCTION:
                raise Error("this database has no outbox schema, or an old one; run `jetbox migrate`") from error
            raise

    return run() if connection.is_async else run_blocking(run())


async def _require_transaction(connection: Connection, writer: str) -> None:
    if await connection.is_autocommit():
        raise TransactionError(
            f"{writer} was called outside a transaction, so it would commit apart from your own writes; put both in "
            "connection.transaction(), session.begin() or transaction.atomic()"
        )
    of_handler = _scope.open_transaction()
    if of_handler and of_handler.driver is not await connection.driver():
        _scope.refuse_outside_write()


def id_text(name: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Id):
        raise TypeError(f"{name} must be text, an integer or a UUID, not {type(value).__name__}")
    return value if isinstance(value, str) else str(value)


def _time_text(name: str, value: datetime | None) -> str | None:
    if value is not None and (not isinstance(value, datetime) or value.utcoffset() is None):
        raise ValueError(f"{name} must be a datetime with a time zone, not {value!r}")
    return None if value is None else value.isoformat()
