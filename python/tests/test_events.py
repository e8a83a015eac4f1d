import dataclasses
import enum
import json
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, NewType
from uuid import UUID

import pydantic
import pytest
from shop import OrderPaid

import jetbox
from jetbox._events import EventType

Sku = NewType("Sku", str)


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Line:
    sku: Sku
    price: Decimal
    parts: list["Line"] = dataclasses.field(default_factory=list)


@jetbox.event(aggregate="Order", type="shop.Placed", version=2)
@dataclasses.dataclass(frozen=True, slots=True)
class Placed:
    id: UUID
    at: datetime
    due: date
    colour: Colour
    level: Literal[1, "top"]
    lines: tuple[Line, ...]
    spot: tuple[float, bool]
    tags: frozenset[str]
    counts: dict[str, int]
    extra: Any
    note: str | None


@jetbox.event(aggregate="Order", type="OrderPaid")
class PaidModel(pydantic.BaseModel, strict=True):
    amount: int = 0
    paid_at: datetime | None = pydantic.Field(None, alias="paidAt")


NOON = datetime(2026, 6, 30, 12, tzinfo=UTC)
PLACED = Placed(
    UUID(int=1), NOON, NOON.date(), Colour.RED, "top", (Line(Sku("a"), Decimal("1.10"), [Line(Sku("b"), Decimal(2))]),),
    (0.5, True), frozenset("ba"), {"x": 1}, [None], None,
)  # fmt: skip
PAYLOAD = {
    "id": "00000000-0000-0000-0000-000000000001",
    "at": "2026-06-30T12:00:00+00:00",
    "due": "2026-06-30",
    "colour": "red",
    "level": "top",
    "lines": [{"sku": "a", "price": "1.10", "parts": [{"sku": "b", "price": "2", "parts": []}]}],
    "spot": [0.5, True],
    "tags": ["a", "b"],
    "counts": {"x": 1},
    "extra": [None],
    "note": None,
}


def test_a_dataclass_is_written_and_read_back() -> None:
    kind = EventType.of(Placed)
    assert json.loads(kind.write(PLACED)) == PAYLOAD
    assert kind.read({"payload": PAYLOAD}) == PLACED


def test_unknown_fields_are_skipped_and_a_missing_optional_one_is_none() -> None:
    payload = {name: value for name, value in PAYLOAD.items() if name != "note"} | {"new": 1}
    assert EventType.of(Placed).read({"payload": payload}) == PLACED


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"lines": [{"sku": "a", "price": "much"}]}, r"lines\[0\].price: expected decimal, got 'much'"),
        ({"lines": [{"sku": "a"}]}, r"lines\[0\]: the field price is missing"),
        ({"counts": {"x": True}}, "counts.x: expected integer"),
        ({"level": True}, "level: expected one of"),
        ({"at": "2026-06-30T12:00:00"}, "at: expected time with a time zone"),
        ({"spot": [1]}, "spot: expected array of 2"),
        ({"note": 1}, "note: expected string"),
    ],
)
def test_a_payload_that_does_not_fit_is_rejected_with_its_field(change: dict[str, object], error: str) -> None:
    with pytest.raises(jetbox.Reject, match=f"does not fit shop.Placed v2: {error}"):
        EventType.of(Placed).read({"payload": PAYLOAD | change})


@pytest.mark.parametrize(
    "event",
    [
        OrderPaid("12"),
        OrderPaid(2**63),
        PaidModel(amount=2**63),
        PaidModel.model_construct(amount="12"),
        dataclasses.replace(PLACED, spot=(float("nan"), True)),
        dataclasses.replace(PLACED, extra=object()),
        dataclasses.replace(PLACED, due=NOON),
    ],
)
def test_an_event_that_does_not_fit_is_not_written(event: object) -> None:
    with pytest.raises(jetbox.InvalidEvent):
        EventType.of(type(event)).write(event)


def test_a_pydantic_model_goes_by_its_aliases_and_its_own_rules() -> None:
    kind = EventType.of(PaidModel)
    paid = PaidModel(amount=5, paidAt=NOON)
    assert kind.write(paid) == '{"amount":5,"paidAt":"2026-06-30T12:00:00Z"}'
    assert kind.read({"payload": json.loads(kind.write(paid))}) == paid
    assert kind.read({}) == PaidModel()
    with pytest.raises(jetbox.Reject, match="amount: Input should be a valid integer"):
        kind.read({"payload": {"amount": "5"}})


def test_a_class_that_cannot_be_an_event_is_named() -> None:
    class Subclass(OrderPaid): ...

    with pytest.raises(TypeError, match=r"Subclass.*decorate it"):
        jetbox.producer_contract("orders", Subclass)
    with pytest.raises(TypeError, match="Plain must be a dataclass"):
        jetbox.producer_contract("orders", jetbox.event(aggregate="Order")(type("Plain", (), {})))
    with pytest.raises(TypeError, match=r"Blob\.data has the type"):
        blob = dataclasses.make_dataclass("Blob", [("data", bytes)])
        jetbox.producer_contract("orders", jetbox.event(aggregate="Order")(blob))
    with pytest.raises(ValueError, match="an event's type must be"):
        jetbox.event(aggregate="Order", type="order paid")(Subclass)


def paid_with(**fields: object) -> type:
    return jetbox.event(aggregate="Order")(dataclasses.make_dataclass("OrderPaid", fields.items()))


def reader_of(event: type) -> str:
    consumer = jetbox.Consumer("points", "orders")
    consumer.on(event)(print)
    return consumer.contract()


# As schemars describes `struct OrderPaid { amount: i64 }`.
RUST_SCHEMA = {
    "type": "object",
    "required": ["amount"],
    "properties": {"amount": {"type": "integer", "format": "int64"}},
}
RUST_READER = json.dumps(
    {
        "queue": "orders",
        "consumer": "points",
        "events": [{"eventType": "OrderPaid", "eventVersion": 1, "schema": RUST_SCHEMA}],
    }
)


@pytest.mark.parametrize(
    ("written", "reader", "exit_code"),
    [
        (Placed, reader_of(Placed), 0),
        (OrderPaid, reader_of(PaidModel), 0),
        (PaidModel, reader_of(OrderPaid), 0),
        (OrderPaid, RUST_READER, 0),
        (PaidModel, RUST_READER, 0),
        (paid_with(amount=int | None), reader_of(OrderPaid), 1),
        (paid_with(amount=str), reader_of(PaidModel), 1),
        (paid_with(total=int), reader_of(OrderPaid), 1),
    ],
    ids=range(8),
)
def test_the_command_line_checks_contracts(written: type, reader: str, exit_code: int, tmp_path: Path) -> None:
    (tmp_path / "reader.json").write_text(reader)
    command = ["jetbox", "contract", "check", "/dev/stdin", "--against", tmp_path / "reader.json"]
    checked = subprocess.run(command, input=jetbox.producer_contract("orders", written), text=True, check=False)
    assert checked.returncode == exit_code
