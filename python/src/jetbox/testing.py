"""Helpers for tests. They need a PostgreSQL database with Jetbox's schemas, and neither NATS nor the engine."""

import asyncio
import json
import secrets
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar, overload

from ._adapters import database_for
from ._adapters.base import Database, Transaction, run_blocking, sqlstate
from ._consumer import Consumer
from ._errors import Error
from ._events import EventType, is_of_type
from ._handlers import Handler
from ._message import Message
from ._producer import AsyncConnection, BlockingConnection, Id, id_text, query
from ._turn import Answer, Turn

__all__ = ["Delivered", "deliver", "deliver_async", "deliver_twice", "deliver_twice_async", "enqueued", "message"]

E = TypeVar("E")

_ENQUEUED = """
    select coalesce(json_agg(json_build_object(
        'messageId', message_id, 'eventType', event_type, 'eventVersion', event_version,
        'aggregateType', aggregate_type, 'aggregateId', aggregate_id, 'occurredAt', occurred_at,
        'correlationId', correlation_id, 'causationId', causation_id, 'headers', headers::json,
        'payload', case when content_type is null then payload::json end, 'contentType', content_type,
        'payloadBase64', case when content_type is not null then payload end,
        'traceparent', traceparent) order by enqueued_at, position), '[]')::text
    from outbox.message m
    where (event_type, event_version::text, aggregate_type) = (%s::text, %s::text, %s::text)
        and aggregate_id = coalesce(%s::text, aggregate_id)
        and not exists (select from outbox.schedule d where d.position = m.position and d.cancelled_at is not null)"""

# The next two do the engine's part before a turn, so that the claim itself is the real one.
_REGISTER = """
    with added as (
        insert into inbox.consumer (name, queue, namespace, ordering, retention, contract, retired)
        values (%s::text, %s::text, '', 'strict', '30 days', %s::text::json, true) on conflict do nothing)
    select true"""
_OFFER = """
    insert into inbox.delivery (enqueued_at, delivered_at, stream_sequence, key, lease, consumer_id, partition,
        attempts, timeout, message_id, event_type, aggregate_type, aggregate_id, correlation_id)
    select now(), now(), 0, left(encode(sha256(textsend(%s::text)), 'hex'), 32)::uuid, gen_random_uuid(), c.id, 0,
        1, 0, e ->> 'messageId', e ->> 'eventType', e ->> 'aggregateType', e ->> 'aggregateId', e ->> 'correlationId'
    from inbox.consumer c, cast(%s::text as json) e
    where (c.name, c.queue) = (%s::text, %s::text)
        and not exists (select from inbox.outcome o where (o.consumer_id, o.message_id) = (c.id, e ->> 'messageId'))
    returning true"""
_UNDEFINED_TABLE = "42P01"


@dataclass(frozen=True)
class Delivered:
    """What became of a message. One that has `failed` would be retried, and one that is `unhandled` would wait."""

    status: Literal["processed", "duplicate", "ignored", "unhandled", "failed", "rejected"]
    error: BaseException | None = None


def message(
    aggregate_id: Id,
    event: E,
    *,
    message_id: Id | None = None,
    correlation_id: str | None = None,
    headers: Mapping[str, str] | None = None,
    attempt: int = 1,
    subject: str | None = None,
) -> Message[E]:
    """A message with a new id, for `deliver`, or to call a handler with. `subject` is for a consumer of a stream."""
    kind = EventType.of(type(event))
    envelope: dict[str, Any] = {
        "messageId": id_text("message_id", message_id) or f"test-{secrets.token_hex(8)}",
        "eventType": kind.name,
        "eventVersion": kind.version,
        "aggregateType": kind.aggregate,
        "aggregateId": id_text("aggregate_id", aggregate_id),
        "occurredAt": datetime.now(UTC).isoformat(),
        "correlationId": correlation_id,
        "headers": dict(headers or {}),
    }
    if kind.encoding:
        envelope |= {"contentType": kind.encoding.content_type, "payloadBase64": kind.write(event)}
    else:
        envelope["payload"] = json.loads(kind.write(event))
    if subject is not None:
        envelope |= {"eventType": subject, "subject": subject}
    return _message(event, envelope, attempt)


def _message(event: E, envelope: dict[str, Any], attempt: int = 1) -> Message[E]:
    message_id, traceparent = envelope["messageId"], envelope.pop("traceparent", None)
    return Message(
        event, envelope["aggregateId"], message_id, attempt, f"test:test:{message_id}", traceparent, envelope
    )


@overload
def enqueued(connection: BlockingConnection, event: type[E], aggregate_id: Id | None = None) -> list[Message[E]]: ...
@overload
def enqueued(
    connection: AsyncConnection, event: type[E], aggregate_id: Id | None = None
) -> Coroutine[Any, Any, list[Message[E]]]: ...
def enqueued(connection: object, event: type[E], aggregate_id: Id | None = None) -> object:
    """The outbox's messages of this type and version, in any queue, oldest first. Each can be given to `deliver`.

    It sees what the connection's open transaction has enqueued. Delayed messages count, unless they are cancelled.
    """
    kind = EventType.of(event)

    def read(found: str) -> list[Message[E]]:
        return [_message(kind.read(envelope), envelope) for envelope in json.loads(found)]

    aggregate = id_text("aggregate_id", aggregate_id)
    return query(connection, read, _ENQUEUED, kind.name, str(kind.version), kind.aggregate, aggregate)


def deliver(consumer: Consumer, message: Message[Any], *, database: object = None) -> Delivered:
    """Claims the message, runs its handler once on this thread, and commits if that succeeds.

    A message that fails can be delivered again. `database` takes the place of the consumer's own.
    """
    return run_blocking(_Rehearsal(consumer, message, database, is_async=False).deliver())


async def deliver_async(consumer: Consumer, message: Message[Any], *, database: object = None) -> Delivered:
    """`deliver`, for an async database."""
    return await _Rehearsal(consumer, message, database, is_async=True).deliver()


def deliver_twice(consumer: Consumer, message: Message[Any], *, database: object = None) -> None:
    """Delivers as badly as production can: the handler's commit is lost, the message comes again, and then a copy.

    It raises unless the message was processed. Check the effect afterwards: what the handler does outside its
    transaction, it has now done twice, unless that is idempotent.
    """
    run_blocking(_Rehearsal(consumer, message, database, is_async=False).deliver_twice())


async def deliver_twice_async(consumer: Consumer, message: Message[Any], *, database: object = None) -> None:
    """`deliver_twice`, for an async database."""
    await _Rehearsal(consumer, message, database, is_async=True).deliver_twice()


class _Rehearsal:
    """Stands in for the engine, for one message."""

    def __init__(self, consumer: Consumer, message: Message[Any], database: object, *, is_async: bool) -> None:
        self.consumer = consumer
        self.message = message
        self.database: Database = database_for(consumer.database if database is None else database)
        if self.database.is_async != is_async:
            raise TypeError(
                f"with this database, use the helper {'without' if is_async else 'with'} _async in its name"
            )
        self.handlers = consumer._checked_handlers(self.database)

    async def deliver_twice(self) -> None:
        for name, crash, expected in [
            ("first delivery", True, ["processed"]),
            # A call that is made at most once is not made again.
            ("second delivery", False, ["processed", "duplicate"]),
            ("copy", False, ["duplicate"]),
        ]:
            result = await self.deliver(crash=crash)
            if result.status not in expected:
                raise AssertionError(f"the {name} came to {result}") from result.error

    async def deliver(self, *, crash: bool = False) -> Delivered:
        envelope = self.message.envelope
        handler = next((one for one in self.handlers if one.route(envelope)), None)
        is_other_type = not any(is_of_type(envelope, name) for one in self.handlers for name, _ in one.routes)
        if handler is None:
            is_ignored = any(is_of_type(envelope, name) for name in self.consumer._ignored)
            if is_ignored or (is_other_type and self.consumer._ignores_others):
                return Delivered("ignored")
            handler = next((one for one in self.handlers if is_other_type and not one.events), None)
        if handler is None:
            return Delivered("unhandled")
        if handler.has_transaction:
            return await self._take(handler, crash=crash)

        # The inbox records an outside call in a transaction of its own, before or after the call.
        record = Handler(_nothing_async if self.database.is_async else _nothing, [], "after-commit", {})
        is_before = handler.ack == "before-call"
        if (recorded := await self._take(record, crash=not is_before)).status != "processed":
            return recorded
        result = await self._take(handler, crash=False)
        if is_before:
            return Delivered("rejected", result.error) if result.error else result
        return await self._take(record, crash=crash) if result.status == "processed" else result

    async def _take(self, handler: Handler, *, crash: bool) -> Delivered:
        turn = _RehearsedTurn(self, handler, crash=crash)
        needs_own_loop = handler.is_async and not self.database.is_async
        answer: Answer = asyncio.run(turn.take()) if needs_own_loop else await turn.take()
        match answer["result"]:
            case "done":
                return Delivered("processed")
            case "unclaimed":
                return Delivered("duplicate")
            case "unavailable" if sqlstate(turn.error) == _UNDEFINED_TABLE:
                raise Error("this database has no inbox schema; run `jetbox migrate --inbox`") from turn.error
            case "unavailable":
                raise Error(f"cannot claim the message: {answer['error']}") from turn.error
            case result:
                return Delivered("rejected" if result == "reject" else "failed", turn.error)


class _RehearsedTurn(Turn):
    def __init__(self, rehearsal: _Rehearsal, handler: Handler, *, crash: bool) -> None:
        consumer, message = rehearsal.consumer, rehearsal.message
        delivery = {
            "token": secrets.token_hex(16),
            "attempt": message.attempt,
            "idempotencyKey": f"{consumer.name}:{consumer.queue}:{message.message_id}",
            "traceparent": message.traceparent,
            "envelope": message.envelope,
        }
        transaction = rehearsal.database.transaction() if handler.has_transaction else None
        super().__init__(consumer.name, consumer.queue, handler, [delivery], transaction)
        self._contract = consumer.contract()
        self._crash = crash

    async def claim(self, transaction: Transaction) -> bool:
        [delivery] = self.deliveries
        # PostgreSQL's JSON operators refuse a document with a NUL anywhere in it.
        facts = json.dumps({**delivery["envelope"], "payload": None})
        await transaction.connection.value(_REGISTER, self.consumer, self.queue, self._contract)
        is_new = await transaction.connection.value(_OFFER, delivery["token"], facts, self.consumer, self.queue)
        return bool(is_new) and await super().claim(transaction)

    async def commit(self, transaction: Transaction) -> None:
        if not self._crash:
            await super().commit(transaction)


def _nothing(*_: object) -> None:
    pass


async def _nothing_async(*_: object) -> None:
    pass
