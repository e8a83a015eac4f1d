"""Protobuf from Google's library reaches each language, through the outbox and from a plain NATS publisher."""

import asyncio
import os
import subprocess
from collections.abc import Sequence

import nats
import pytest
from adapters import ONE_OF_EACH, RUST, WORKERS
from case import Case
from google.protobuf.any_pb2 import Any as Packed
from nats.js.api import RetentionPolicy
from servers import PATIENCE, wait_for

import jetbox

PROTOBUF = "application/protobuf"
jetbox.event(
    aggregate="Counter", type="Packed", content_type=PROTOBUF, encode=Packed.SerializeToString, decode=Packed.FromString
)(Packed)

# The second is encoded as no bytes at all. The last is longer than a pipe's buffer.
EVENTS = [Packed(type_url="한\\x00'%s$1", value=bytes(range(256))), Packed(), Packed(value=b"\xff\0" * 50_000)]
UNPACKED = [("application/vnd.unpacked", event.type_url.encode() + event.value) for event in EVENTS]
MISFITS = {"avro": ("application/avro", b""), "broken": (PROTOBUF, b"\x0a\x05")}


def run_until_settled(case: Case, queue: str, dead: int, *flags: str) -> dict[str, str]:
    """Checks what the worker has made of `EVENTS`, and returns the error of each dead letter by its id."""
    worker = case.launch(*flags)
    statuses = """select count(*) filter (where status = 'processed'), count(*) filter (where status = 'dead')
                  from inbox.message_status where queue = %s"""
    wait_for("each message", lambda: worker.poll() is not None or case.rows(statuses, queue) == [(len(EVENTS), dead)])
    case.stop(worker)
    unpacked = """select content_type, decode(payload, 'base64') from outbox.message
                  where event_type = 'Unpacked' and aggregate_id = %s order by position"""
    assert case.rows(unpacked, case.name) == UNPACKED
    query = "select message_id, last_error from inbox.message_status where queue = %s and status = 'dead'"
    errors = dict(case.rows(query, queue))
    assert all("does not fit" in errors[name] for name in MISFITS)
    assert f"not {PROTOBUF}" in errors["avro"]
    return errors


@pytest.mark.parametrize("case", [*WORKERS, *RUST], indirect=True)
def test_from_the_python_library(case: Case) -> None:
    with case.database.transaction():
        for name, (content_type, payload) in MISFITS.items():
            enqueue = """select outbox.enqueue(%s::text, 'Packed', 'Counter', %s::text, %s::bytea,
                             message_id => %s::text, content_type => %s::text)"""
            case.rows(enqueue, case.name, name, payload, name, content_type)
        for event in EVENTS:
            jetbox.enqueue(case.database, case.name, case.name, event)
    run_until_settled(case, case.name, len(MISFITS))


async def publish(
    stream: str, retention: RetentionPolicy, messages: Sequence[tuple[str, dict[str, str], bytes]] = ()
) -> None:
    async with await nats.connect(os.environ["NATS_URL"]) as client:
        await client.jetstream().add_stream(name=stream, subjects=[f"{stream}.>"], retention=retention)
        for subject, headers, payload in messages:
            await client.jetstream().publish(f"{stream}.{subject}", payload, headers=headers)


@pytest.mark.parametrize("case", [*ONE_OF_EACH, *RUST], indirect=True)
def test_from_a_plain_publisher(case: Case) -> None:
    key = {"Key": case.name}
    messages = [("us.packed", key, b""), ("eu.packed", {"Nats-Msg-Id": "keyless"}, b"")]
    for name, (content_type, payload) in MISFITS.items():
        messages.append(("eu.packed", {"Nats-Msg-Id": name, "Key": name, "Content-Type": content_type}, payload))
    # Many publishers give no content type.
    types: list[dict[str, str]] = [{"Content-Type": PROTOBUF}, {}, {"content-type": "application/x-protobuf"}]
    messages += [("eu.packed", key | kind, one.SerializeToString()) for one, kind in zip(EVENTS, types, strict=True)]
    asyncio.run(publish(case.name, RetentionPolicy.LIMITS, messages))
    errors = run_until_settled(case, f"stream:{case.name}", len(MISFITS) + 1, "--stream", case.name)
    assert "no header Key" in errors["keyless"]


@pytest.mark.parametrize("case", ONE_OF_EACH, indirect=True)
def test_a_stream_that_cannot_be_read_is_an_error_of_the_library(case: Case) -> None:
    asyncio.run(publish(case.name, RetentionPolicy.WORK_QUEUE))
    for stream, cause in [(case.name, "is a work queue"), ("Unknown", "there is no stream Unknown")]:
        command = [*case.command, "consume", "--queue", case.name, "--stream", stream]
        ended = subprocess.run(
            command, env=case.environment, capture_output=True, text=True, check=False, timeout=PATIENCE
        )
        raised = [
            line for line in ended.stderr.splitlines() if line.startswith(("jetbox._errors.Error", "JetboxError"))
        ]
        assert ended.returncode == 1
        assert [cause in line for line in raised] == [True], ended.stderr
