"""The Python worker of the shared suite. conformance/README.md says what it must do."""

import argparse
import asyncio
import contextlib
import dataclasses
import os
import random
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from drivers import DRIVERS, Driver, run_blocking
from google.protobuf.any_pb2 import Any as Packed

import jetbox


@dataclasses.dataclass
class Payload:
    aggregate: int
    number: int
    nonce: int
    then: str | None = None
    times: int | None = None
    seconds: float | None = None
    failing_until: datetime | None = None


@jetbox.event(aggregate="Counter", type="Single")
class SingleV1(Payload): ...


@jetbox.event(aggregate="Counter", version=2)
class Single(Payload): ...


@jetbox.event(aggregate="Counter")
class Bulk(Payload): ...


@jetbox.event(aggregate="Counter")
class Call(Payload): ...


@jetbox.event(aggregate="Counter")
class Echo(Payload): ...


@jetbox.event(aggregate="Counter", content_type="application/vnd.unpacked")
class Unpacked(bytes): ...


class Handlers:
    def __init__(self, driver: Driver, flags: argparse.Namespace) -> None:
        self.driver = driver
        self.flags = flags

    def mischief(self, message: jetbox.Message[Payload]) -> str | None:
        event = message.event
        if not self.flags.marks or not (event.then or isinstance(event, Call)):
            return event.then
        mark = self.flags.marks / str(event.nonce)
        with mark.open("a") as file:
            print(message.idempotency_key, file=file)
        return event.then if event.times is None or len(mark.read_text().splitlines()) <= event.times else None

    async def sleep(self, seconds: float) -> None:
        await self.driver.done((asyncio.sleep if self.driver.is_async else time.sleep)(seconds))

    async def single(self, tx: Any, message: jetbox.Message[Payload]) -> None:
        event, then = message.event, self.mischief(message)
        write = (
            f"insert into effect (aggregate, number, nonce) values ({event.aggregate}, {event.number}, {event.nonce})"
        )
        while then == "hold" and not (self.flags.marks / f"{event.nonce}.go").exists():
            await self.sleep(0.05)
        await self.driver.execute(tx, write)
        match then:
            case "fail":
                raise RuntimeError("asked to")
            case "reject":
                raise jetbox.Reject("asked to")
            case "postpone":
                raise jetbox.RetryAfter(event.seconds or 3600, "asked to")
            case "linger":
                await self.sleep(event.seconds or 3)
            case "stall":
                await self.driver.execute(tx, f"select pg_sleep({event.seconds})")
            case "abort":
                os._exit(134)
            case "swallow" | "commit" | "rollback":
                for sql in ["select 1/0"] if then == "swallow" else [then, write, "commit"]:
                    with contextlib.suppress(Exception):
                        await self.driver.execute(tx, sql)
            case "echo":
                echo = Echo(event.aggregate, event.number, event.nonce)
                await self.driver.done(jetbox.enqueue(tx, self.flags.queue, message.aggregate_id, echo))
        if event.failing_until and event.failing_until > datetime.now(UTC):
            raise RuntimeError("not yet")
        if self.flags.fail_one_in and random.randrange(self.flags.fail_one_in) == 0:
            raise RuntimeError("bad luck")

    async def bulk(self, tx: Any, messages: list[jetbox.Message[Bulk]]) -> None:
        for message in messages:
            await self.single(tx, message)

    async def unpack(self, tx: Any, message: jetbox.Message[Packed]) -> None:
        unpacked = Unpacked(message.event.type_url.encode() + message.event.value)
        await self.driver.done(jetbox.enqueue(tx, self.flags.queue, message.aggregate_id, unpacked))

    async def call(self, message: jetbox.Message[Call]) -> None:
        if self.mischief(message) == "fail":
            raise RuntimeError("asked to")


def consumer(driver: Driver, flags: argparse.Namespace) -> jetbox.Consumer:
    given = {
        name: getattr(flags, name) for name in ["timeout", "lease", "latency_objective", "http_addr", "tenant_header"]
    }
    of_stream = {"stream": flags.stream, "subject": f"{flags.stream}.eu.*", "key_header": "Key"}
    given |= of_stream if flags.stream else {"queue": flags.queue}
    counter = jetbox.Consumer(
        "counter",
        database=driver.database,
        group_commit=flags.group,
        ignore=["Echo", "Unpacked"],
        attempts=50,
        backoff=0.02,
        max_backoff=1,
        **{name: value for name, value in given.items() if value},
    )
    handlers = Handlers(driver, flags)
    counter.on(Single)(driver.handler(handlers.single))
    counter.upgrade(SingleV1, Single)(lambda old: Single(**vars(old)))
    counter.on_batch(Bulk, size=100)(driver.handler(handlers.bulk))
    counter.on_call(Call)(driver.handler(handlers.call))
    jetbox.event(
        aggregate="Counter",
        type="*.*.packed" if flags.stream else "Packed",
        content_type="application/protobuf",
        encode=Packed.SerializeToString,
        decode=Packed.FromString,
    )(Packed)
    counter.on(Packed)(driver.handler(handlers.unpack))
    return counter


async def produce(driver: Driver, flags: argparse.Namespace) -> None:
    async def enqueue(connection: Any, number: int, **options: Any) -> None:
        event = SingleV1(flags.aggregate, number, number)
        await driver.done(jetbox.enqueue(connection, flags.queue, flags.aggregate, event, **options))

    async with driver.transaction() as tx:
        await enqueue(tx, 1, message_id="first", correlation_id="request", headers={"tenant": "acme"})
        await enqueue(tx, 2, message_id="later", deliver_after=3600)
        await enqueue(tx, 3, message_id="cancelled", deliver_after=3600)
        await driver.done(jetbox.cancel(tx, flags.queue, "cancelled"))
    with contextlib.suppress(InterruptedError):
        async with driver.transaction() as tx:
            await enqueue(tx, 4)
            raise InterruptedError
    async with driver.autocommit() as connection:
        try:
            await enqueue(connection, 5)
        except jetbox.TransactionError:
            print("refused")
    print(jetbox.producer_contract(flags.queue, SingleV1))


async def work(driver: Driver, flags: argparse.Namespace) -> None:
    await driver.open(os.environ["DATABASE_URL"])
    if flags.command == "produce":
        await produce(driver, flags)
    elif driver.is_async:
        await consumer(driver, flags).run_async()
    else:
        consumer(driver, flags).run()
    await driver.close()


def seconds(text: str) -> float:
    return float(text.removesuffix("s"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter", choices=DRIVERS)
    parser.add_argument("command", choices=["consume", "produce"])
    parser.add_argument("--queue", default="counts")
    parser.add_argument("--stream")
    parser.add_argument("--tenant-header")
    parser.add_argument("--group", type=int, default=1)
    parser.add_argument("--timeout", type=seconds)
    parser.add_argument("--lease", type=seconds)
    parser.add_argument("--objective", type=seconds, dest="latency_objective")
    parser.add_argument("--http-addr")
    parser.add_argument("--fail-one-in", type=int)
    parser.add_argument("--marks", type=Path)
    parser.add_argument("--aggregate", type=int)
    flags = parser.parse_args()
    driver = DRIVERS[flags.adapter]()
    (asyncio.run if driver.is_async else run_blocking)(work(driver, flags))


if __name__ == "__main__":
    main()
