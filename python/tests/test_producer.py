import json
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psycopg
import psycopg_pool
import pytest
from drivers import Driver
from psycopg.rows import dict_row
from shop import OrderPaid

import jetbox
from jetbox.testing import enqueued, message

TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


async def test_every_option_reaches_the_outbox_and_text_stays_text(driver: Driver, queue: str) -> None:
    order, noon = f"%s :p1 $1 ' {queue}", datetime(2026, 6, 30, 12, tzinfo=UTC)
    options = {"correlation_id": 7, "causation_id": "cmd", "traceparent": TRACE, "headers": {"Tenant": "한"}}
    async with driver.transaction() as tx:
        first = await driver.done(jetbox.enqueue(tx, queue, order, OrderPaid(1), occurred_at=noon, **options))
        for delay in [{"deliver_after": timedelta(hours=1)}, {"deliver_at": datetime.now(UTC) + timedelta(hours=1)}]:
            later = await driver.done(jetbox.enqueue(tx, queue, order, OrderPaid(2), message_id=uuid.uuid4(), **delay))
            assert await driver.done(jetbox.cancel(tx, queue, later)) is True
        assert await driver.done(jetbox.cancel(tx, queue, first)) is False
        assert await driver.done(jetbox.pressure(tx, queue)) is None
        [paid] = await driver.done(enqueued(tx, OrderPaid, order))
    assert (paid.message_id, paid.event, paid.occurred_at, paid.aggregate_id) == (first, OrderPaid(1), noon, order)
    assert (paid.correlation_id, paid.causation_id, paid.traceparent, paid.header("tenant")) == (
        "7",
        "cmd",
        TRACE,
        "한",
    )


async def test_enqueue_and_cancel_refuse_to_run_outside_a_transaction(driver: Driver, queue: str) -> None:
    async with driver.autocommit() as connection:
        with pytest.raises(jetbox.TransactionError, match="enqueue was called outside a transaction"):
            await driver.done(jetbox.enqueue(connection, queue, queue, OrderPaid(1)))
        with pytest.raises(jetbox.TransactionError, match="cancel was called outside a transaction"):
            await driver.done(jetbox.cancel(connection, queue, "any"))
        assert await driver.done(enqueued(connection, OrderPaid, queue)) == []


def test_a_connection_with_cursors_and_rows_of_its_own_kind_is_joined(url: str, queue: str) -> None:
    with psycopg.connect(url, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as connection:
        assert jetbox.enqueue(connection, queue, queue, OrderPaid(1), message_id=1) == "1"
        connection.rollback()
        assert enqueued(connection, OrderPaid, queue) == []


def test_a_backlog_asks_producers_to_slow_down(url: str, queue: str) -> None:
    with psycopg.connect(url) as connection:
        connection.execute("select outbox.create_queue(%s, max_backlog => 1)", [queue])
        for amount in range(3):
            jetbox.enqueue(connection, queue, "ord-1", OrderPaid(amount))
        slow_down = jetbox.pressure(connection, queue)
    assert slow_down and "3 messages waiting" in slow_down.reason and slow_down.retry_after >= 1


@pytest.mark.parametrize(
    ("change", "error", "text"),
    [
        ({"event": {"amount": 1}}, TypeError, "is not an event's class"),
        ({"event": OrderPaid(None)}, jetbox.InvalidEvent, "amount: expected integer"),
        ({"aggregate_id": None}, TypeError, "aggregate_id is None"),
        ({"aggregate_id": object()}, TypeError, "aggregate_id must be text"),
        ({"deliver_at": datetime(2030, 1, 1)}, ValueError, "with a time zone"),
        ({"deliver_after": -1}, ValueError, "deliver_after must be zero or more"),
        ({"deliver_after": 1, "deliver_at": datetime.now(UTC)}, ValueError, "not both"),
        ({"delay": 1}, TypeError, "unexpected keyword argument 'delay'"),
        ({"connection": psycopg_pool.ConnectionPool(open=False)}, TypeError, "got ConnectionPool"),
    ],
)
def test_bad_input_is_named_and_leaves_the_transaction_usable(
    url: str, change: dict[str, Any], error: type[Exception], text: str
) -> None:
    with psycopg.connect(url) as connection:
        good = {"connection": connection, "queue": "orders", "aggregate_id": "ord-1", "event": OrderPaid(1)}
        with pytest.raises(error, match=text):
            jetbox.enqueue(**good | change)
        assert jetbox.enqueue(**good)


def test_a_missing_schema_names_its_remedy(url: str) -> None:
    with psycopg.connect(url, dbname="template1") as connection, pytest.raises(jetbox.Error, match="jetbox migrate"):
        jetbox.enqueue(connection, "orders", "ord-1", OrderPaid(1))


def test_a_trace_from_outside_never_fails_the_transaction(url: str, queue: str) -> None:
    plain = message(queue, OrderPaid(0), headers={"tracestate": "a=1"})
    cause = jetbox.Message(plain.event, queue, "cause", 1, "", TRACE, plain.envelope)
    full = {f"h{index}": "" for index in range(32)}
    with psycopg.connect(url) as connection:
        jetbox.enqueue(connection, queue, queue, OrderPaid(1), traceparent="nonsense")
        jetbox.enqueue(connection, queue, queue, OrderPaid(2), caused_by=cause)
        jetbox.enqueue(connection, queue, queue, OrderPaid(3), caused_by=cause, headers=full)
        found = [(one.traceparent, one.header("tracestate")) for one in enqueued(connection, OrderPaid, queue)]
    assert found == [(None, None), (TRACE, "a=1"), (TRACE, None)]


TRACED = """
import json, os, sys, jetbox, psycopg_pool
from jetbox.testing import deliver, enqueued
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from shop import OrderPaid, PointsGranted

trace.set_tracer_provider(TracerProvider())
queue, seen = sys.argv[1], {}
with psycopg_pool.ConnectionPool(os.environ["DATABASE_URL"], min_size=2) as pool, pool.connection() as connection:
    points = jetbox.Consumer("points", queue, database=pool)

    @points.on(OrderPaid)
    def grant(tx, paid):
        seen.update(parent=trace.get_current_span().parent.span_id, handler=trace.get_current_span().context.span_id)
        jetbox.enqueue(tx, queue, queue, PointsGranted(1))

    with trace.get_tracer("shop").start_as_current_span("request") as request:
        jetbox.enqueue(connection, queue, queue, OrderPaid(1))
    deliver(points, *enqueued(connection, OrderPaid, queue))
    [granted] = enqueued(connection, PointsGranted, queue)
print(json.dumps([request.context.trace_id, request.context.span_id, seen, granted.traceparent]))
"""


def test_an_opentelemetry_trace_goes_through_the_handler_to_its_messages(queue: str) -> None:
    # In a process of its own, because a tracer provider is global.
    output = subprocess.check_output([sys.executable, "-c", TRACED, queue], cwd=Path(__file__).parent)
    trace_id, request, seen, traceparent = json.loads(output)
    assert seen["parent"] == request
    assert traceparent.startswith(f"00-{trace_id:032x}-{seen['handler']:016x}-")
