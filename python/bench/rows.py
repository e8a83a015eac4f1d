"""The Python rows of the benchmark, all on blocking psycopg. conformance/README.md says what a row must do."""

import argparse
import dataclasses
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
from psycopg_pool import ConnectionPool

import jetbox

EFFECT = "insert into bench_effect (n) values (%s)"


@jetbox.event(aggregate="Counter")
@dataclasses.dataclass
class Counted:
    n: int


def bare_loop(url: str, count: int, concurrency: int) -> None:
    def work(first: int) -> None:
        with psycopg.connect(url) as connection:
            for n in range(first, count + 1, concurrency):
                if connection.execute("insert into bench_seen values (%s) on conflict do nothing", [str(n)]).rowcount:
                    connection.execute(EFFECT, [n])
                connection.commit()

    with ThreadPoolExecutor(concurrency) as threads:
        list(threads.map(work, range(1, concurrency + 1)))


def with_jetbox(url: str, queue: str, concurrency: int, group: int) -> None:
    with ConnectionPool(url, min_size=concurrency) as pool:
        consumer = jetbox.Consumer("counter", queue, database=pool, concurrency=concurrency, group_commit=group)

        @consumer.on(Counted)
        def count(tx: psycopg.Connection, counted: jetbox.Message[Counted]) -> None:
            tx.execute(EFFECT, [counted.event.n])

        consumer.run()


def with_dbos(url: str, queue: str, count: int, concurrency: int) -> None:
    """One queued workflow for each message, with one transaction that runs exactly once. It keeps no order."""
    from dbos import DBOS, DBOSClient, SQLAlchemyDatasource
    from sqlalchemy import text

    url = url.replace("postgres:", "postgresql:", 1)
    DBOS(config={"name": "bench", "system_database_url": url, "max_executor_threads": concurrency, "log_level": "WARN"})
    database = SQLAlchemyDatasource.create(url, engine_kwargs={"pool_size": concurrency})

    def write(n: int) -> None:
        database.sql_session().execute(text("insert into bench_effect (n) values (:n)"), {"n": n})

    write_once = database.transaction(isolation_level="READ COMMITTED")(write)

    @DBOS.workflow(name="counted")
    def counted(n: int) -> None:
        write_once(n)

    DBOS.launch()
    client = DBOSClient(system_database_url=url)
    for n in range(1, count + 1):
        client.enqueue({"queue_name": queue, "workflow_name": "counted"}, n)
    # Only its threads limit the concurrency. A limit on the queue would make a free worker wait for the next poll.
    DBOS.register_queue(queue, polling_interval_sec=0.05)
    signal.pause()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", choices=["bare", "jetbox", "groups", "dbos"])
    parser.add_argument("--count", type=int, required=True)
    parser.add_argument("--concurrency", type=int, required=True)
    parser.add_argument("--queue", required=True)
    flags, url = parser.parse_args(), os.environ["DATABASE_URL"]
    if flags.row == "bare":
        bare_loop(url, flags.count, flags.concurrency)
    elif flags.row == "dbos":
        with_dbos(url, flags.queue, flags.count, flags.concurrency)
    else:
        with_jetbox(url, flags.queue, flags.concurrency, 32 if flags.row == "groups" else 1)


if __name__ == "__main__":
    main()
