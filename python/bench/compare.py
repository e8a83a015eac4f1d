"""Measures how fast each library works off a backlog, beside a bare loop and a peer, and prints a table."""

import argparse
import os
import secrets
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median

import psycopg
from servers import running_servers, wait_for

ROOT = Path(__file__).parents[2]
PYTHON = [sys.executable, str(ROOT / "python/bench/rows.py")]
TYPESCRIPT = ["node", str(ROOT / "typescript/build/bench/rows.js")]


@dataclass(frozen=True)
class Row:
    driver: str
    name: str
    command: list[str]
    # Whether its backlog is in a Jetbox queue.
    reads_queue: bool = False
    # The least ratio to the bare loop that it should reach.
    goal: float | None = None
    # The part of the count that it gets, so that each row takes some seconds.
    share: float = 1


ROWS = [
    Row("Python, psycopg", "A bare loop", [*PYTHON, "bare"]),
    Row("Python, psycopg", "Jetbox", [*PYTHON, "jetbox"], reads_queue=True, goal=0.8),
    Row("Python, psycopg", "Jetbox, groups of 32", [*PYTHON, "groups"], reads_queue=True, goal=2, share=2),
    Row("Python, psycopg", "DBOS", [*PYTHON, "dbos"], share=0.08),
    Row("TypeScript, pg", "A bare loop", [*TYPESCRIPT, "bare"]),
    Row("TypeScript, pg", "Jetbox", [*TYPESCRIPT, "jetbox"], reads_queue=True, goal=0.8),
    Row("TypeScript, pg", "Jetbox, groups of 32", [*TYPESCRIPT, "groups"], reads_queue=True, goal=2, share=2),
    Row("TypeScript, pg", "pg-boss", [*TYPESCRIPT, "pg-boss"]),
    Row("TypeScript, pg", "pg-boss, groups of 32", [*TYPESCRIPT, "pg-boss-groups"], share=2),
]


def fill(database: psycopg.Connection, queue: str, count: int) -> None:
    database.execute("select outbox.create_queue(%s)", [queue])
    database.execute(
        """select count(outbox.enqueue(%s::text, 'Counted', 'Counter', (n %% 1000)::text, json_build_object('n', n)))
           from generate_series(1, %s) n""",
        [queue, count],
    )
    pending = "select from outbox.message_status where queue = %s and status = 'pending' limit 1"
    wait_for("the relay", lambda: not database.execute(pending, [queue]).rowcount)


def measure(database: psycopg.Connection, row: Row, count: int, concurrency: int) -> float:
    """Messages a second."""
    queue = f"bench_{secrets.token_hex(4)}"
    database.execute("""
        drop table if exists bench_seen, bench_effect;
        create table bench_seen (id text primary key);
        create table bench_effect (id bigserial, n integer, at timestamptz default clock_timestamp())""")
    if row.reads_queue:
        fill(database, queue, count)
    # With the statistics of empty tables, the dashboard's queries would take a large part of the processor.
    database.execute("analyze outbox.message, outbox.packed_receipt; checkpoint")

    def is_done() -> bool:
        has_ended = process.poll() is not None
        # The sequence is cheap to read, and counts rolled-back rows too.
        [(drawn,)] = database.execute("select last_value from bench_effect_id_seq")
        if drawn >= count and database.execute("select from bench_effect having count(*) >= %s", [count]).rowcount:
            return True
        if has_ended:
            sys.exit(f"{row.driver}: {row.name} has ended early, with {process.returncode}")
        return False

    flags = ["--count", str(count), "--concurrency", str(concurrency), "--queue", queue]
    with subprocess.Popen([*row.command, *flags], stdout=sys.stderr) as process:
        try:
            wait_for(row.name, is_done, 600)
        finally:
            process.terminate()

    [(effects, different)] = database.execute("select count(*), count(distinct n) from bench_effect")
    if not effects == different == count:
        sys.exit(f"{row.driver}: {row.name} has left {effects} effects of {different} messages, and not {count}")
    [(rate,)] = database.execute(
        """select (count(*) - 1) / extract(epoch from max(at) - min(at))
           from (select at from bench_effect order by at offset %s) steady""",
        [count // 10],
    )
    return float(rate)


def compare(database: psycopg.Connection, rows: list[Row], flags: argparse.Namespace) -> None:
    """The rows take turns, and each is compared with the first in its own round, because a machine's speed drifts."""
    counts = [max(round(flags.count * row.share), 20) for row in rows]
    rounds = [
        [measure(database, row, count, flags.concurrency) for row, count in zip(rows, counts, strict=True)]
        for _ in range(flags.rounds)
    ]
    for index, (row, count) in enumerate(zip(rows, counts, strict=True)):
        rate = median(rates[index] for rates in rounds)
        ratios = [rates[index] / rates[0] for rates in rounds]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if index else ""
        goal = f"{row.goal:.1f}, {'met' if median(ratios) >= row.goal else 'missed'}" if row.goal else ""
        print(f"| {row.driver} | {row.name} | {count:,} | {rate:,.0f} | {ratio} | {goal} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="messages for the bare loop, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--concurrency", type=int, default=8)
    parser.add_argument("--only", default="", metavar="TEXT", help="only the drivers with this in their names")
    flags = parser.parse_args()
    os.environ.setdefault("RUST_LOG", "warn")
    with (
        tempfile.TemporaryDirectory() as folder,
        # Only with a folder of its own does the database run with fsync.
        running_servers("--data", folder),
        psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as database,
    ):
        print("| Driver | Consumer | Messages | Messages a second | Against the bare loop | Goal |")
        print("|---" * 6 + "|")
        for driver, rows in groupby(ROWS, lambda row: row.driver):
            if flags.only.lower() in driver.lower():
                compare(database, list(rows), flags)


if __name__ == "__main__":
    main()
