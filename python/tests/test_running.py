"""Starting and stopping a consumer, with the real engine. The shared suite has the faults of a running one."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psycopg
import pytest
from drivers import POOL_SIZE, Driver
from psycopg_pool import ConnectionPool
from servers import PATIENCE, engines_of, wait_for
from shop import OrderPaid
from sqlalchemy import create_engine

import jetbox
from jetbox._adapters import database_for

Admin = psycopg.Connection[Any]
Points = Callable[[], list[tuple[str, int]]]


@pytest.fixture
def consumer(url: str, queue: str) -> Iterator[jetbox.Consumer]:
    with ConnectionPool(url, min_size=1) as pool:
        consumer = jetbox.Consumer("points", queue, database=pool, attempts=1, timeout=4)

        @consumer.on(OrderPaid)
        def grant(tx: Admin, paid: jetbox.Message[OrderPaid]) -> None:
            tx.execute("insert into points values (%s, %s)", (paid.aggregate_id, paid.event.amount // 100))

        yield consumer
    assert engines_of(queue) == []


@contextlib.contextmanager
def running(consumer: jetbox.Consumer) -> Iterator[Future[None]]:
    with ThreadPoolExecutor() as threads:
        run = threads.submit(consumer.run)
        try:
            yield run
        finally:
            if not run.done():
                consumer.stop()
                run.result(PATIENCE)


def pay(admin: Admin, queue: str, order: str) -> None:
    with admin.transaction():
        jetbox.enqueue(admin, queue, order, OrderPaid(500))


def statuses(admin: Admin, queue: str) -> list[tuple[str, int]]:
    query = "select status, attempts from inbox.message_status where queue = %s order by aggregate_id"
    return admin.execute(query, [queue]).fetchall()


def test_it_runs_off_the_main_thread_and_finds_the_database_by_its_pool(
    consumer: jetbox.Consumer, admin: Admin, points: Points, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("DATABASE_URL")
    for number in range(20):
        pay(admin, consumer.queue, f"ord-{number}")
    with running(consumer):
        wait_for("the points", lambda: len(points()) == 20)
        with pytest.raises(jetbox.Error, match="running already"):
            asyncio.run(consumer.run_async())
    assert statuses(admin, consumer.queue) == [("processed", 1)] * 20


def test_a_stop_before_the_run_holds(consumer: jetbox.Consumer) -> None:
    consumer.stop()
    with running(consumer) as run:
        assert run.result(PATIENCE) is None


def test_a_busy_pool_costs_no_attempt(consumer: jetbox.Consumer, admin: Admin, points: Points) -> None:
    pool = consumer.database
    with running(consumer):
        with pool.connection():
            pay(admin, consumer.queue, "ord-1")
            wait_for("a second turn to wait for the pool", lambda: pool.get_stats().get("requests_queued", 0) >= 3)
        wait_for("the points", points)
    assert statuses(admin, consumer.queue) == [("processed", 1)]


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    """A database session that answers nothing, like one on a server that has vanished."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_silent_connection_costs_no_attempt(consumer: jetbox.Consumer, admin: Admin, points: Points) -> None:
    with consumer.database.connection() as only_connection:
        pid = only_connection.info.backend_pid
    pay(admin, consumer.queue, "ord-1")
    with frozen(pid), running(consumer):
        wait_for("the points", points)
    assert statuses(admin, consumer.queue) == [("processed", 1)]


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg", "sqlalchemy-psycopg2", "sqlalchemy-async"], indirect=True)
async def test_connections_that_go_silent_under_handlers_are_replaced(driver: Driver, admin: Admin, queue: str) -> None:
    consumer, calls = jetbox.Consumer("points", queue, database=driver.database, timeout=2), []

    async def grant(tx: Any, paid: jetbox.Message[OrderPaid]) -> None:
        calls.append(paid)
        if len(calls) > POOL_SIZE:
            sessions.close()
            return consumer.stop()
        await driver.execute(tx, f"set local application_name = '{paid.message_id}'")
        [(pid,)] = admin.execute("select pid from pg_stat_activity where application_name = %s", [paid.message_id])
        sessions.enter_context(frozen(pid))
        await driver.execute(tx, "select 1")

    consumer.on(OrderPaid)(driver.handler(grant))
    for number in range(POOL_SIZE + 1):
        pay(admin, queue, f"ord-{number}")
    giving_up = threading.Timer(PATIENCE, consumer.stop)
    giving_up.start()
    with contextlib.ExitStack() as sessions:
        sessions.callback(giving_up.cancel)
        await driver.done(consumer.run_async() if driver.is_async else consumer.run())
    assert len(calls) > POOL_SIZE


def test_a_closed_pool_ends_the_run_and_loses_nothing(
    consumer: jetbox.Consumer, admin: Admin, points: Points, url: str
) -> None:
    with running(consumer) as run:
        pay(admin, consumer.queue, "ord-1")
        wait_for("the points", points)
        consumer.database.close()
        pay(admin, consumer.queue, "ord-2")
        with pytest.raises(jetbox.Error, match="its pool is closed"):
            run.result(PATIENCE)
    with pytest.raises(jetbox.Error, match="its pool is closed"):
        consumer.run()
    with ConnectionPool(url, min_size=1) as consumer.database, running(consumer):
        wait_for("the points", lambda: len(points()) == 2)


def test_a_payload_that_python_cannot_parse_is_a_dead_letter(consumer: jetbox.Consumer, admin: Admin) -> None:
    for order, payload in [("ord-1", "[" * 3000 + "]" * 3000), ("ord-2", '{"amount": ' + "9" * 5000 + "}")]:
        admin.execute("select outbox.enqueue(%s, 'OrderPaid', 'Order', %s, %s)", [consumer.queue, order, payload])
    pay(admin, consumer.queue, "ord-3")
    # In a batch, so that the engine has to find out which messages are the cause.
    consumer = jetbox.Consumer("points", consumer.queue, database=consumer.database)
    consumer.on_batch(OrderPaid)(lambda *_: None)
    with running(consumer):
        expected = [("dead", 1), ("dead", 1), ("processed", 1)]
        wait_for("two dead letters", lambda: statuses(admin, consumer.queue) == expected)


def test_a_pool_of_another_database_is_named(consumer: jetbox.Consumer, admin: Admin, url: str) -> None:
    pay(admin, consumer.queue, "ord-1")
    with ConnectionPool(url, min_size=1, kwargs={"dbname": "template1"}) as consumer.database:  # noqa: SIM117
        with pytest.raises(jetbox.Error, match="must be the database of DATABASE_URL"):
            consumer.run()
    assert statuses(admin, consumer.queue) == []


@pytest.mark.parametrize(
    ("variable", "value", "text"),
    [
        ("JETBOX_PUSH", "/nowhere/jetbox-push", "JETBOX_PUSH is '/nowhere/jetbox-push', which is not a program"),
        ("JETBOX_PUSH", "false", "exits with 1"),
        ("JETBOX_PUSH", "echo", "which is no frame"),
        ("DATABASE_URL", "{server}/template1", "jetbox migrate --inbox"),
        ("DATABASE_URL", "mysql://127.0.0.1/shop", "postgres://"),
    ],
)
def test_what_keeps_the_engine_from_starting_is_raised(
    consumer: jetbox.Consumer, url: str, monkeypatch: pytest.MonkeyPatch, variable: str, value: str, text: str
) -> None:
    monkeypatch.setenv(variable, value.format(server=url.rpartition("/")[0]))
    with pytest.raises(jetbox.Error, match=text):
        consumer.run()


def test_a_consumer_that_is_set_up_wrongly_says_how(consumer: jetbox.Consumer, admin: Admin) -> None:
    for error, text, mistake in [
        (ValueError, "name must be", lambda: jetbox.Consumer("Points", "orders")),
        (TypeError, "got Connection", lambda: jetbox.Consumer("points", "orders", database=admin)),
        (TypeError, "no setting 'retries'", lambda: jetbox.Consumer("points", "orders", retries=3)),
        (ValueError, "concurrency must be", lambda: jetbox.Consumer("points", "orders", concurrency=0)),
        (ValueError, "at least one handler", jetbox.Consumer("points", "orders").run),
        (ValueError, "two handlers for OrderPaid v1", lambda: consumer.on(OrderPaid)(print)),
        (TypeError, "is not an event's class", lambda: consumer.on(print)),
    ]:
        with pytest.raises(error, match=text):
            mistake()


def test_one_consumer_that_fails_stops_the_others(consumer: jetbox.Consumer) -> None:
    broken = jetbox.Consumer("mail", consumer.queue, flags=["--no-such-flag"])
    broken.on_call(OrderPaid)(print)
    with pytest.raises(jetbox.Error, match="consumer mail"):
        jetbox.run(consumer, broken)


@pytest.mark.parametrize("driver", ["asyncpg"], indirect=True)
async def test_cancelling_lets_the_handler_finish_and_a_server_keeps_its_signals(
    driver: Driver, admin: Admin, queue: str, points: Points
) -> None:
    consumer = jetbox.Consumer("points", queue, database=driver.database)
    has_begun, may_end = asyncio.Event(), asyncio.Event()

    @consumer.on(OrderPaid)
    async def grant(tx: Any, _: object) -> None:
        has_begun.set()
        await may_end.wait()
        await tx.execute("insert into points values ('ord-1', 5)")

    pay(admin, queue, "ord-1")
    previous = signal.signal(signal.SIGTERM, print)
    run = asyncio.create_task(consumer.run_async())
    await asyncio.wait_for(has_begun.wait(), PATIENCE)
    assert signal.signal(signal.SIGTERM, previous) is print
    run.cancel()
    asyncio.get_running_loop().call_later(0.5, may_end.set)
    with pytest.raises(asyncio.CancelledError):
        await run
    assert (points(), engines_of(queue)) == ([("ord-1", 5)], [])


def test_a_handler_that_never_returns_does_not_keep_the_run_from_ending(admin: Admin, queue: str) -> None:
    consumer = jetbox.Consumer("mail", queue, shutdown_timeout=0.2)
    has_begun, may_end = threading.Event(), threading.Event()
    consumer.on_call(OrderPaid)(lambda _: has_begun.set() or may_end.wait())
    pay(admin, queue, "ord-1")
    with running(consumer):
        assert has_begun.wait(PATIENCE)
    may_end.set()
    assert (engines_of(queue), "processed" in dict(statuses(admin, queue))) == ([], False)


def test_threads_that_never_return_are_bounded(admin: Admin, queue: str, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("jetbox._runner._MOST_STUCK_HANDLERS", 1)
    consumer, may_end = jetbox.Consumer("mail", queue, concurrency=1, timeout=0.2, backoff=0.01), threading.Event()
    consumer.on_call(OrderPaid)(lambda _: may_end.wait())
    pay(admin, queue, "ord-1")
    with running(consumer) as run, pytest.raises(jetbox.Error, match="handlers still run after their timeouts"):
        run.result(PATIENCE)
    may_end.set()


def test_the_engine_gets_the_login_and_the_tls_settings_of_a_pool() -> None:
    engine = create_engine("postgresql+psycopg://a%40b:p%2Fw@[::1]:5433/my shop?sslmode=require&prepare_threshold=0")
    pool = ConnectionPool("host=/run/postgresql,127.0.0.1 dbname=shop", kwargs={"user": "me"}, open=False)
    assert database_for(engine).url() == "postgres://a%40b:p%2Fw@[::1]:5433/my%20shop?sslmode=require"
    assert database_for(pool).url() == "postgres://me@%2Frun%2Fpostgresql:5432,127.0.0.1:5432/shop"


FORKING = """
import multiprocessing, sys, time, jetbox
from shop import OrderPaid

mail = jetbox.Consumer("mail", sys.argv[1])

@mail.on_call(OrderPaid)
def send(paid):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)
    child.start()
    print(child.pid, flush=True)

mail.run()
"""


@contextlib.contextmanager
def forking_worker(admin: Admin, queue: str) -> Iterator[subprocess.Popen[str]]:
    command = [sys.executable, "-c", FORKING, queue]
    pay(admin, queue, "ord-1")
    with subprocess.Popen(
        command, cwd=Path(__file__).parent, stdout=subprocess.PIPE, text=True, process_group=0
    ) as worker:
        try:
            yield worker
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)


def test_a_forked_child_does_not_keep_the_engine_alive(admin: Admin, queue: str) -> None:
    with forking_worker(admin, queue) as worker:
        child = int(worker.stdout.readline())
        assert engines_of(queue)
        worker.kill()
        wait_for("the engine to end", lambda: not engines_of(queue), 30)
        assert Path(f"/proc/{child}/cmdline").read_bytes()


def test_sigterm_ends_only_a_forked_child_and_ctrl_c_ends_the_run_in_good_order(admin: Admin, queue: str) -> None:
    with forking_worker(admin, queue) as worker:
        child = int(worker.stdout.readline())
        # The first signal may come before the child has given up its parent's handlers.
        wait_for(
            "the child to end",
            lambda: os.kill(child, signal.SIGTERM) or not Path(f"/proc/{child}/cmdline").read_bytes(),
        )
        pay(admin, queue, "ord-2")
        assert worker.stdout.readline()
        os.killpg(worker.pid, signal.SIGINT)
        assert worker.wait(PATIENCE) == 0
    assert (engines_of(queue), statuses(admin, queue)) == ([], [("processed", 1)] * 2)
