"""The manual's recipe for recurring events. The test takes pg_cron's place, and runs the command that it is given."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psycopg
from servers import PATIENCE, wait_for
from test_running import running

import jetbox

MANUAL = (Path(__file__).parents[2] / "docs/producers.md").read_text()
RECIPE = re.search(r"## Recurring events.*?```sql\n(.*?)select cron.schedule\(.*?, '([^']*)'\);", MANUAL, re.DOTALL)
HOUR = timedelta(hours=1)
START = datetime(2025, 10, 25, 20, tzinfo=UTC)


def test_each_period_runs_once_through_repeated_overlapping_and_missed_ticks_and_a_failure(
    url: str, admin: psycopg.Connection[Any], queue: str
) -> None:
    function, command = RECIPE.groups()
    admin.execute(function.replace("'orders'", f"'{queue}'").replace("now()", "current_setting('a.now')::timestamptz"))

    def tick(connection: psycopg.Connection[Any], hours: float, zone: str = "UTC") -> None:
        settings = "select set_config('a.now', %s, false), set_config('timezone', %s, false)"
        connection.execute(settings, [(START + hours * HOUR).isoformat(), zone])
        connection.execute(command)

    with psycopg.connect(url, autocommit=True) as other, ThreadPoolExecutor() as threads:
        with admin.transaction():
            tick(admin, 0)
            overlapping = threads.submit(tick, other, 1.1, "Asia/Kolkata")
            is_blocked = "select pg_blocking_pids(%s) <> '{}'"
            wait_for("an overlap", lambda: admin.execute(is_blocked, [other.info.backend_pid]).fetchone()[0])
        overlapping.result(PATIENCE)
        tick(other, 1.9)
        # Clocks in Berlin are set back during the hours that were missed.
        tick(other, 12.5, "Europe/Berlin")
    expected = [START + hours * HOUR for hours in range(-24, 13)]
    assert admin.execute("select count(*) from outbox.message_status where queue = %s", [queue]).fetchone() == (37,)

    consumer, seen = jetbox.Consumer("hours", queue), []

    @consumer.on_call(jetbox.AnyEvent)
    def record(began: jetbox.Message[jetbox.AnyEvent]) -> None:
        seen.append(began.occurred_at)
        if began.occurred_at == expected[0]:
            raise jetbox.Reject("the first one fails")

    statuses = "select status, count(*) from inbox.message_status where queue = %s group by 1 order by 1"
    with running(consumer):
        wait_for("every hour", lambda: admin.execute(statuses, [queue]).fetchall() == [("dead", 1), ("processed", 36)])
    assert sorted(seen) == expected
