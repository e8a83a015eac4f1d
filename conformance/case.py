"""One test's queue, database role and worker processes."""

import json
import os
import secrets
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any, LiteralString
from urllib.parse import urlsplit

import psycopg
from psycopg import sql
from servers import PATIENCE, engines_of, wait_for

MESSAGES_PER_AGGREGATE = 5
# The message of an aggregate that carries its fault. Those before it must stay, and those after it must wait.
FAULTY = 3


@dataclass(frozen=True)
class Aggregate:
    id: int

    def nonce(self, number: int = FAULTY) -> int:
        """Also the message's id."""
        return self.id * 100 + number


class Case:
    def __init__(self, command: list[str], marks: Path) -> None:
        self.command = command
        self.marks = marks
        self.name = f"case_{secrets.token_hex(6)}"
        self.workers: list[subprocess.Popen[bytes]] = []
        self.database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
        password = secrets.token_hex(8)
        with self.database.transaction():
            # Two grants on one object at the same time would fail.
            self.rows("select pg_advisory_xact_lock(1)")
            role = sql.SQL("create role {} login password {}").format(sql.Identifier(self.name), password)
            self.database.execute(role)
            self.rows("select inbox.grant_access(%s, job) from unnest('{application,consumer}'::text[]) job", self.name)
            self.rows("select outbox.grant_access(%s, 'producer')", self.name)
        self.rows("select outbox.create_queue(%s, partitions => 2)", self.name)
        url = urlsplit(os.environ["DATABASE_URL"])
        own_url = url._replace(netloc=f"{self.name}:{password}@{url.hostname}:{url.port}").geturl()
        self.environment = {**os.environ, "DATABASE_URL": own_url}

    def rows(self, query: LiteralString, *parameters: object) -> list[tuple[Any, ...]]:
        return self.database.execute(query, parameters or None).fetchall()

    def new_aggregate(self) -> Aggregate:
        return Aggregate(self.rows("select nextval('aggregates')")[0][0])

    def send(self, event_type: str = "Single", *, tenant: str = "acme", **fault: object) -> Aggregate:
        """Enqueues the messages of a new aggregate. The one in the middle gets `fault` in its payload."""
        aggregate = self.new_aggregate()
        with self.database.transaction():
            for number in range(1, MESSAGES_PER_AGGREGATE + 1):
                nonce = aggregate.nonce(number)
                payload = {"aggregate": aggregate.id, "number": number, "nonce": nonce}
                self.rows(
                    """select outbox.enqueue(%s::text, %s::text, 'Counter', %s::text, %s::text, %s::integer, %s::text,
                           correlation_id => 'request', headers => json_build_object('tenant', %s::text),
                           traceparent => '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01')""",
                    self.name,
                    event_type,
                    aggregate.id,
                    json.dumps(payload | fault if number == FAULTY else payload),
                    1 + number % 2 if event_type == "Single" else 1,
                    nonce,
                    tenant,
                )
        return aggregate

    def start(self, *, group: int, timeout: int) -> subprocess.Popen[bytes]:
        return self.launch("--marks", str(self.marks), "--group", str(group), "--timeout", str(timeout), "--lease", "2")

    def launch(self, *flags: str) -> subprocess.Popen[bytes]:
        command = [*self.command, "consume", "--queue", self.name, *flags]
        self.workers.append(subprocess.Popen(command, env=self.environment))
        return self.workers[-1]

    def stop(self, worker: subprocess.Popen[bytes]) -> None:
        worker.terminate()
        assert worker.wait(PATIENCE) == 0
        assert self.engines() == [], "the engine has outlived a worker that stopped in good order"

    def engines(self) -> list[int]:
        return engines_of(self.name)

    def calls(self, aggregate: Aggregate) -> list[str]:
        """The idempotency key of each call for the aggregate's faulty message."""
        mark = self.marks / str(aggregate.nonce())
        return mark.read_text().splitlines() if mark.exists() else []

    def wait_for_call(self, aggregate: Aggregate) -> None:
        wait_for(f"a call for {aggregate}", lambda: self.calls(aggregate))

    def release(self, aggregate: Aggregate) -> None:
        (self.marks / f"{aggregate.nonce()}.go").touch()

    def effects(self, aggregate: Aggregate) -> list[int]:
        return [
            number
            for (number,) in self.rows("select number from effect where aggregate = %s order by id", aggregate.id)
        ]

    def statuses(self, aggregate: Aggregate) -> list[str]:
        query = """select status from inbox.message_status
                   where queue = %s and aggregate_id = %s::text and event_type <> 'Echo' order by message_id"""
        return [status for (status,) in self.rows(query, self.name, aggregate.id)]

    def error(self, aggregate: Aggregate) -> str:
        query = "select last_error from inbox.message_status where queue = %s and message_id = %s::text"
        return str(self.rows(query, self.name, aggregate.nonce())[0][0])

    def wait_until_processed(self, *aggregates: Aggregate) -> None:
        for aggregate in aggregates:
            self.wait_for_statuses(aggregate, ["processed"] * MESSAGES_PER_AGGREGATE)

    def wait_until_stuck(self, aggregate: Aggregate, status: str) -> None:
        self.wait_for_statuses(aggregate, ["processed", "processed", status, "held", "held"])

    def wait_for_statuses(self, aggregate: Aggregate, expected: list[str]) -> None:
        def are_reached() -> bool:
            assert self.workers[-1].poll() is None, "the worker has ended"
            return self.statuses(aggregate) == expected

        try:
            wait_for(f"{aggregate} to be {expected}", are_reached)
        except TimeoutError as error:
            error.add_note(f"it is {self.statuses(aggregate)}")
            raise

    def assert_once_and_in_order(self, *aggregates: Aggregate) -> None:
        everything = list(range(1, MESSAGES_PER_AGGREGATE + 1))
        assert {one: self.effects(one) for one in aggregates} == dict.fromkeys(aggregates, everything)

    def close(self) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()
        try:
            wait_for("the engines to end with their workers", lambda: not self.engines(), 30)
        finally:
            for engine in self.engines():
                os.kill(engine, signal.SIGKILL)
            self.database.close()
