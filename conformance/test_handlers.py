"""Whatever a handler does, each message takes effect once and in order."""

import json
import os
import subprocess

import pytest
from adapters import ONE_OF_EACH
from case import Case
from servers import PATIENCE, wait_for


@pytest.mark.parametrize(
    ("event_type", "group"), [("Single", 1), ("Single", 8), ("Bulk", 1)], ids=["alone", "groups", "batches"]
)
def test_once_and_in_order_through_failures_timeouts_and_misbehaviour(case: Case, event_type: str, group: int) -> None:
    healthy, faulty = [], []
    for then in ["fail", "postpone", "swallow", "commit", "rollback"]:
        # Groups start at one message, and grow only while handlers succeed.
        healthy += [case.send(event_type) for _ in range(4)]
        faulty.append(case.send(event_type, then=then, times=2, seconds=0.2))
    stalled = case.send(event_type, then="stall", times=1, seconds=3600)
    # As many as the pool has connections, so handlers that never return must not keep theirs.
    hung = [case.send(event_type, then="hold", times=1) for _ in range(4)]
    rejected = case.send(event_type, then="reject")
    misfit = case.send(event_type, number="three")

    worker = case.start(group=group, timeout=2)
    case.wait_until_processed(*healthy, *faulty, stalled, *hung)
    for aggregate in hung:
        case.release(aggregate)
    case.wait_until_stuck(rejected, "dead")
    case.wait_until_stuck(misfit, "dead")
    healthy.append(case.send(event_type))
    case.wait_until_processed(healthy[-1])
    case.stop(worker)

    case.assert_once_and_in_order(*healthy, *faulty, stalled, *hung)
    assert all(len(case.calls(aggregate)) >= 3 for aggregate in faulty)
    assert all(len(case.calls(aggregate)) >= 2 for aggregate in [stalled, *hung])
    assert (case.effects(rejected), case.effects(misfit)) == ([1, 2], [1, 2])
    assert "asked to" in case.error(rejected)
    assert "number" in case.error(misfit)
    # Rows of one transaction have the same xmin.
    [(shared,)] = case.rows(
        "select count(*) > count(distinct xmin::text) from effect where aggregate = any(%s)",
        [one.id for one in healthy],
    )
    assert shared == (event_type == "Bulk" or group > 1)
    # Groups would deadlock on shared rows, if any handler but the first could wait long for a lock.
    assert case.rows(
        """select distinct lock_timeout = case when %s and id > first then '10ms' else '0' end
           from (select *, min(id) over (partition by xmin::text) as first from effect) e where aggregate = any(%s)""",
        group > 1,
        [one.id for one in healthy],
    ) == [(True,)]


@pytest.mark.parametrize("case", ONE_OF_EACH, indirect=True)
def test_a_tenant_whose_handlers_hang_holds_back_only_itself(case: Case) -> None:
    # Twice as many as the pool has connections.
    hung = [case.send(tenant="slow", then="hold") for _ in range(8)]
    worker = case.launch("--tenant-header", "Tenant", "--marks", str(case.marks), "--timeout", "3600")
    wait_for("a handler to hang", lambda: any(map(case.calls, hung)))
    others = [case.send(tenant=name) for name in ["acme", "zeta"]]
    case.wait_until_processed(*others)
    for aggregate in hung:
        case.release(aggregate)
    case.wait_until_processed(*hung)
    case.stop(worker)
    case.assert_once_and_in_order(*hung, *others)


def test_enqueueing_outside_calls_and_contracts(case: Case) -> None:
    produced = case.new_aggregate()
    command = [*case.command, "produce", "--queue", case.name, "--aggregate", str(produced.id)]
    output = subprocess.run(
        command, env=case.environment, stdout=subprocess.PIPE, text=True, check=True, timeout=PATIENCE
    )
    refusal, contract = output.stdout.split("\n", 1)
    assert refusal == "refused"
    assert case.rows(
        """select correlation_id, headers::jsonb from outbox.message
           where aggregate_id = %s::text and message_id = 'first'""",
        produced.id,
    ) == [("request", {"tenant": "acme"})]
    assert case.rows(
        """select message_id, status from outbox.message_status
           where queue = %s and message_id <> 'first' order by message_id""",
        case.name,
    ) == [("cancelled", "discarded"), ("later", "scheduled")]

    called = case.send("Call", then="fail", times=2)
    echoed = case.send(then="echo")
    postponed = case.send(then="postpone")
    worker = case.start(group=1, timeout=30)
    case.wait_until_processed(called, echoed)
    case.wait_until_stuck(postponed, "retrying")
    query = "select from inbox.message_status where queue = %s and event_type = 'Echo' and status = 'ignored'"
    wait_for("the echo to be ignored", lambda: case.rows(query, case.name))
    wait_for("the produced message", lambda: case.effects(produced))
    case.stop(worker)

    assert case.effects(produced) == [1]
    assert case.calls(called) == [f"counter:{case.name}:{called.nonce()}"] * 3
    assert case.rows(
        """select due_at > now() + interval '40 minutes' from inbox.message_status
           where queue = %s and status = 'retrying'""",
        case.name,
    ) == [(True,)]
    assert case.rows(
        """select correlation_id, causation_id, split_part(traceparent, '-', 2) from outbox.message
           where event_type = 'Echo' and aggregate_id = %s::text""",
        echoed.id,
    ) == [("request", str(echoed.nonce()), "0af7651916cd43dd8448eb211c80319c")]

    # The consumer has recorded its contract, which the producer's fits until it drops a field.
    assert check_contract(contract) == 0
    broken = json.loads(contract)
    broken["events"][0]["schema"]["required"].remove("nonce")
    assert check_contract(json.dumps(broken)) == 1


def check_contract(contract: str) -> int:
    command = ["jetbox", "contract", "check", "/dev/stdin"]
    environment = {**os.environ, "JETBOX_INBOX_URL": os.environ["DATABASE_URL"]}
    return subprocess.run(command, input=contract, text=True, env=environment, check=False, timeout=PATIENCE).returncode
