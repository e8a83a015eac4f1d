"""What a handler may do to its transaction, shown with the helpers for users' tests."""

import asyncio
import contextlib
import dataclasses
import sys
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import psycopg_pool
import pytest
from drivers import Asyncpg, Django, Driver, Sqlalchemy
from shop import OrderPaid, PointsGranted
from sqlalchemy import create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import jetbox
from jetbox import testing
from jetbox._adapters.writes import is_write
from jetbox.testing import Delivered, enqueued, message

Points = Callable[[], list[tuple[str, int]]]
GRANT = "insert into points values ('ord-1', 5)"
GRANT_MORE = "insert into points values ('ord-2', 5)"


def consumer_of(driver: Driver, queue: str, handle: Callable[..., Awaitable[None]]) -> jetbox.Consumer:
    consumer = jetbox.Consumer("points", queue, database=driver.database)
    consumer.on(OrderPaid)(driver.handler(handle))
    return consumer


async def deliver(driver: Driver, consumer: jetbox.Consumer, paid: jetbox.Message[Any] | None = None) -> Delivered:
    helper = testing.deliver_async if driver.is_async else testing.deliver
    return await driver.done(helper(consumer, paid or message("ord-1", OrderPaid(500))))


async def test_writes_and_further_messages_happen_once(driver: Driver, queue: str, points: Points) -> None:
    calls = []

    async def grant(tx: Any, paid: jetbox.Message[OrderPaid]) -> None:
        calls.append(paid.idempotency_key)
        with contextlib.suppress(Exception):
            async with driver.savepoint(tx):
                await driver.execute(tx, "select 1/0")
        await driver.execute(tx, GRANT)
        await driver.done(jetbox.enqueue(tx, queue, queue, PointsGranted(paid.event.amount // 100)))

    paid = message("ord-1", OrderPaid(500), message_id="m1", correlation_id="request")
    twice = testing.deliver_twice_async if driver.is_async else testing.deliver_twice
    await driver.done(twice(consumer_of(driver, queue, grant), paid))
    assert (points(), calls) == ([("ord-1", 5)], [f"points:{queue}:m1"] * 2)
    async with driver.autocommit() as connection:
        [granted] = await driver.done(enqueued(connection, PointsGranted, queue))
    assert (granted.event, granted.correlation_id, granted.causation_id) == (PointsGranted(5), "request", "m1")


async def test_a_handler_that_misbehaves_fails_and_writes_nothing(driver: Driver, queue: str, points: Points) -> None:
    async def sql(tx: Any, text: str) -> None:
        with contextlib.suppress(Exception):
            await driver.execute(tx, text)

    async def method(tx: Any, name: str) -> None:
        # Django forbids these in atomic(), so this goes beneath it.
        with contextlib.suppress(Exception):
            await driver.done(getattr(tx.connection if isinstance(driver, Django) else tx, name)())

    async def leave(*_: object) -> None:
        sys.exit("leaving")

    mistakes = [
        (sql, "commit", "has ended its transaction"),
        (sql, "rollback", "has ended its transaction"),
        (sql, "select 1/0", "swallowed"),
        (leave, "", "leaving"),
    ]
    if not isinstance(driver, Asyncpg):
        mistakes += [(method, name, "has ended its transaction") for name in ["commit", "rollback"]]
    paid, mistake = message("ord-1", OrderPaid(500)), None

    async def grant(tx: Any, _: object) -> None:
        await driver.execute(tx, GRANT)
        if mistake:
            await mistake[0](tx, mistake[1])
            await sql(tx, GRANT_MORE)
            if mistake[2] != "swallowed":
                await mistake[0](tx, "commit")

    consumer = consumer_of(driver, queue, grant)
    for mistake in mistakes:
        delivered = await deliver(driver, consumer, paid)
        assert (delivered.status, points()) == ("failed", []), mistake
        assert mistake[2] in str(delivered.error), mistake
    mistake = None
    assert (await deliver(driver, consumer, paid), points()) == (Delivered("processed"), [("ord-1", 5)])


async def test_a_transaction_of_the_handlers_own_does_not_commit(driver: Driver, queue: str, points: Points) -> None:
    async def grant(tx: Any, _: object) -> None:
        await driver.execute(tx, "rollback and chain")
        await driver.execute(tx, GRANT)

    delivered = await deliver(driver, consumer_of(driver, queue, grant))
    assert (delivered.status, points()) == ("failed", [])
    assert "has ended its transaction" in str(delivered.error)


async def test_a_commit_that_fails_is_a_failure(driver: Driver, queue: str, points: Points) -> None:
    async def grant_twice(tx: Any, _: object) -> None:
        await driver.execute(tx, GRANT)
        await driver.execute(tx, GRANT)

    delivered = await deliver(driver, consumer_of(driver, queue, grant_twice))
    assert (delivered.status, points()) == ("failed", [])
    assert "points_pkey" in str(delivered.error)


@pytest.mark.parametrize(
    "driver", ["psycopg", "psycopg-async", "asyncpg", "sqlalchemy", "sqlalchemy-async"], indirect=True
)
async def test_enqueueing_on_another_connection_is_refused(driver: Driver, queue: str) -> None:
    async def grant(*_: object) -> None:
        async with driver.transaction() as other:
            await driver.done(jetbox.enqueue(other, queue, queue, PointsGranted(5)))

    delivered = await deliver(driver, consumer_of(driver, queue, grant))
    assert "outside the handler's transaction" in str(delivered.error)


@pytest.mark.parametrize("driver", ["psycopg", "psycopg-async", "sqlalchemy", "sqlalchemy-async"], indirect=True)
async def test_a_write_on_another_connection_is_refused_or_reported_unless_it_is_meant(
    driver: Driver, queue: str, points: Points, caplog: pytest.LogCaptureFixture
) -> None:
    async def write(sql: str) -> None:
        async with driver.transaction() as other:
            await driver.execute(other, "select 1")
            await driver.execute(other, sql)

    async def on_purpose(*_: object) -> None:
        with jetbox.outside_transaction():
            await write(GRANT)

    async def by_mistake(*_: object) -> None:
        await write(GRANT_MORE)

    assert await deliver(driver, consumer_of(driver, queue, on_purpose)) == Delivered("processed")
    assert caplog.text == ""
    delivered = await deliver(driver, consumer_of(driver, queue, by_mistake))
    if isinstance(driver, Sqlalchemy):
        assert "outside the handler's transaction" in str(delivered.error)
        assert points() == [("ord-1", 5)]
    else:
        assert "a handler has taken a second connection" in caplog.text


def test_writes_are_told_from_reads() -> None:
    assert all(map(is_write, ["/* a */ -- b\n UPDATE t set x = 1", "with a as (delete from t returning 1) table a"]))
    assert not any(map(is_write, ["select * from updates for update", "with a as (select 1 for update) table a", None]))


@pytest.mark.parametrize("driver", ["asyncpg"], indirect=True)
async def test_what_asyncpg_hands_out_is_guarded_too(driver: Driver, queue: str, points: Points) -> None:
    async def grant(tx: Any, _: object) -> None:
        statement, execute = await tx.prepare(GRANT), tx.execute
        await execute("rollback")
        for write in [statement.fetch, lambda: execute(GRANT_MORE)]:
            with pytest.raises(jetbox.TransactionError):
                await write()

    delivered = await deliver(driver, consumer_of(driver, queue, grant))
    assert (type(delivered.error), points()) == (jetbox.TransactionError, [])


@pytest.mark.parametrize("driver", ["psycopg-async", "asyncpg"], indirect=True)
async def test_a_task_that_outlives_its_handler_can_write_nothing(driver: Driver, queue: str, points: Points) -> None:
    may_go_on, tasks = asyncio.Event(), []

    async def write_later(tx: Any) -> None:
        await may_go_on.wait()
        await tx.execute(GRANT)

    async def fail() -> None:
        raise RuntimeError

    async def grant(tx: Any, _: object) -> None:
        tasks.append(asyncio.create_task(write_later(tx)))
        await asyncio.gather(*tasks, fail())

    assert (await deliver(driver, consumer_of(driver, queue, grant))).status == "failed"
    may_go_on.set()
    with pytest.raises(jetbox.TransactionError, match="after that had ended"):
        await tasks[0]
    assert points() == []


class Model(DeclarativeBase): ...


class Grant(Model):
    __tablename__ = "points"
    order_id: Mapped[str] = mapped_column(primary_key=True)
    points: Mapped[int]


def test_a_session_is_flushed_before_an_enqueue_and_a_commit(url: str, queue: str, points: Points) -> None:
    engine = create_engine(url.replace("postgres:", "postgresql+psycopg:"), isolation_level="AUTOCOMMIT")
    consumer = jetbox.Consumer("points", queue, database=engine)

    @consumer.on(OrderPaid)
    def grant(session: Session, _: object) -> None:
        session.add(Grant(order_id="ord-1", points=5))
        jetbox.enqueue(session, queue, "ord-1", PointsGranted(5))
        assert not session.new
        session.add(Grant(order_id="ord-2", points=5))

    testing.deliver_twice(consumer, message("ord-1", OrderPaid(500)))
    engine.dispose()
    assert points() == [("ord-1", 5), ("ord-2", 5)]


@pytest.fixture
def consumer(url: str, queue: str) -> Iterator[jetbox.Consumer]:
    with psycopg_pool.ConnectionPool(url, min_size=1) as pool:
        yield jetbox.Consumer("points", queue, database=pool, ignore=[event("OrderShipped")])


def event(name: str, version: int = 1, **fields: type) -> type:
    return jetbox.event(aggregate="Order", version=version)(dataclasses.make_dataclass(name, fields.items()))


def test_each_type_and_version_finds_its_way(consumer: jetbox.Consumer) -> None:
    paid_2, paid_3, seen = event("OrderPaid", 2, cents=int), event("OrderPaid", 3, text=str), []
    consumer.upgrade(OrderPaid, paid_2)(lambda old: paid_2(old.amount * 100))
    consumer.upgrade(paid_2, paid_3)(lambda old: paid_3(str(old.cents)))
    consumer.on_batch(paid_3)(lambda _, batch: seen.extend(one.event for one in batch))
    consumer.on(jetbox.AnyEvent)(lambda _, other: seen.append(other.event))
    events = [OrderPaid(5), PointsGranted(1), event("OrderPaid", 4)(), event("OrderShipped")(), event("OrderPaid")()]
    statuses = [testing.deliver(consumer, message("ord-1", one)).status for one in events]
    assert statuses == ["processed", "processed", "unhandled", "ignored", "rejected"]
    assert seen == [paid_3("500"), jetbox.AnyEvent({"points": 1})]


@pytest.mark.parametrize(("at_most_once", "expected"), [(False, 2), (True, 1)])
def test_an_outside_call_is_repeated_with_its_key_unless_it_runs_at_most_once(
    consumer: jetbox.Consumer, at_most_once: bool, expected: int
) -> None:
    keys = []

    @consumer.on_call(OrderPaid, at_most_once=at_most_once)
    async def mail(paid: jetbox.Message[OrderPaid]) -> None:
        keys.append(paid.idempotency_key)

    testing.deliver_twice(consumer, message("ord-1", OrderPaid(5), message_id="m1"))
    assert keys == [f"points:{consumer.queue}:m1"] * expected


def test_a_handler_that_would_never_run_is_not_taken_for_done(consumer: jetbox.Consumer) -> None:
    async def grant(*_: object) -> None: ...

    def generator(*_: object) -> Iterator[None]:
        yield

    with pytest.raises(TypeError, match="is a generator"):
        consumer.on(OrderPaid)(generator)
    consumer.on(OrderPaid)(lambda *_: grant())
    with pytest.raises(AssertionError, match="a coroutine that nothing would run"):
        testing.deliver_twice(consumer, message("ord-1", OrderPaid(5)))
    consumer.on(PointsGranted)(grant)
    with pytest.raises(TypeError, match="PointsGranted v1 must be a plain `def`"):
        consumer.run()
