"""Whatever happens to a process or a connection, each message takes effect once and in order."""

import os
import signal
import subprocess

import pytest
from case import Aggregate, Case
from servers import PATIENCE, wait_for


def test_once_and_in_order_through_kills_a_lost_connection_and_sigterm(case: Case) -> None:
    sent: list[Aggregate] = []

    def hold_a_transaction_open(event_type: str) -> Aggregate:
        """Returns once a handler is in the middle of its transaction, with other messages in flight around it."""
        sent.extend(case.send(other) for other in ["Single", "Bulk"] * 3)
        held = case.send(event_type, then="hold")
        sent.append(held)
        sent.extend(case.send(other) for other in ["Single", "Bulk"] * 3)
        case.wait_for_call(held)
        return held

    worker = case.start(group=8, timeout=60)
    held = hold_a_transaction_open("Single")
    [engine] = case.engines()
    os.kill(engine, signal.SIGKILL)
    wait_for("a new engine", lambda: set(case.engines()) - {engine})
    case.release(held)
    case.wait_until_processed(*sent)

    held = hold_a_transaction_open("Bulk")
    assert case.rows("select pg_terminate_backend(pid) from pg_stat_activity where usename = %s", case.name)
    case.release(held)
    case.wait_until_processed(*sent)
    assert len(case.calls(held)) >= 2

    held = hold_a_transaction_open("Single")
    worker.kill()
    wait_for("the engine to end with its worker", lambda: not case.engines())
    case.release(held)
    worker = case.start(group=1, timeout=60)
    case.wait_until_processed(*sent)
    assert len(case.calls(held)) >= 2

    # A running handler gets to finish and commit.
    held = hold_a_transaction_open("Single")
    worker.terminate()
    with pytest.raises(subprocess.TimeoutExpired):
        worker.wait(1)
    case.release(held)
    assert worker.wait(PATIENCE) == 0
    assert case.engines() == []
    assert case.effects(held)[:3] == [1, 2, 3]

    worker = case.start(group=8, timeout=60)
    case.wait_until_processed(*sent)
    case.stop(worker)
    case.assert_once_and_in_order(*sent)


def test_a_handler_that_kills_its_process_ends_as_a_dead_letter(case: Case) -> None:
    others = [case.send(event_type) for event_type in ["Single", "Bulk"] * 3]
    poison = case.send(then="abort")
    worker = case.start(group=8, timeout=60)

    def is_dead() -> bool:
        nonlocal worker
        if worker.poll() is not None:
            assert worker.returncode == 134
            assert len(case.workers) < 10, "the message goes on killing workers"
            worker = case.start(group=8, timeout=60)
        return "dead" in case.statuses(poison)

    wait_for("a dead letter", is_dead, 2 * PATIENCE)
    case.wait_until_stuck(poison, "dead")
    case.wait_until_processed(*others)
    case.stop(worker)
    case.assert_once_and_in_order(*others)
    assert case.effects(poison) == [1, 2]
