"""Payloads that are bytes, and the routing of a stream's subjects. The shared suite has both with the real engine."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
from google.protobuf.wrappers_pb2 import Int64Value as Amount
from psycopg_pool import ConnectionPool
from shop import OrderPaid

import jetbox
from jetbox.testing import deliver, deliver_twice, enqueued, message

PROTOBUF = "application/protobuf"
ENCODING = {"content_type": PROTOBUF, "encode": Amount.SerializeToString, "decode": Amount.FromString}
jetbox.event(aggregate="Order", type="OrderPaid", version=2, **ENCODING)(Amount)


def raw(name: str, content_type: str = "a/b", version: int = 1, **functions: Any) -> type:
    declare = jetbox.event(aggregate="Order", type=name, version=version, content_type=content_type, **functions)
    return declare(type("Raw", (bytes,), {}))


@pytest.fixture
def pool(url: str) -> Iterator[ConnectionPool]:
    with ConnectionPool(url, min_size=1) as pool:
        yield pool


def test_protobuf_and_raw_bytes_reach_their_handlers_and_so_does_an_upgraded_json_version(
    pool: ConnectionPool, queue: str
) -> None:
    scanned, seen = raw("Scanned", "image/png"), []
    with pool.connection() as db:
        for event in [Amount(value=300), Amount(), OrderPaid(7), scanned(range(256))]:
            jetbox.enqueue(db, queue, queue, event)
        first, *others = [one for kind in [Amount, OrderPaid, scanned] for one in enqueued(db, kind, queue)]
    consumer = jetbox.Consumer("points", queue, database=pool)
    consumer.on(Amount, scanned)(lambda _, one: seen.append((one.event, one.content_type, one.payload_bytes)))
    consumer.upgrade(OrderPaid, Amount)(lambda old: Amount(value=old.amount))
    deliver_twice(consumer, first)
    assert [deliver(consumer, one).status for one in others] == ["processed"] * 3
    assert seen == [
        *[(Amount(value=300), PROTOBUF, b"\x08\xac\x02")] * 2,
        (Amount(), PROTOBUF, b""),
        (Amount(value=7), "application/json", b'{"amount":7}'),
        (bytes(range(256)), "image/png", bytes(range(256))),
    ]
    contract = {"eventType": "OrderPaid", "eventVersion": 2, "schema": None, "contentType": PROTOBUF}
    for text in [consumer.contract(), jetbox.producer_contract(queue, Amount)]:
        assert json.loads(text)["events"][0] == contract


@pytest.mark.parametrize(
    ("version", "content_type", "payload", "reason"),
    [
        (2, "Application/X-Protobuf; proto=Amount", b"\x08\x01", None),
        (2, "application/octet-stream", b"\x08\x01", None),
        (2, "application/avro", b"\x08\x01", "'application/avro', not application/protobuf"),
        (2, PROTOBUF, b"\x08", "does not fit OrderPaid v2: Error parsing"),
        (1, "application/vnd.shop+JSON", b'{"amount": 1}', None),
        (1, "text/plain", b'{"amount": 1}', "'text/plain', not JSON"),
        (1, "application/json", b'{"amount": 1, "rate": NaN}', "NaN is not JSON"),
        (1, "application/json", b'{"amount": 1, "note": "\xff"}', "can't decode"),
    ],
)
def test_a_payload_that_does_not_decode_or_has_another_content_type_is_rejected_with_the_reason(
    pool: ConnectionPool, version: int, content_type: str, payload: bytes, reason: str | None
) -> None:
    consumer, seen = jetbox.Consumer("points", "orders", database=pool), []
    consumer.on(Amount, OrderPaid)(lambda _, one: seen.append(one.event))
    delivered = deliver(consumer, message(1, raw("OrderPaid", content_type, version)(payload)))
    if reason:
        assert (delivered.status, seen) == ("rejected", [])
        assert reason in str(delivered.error)
    else:
        assert seen == [Amount(value=1) if version == 2 else OrderPaid(1)]


def test_a_handler_of_other_types_gets_json_as_a_value_and_anything_else_as_bytes(pool: ConnectionPool) -> None:
    consumer, seen = jetbox.Consumer("points", "orders", database=pool), []
    consumer.on(jetbox.AnyEvent)(lambda _, one: seen.append(one.event.payload))
    for content_type, payload in [("application/json", b"[1]"), ("application/json", b"["), ("text/plain", b"1")]:
        deliver(consumer, message(1, raw("Other", content_type)(payload)))
    assert seen == [[1], b"[", b"1"]


def test_a_bad_content_type_or_encoding_is_refused() -> None:
    for content_type in ["protobuf", "", "a/b\n", "a/b; c", "a/é", "a/" + "b" * 254, "a/b" + "; " * 99 + "?"]:
        with pytest.raises(ValueError, match="content_type of Raw must be like type/subtype"):
            raw("Scanned", content_type)
    with pytest.raises(TypeError, match="needs the functions `encode` and `decode`"):
        jetbox.event(aggregate="Order", content_type="a/b")(type("Plain", (), {}))
    with pytest.raises(jetbox.InvalidEvent, match="cannot be encoded as bytes"):
        message(1, raw("Scanned", encode=str)())
    with pytest.raises(ValueError, match="is the event OrderPaid v2 already"):
        jetbox.event(aggregate="Order", type="OrderRefunded", **ENCODING)(Amount)


def test_a_message_of_a_stream_goes_to_the_first_handler_that_matches_its_subject(pool: ConnectionPool) -> None:
    consumer, seen = jetbox.Consumer("audit", stream="ORDERS", database=pool, ignore=["orders.*"]), []
    old, paid = raw("orders.*.paid"), raw("orders.*.paid", version=2)
    consumer.on(paid)(lambda _, one: seen.append(one.event))
    consumer.on(raw("orders.eu.>"))(lambda _, one: seen.append(one.subject))
    consumer.upgrade(old, paid)(lambda _: paid(b"upgraded"))
    subjects = ["orders.eu.paid", "orders.eu.paid.late", "orders.eu", "orders.us.sent", "orders.>.paid"]
    statuses = [deliver(consumer, message(1, old(), subject=subject)).status for subject in subjects]
    assert statuses == ["processed", "processed", "ignored", "unhandled", "unhandled"]
    assert seen == [b"upgraded", "orders.eu.paid.late"]
    assert json.loads(consumer.contract())["queue"] == "stream:ORDERS"


def test_what_is_for_a_stream_is_refused_for_a_queue() -> None:
    for arguments in [{}, {"queue": "orders", "stream": "ORDERS"}, {"queue": "orders", "key_header": "Order-Id"}]:
        with pytest.raises(TypeError, match="`stream`"):
            jetbox.Consumer("audit", **arguments)
    consumer = jetbox.Consumer("audit", "orders")
    consumer.on_call(raw("orders.>"))(print)
    with pytest.raises(ValueError, match="has a wildcard"):
        consumer.run()
