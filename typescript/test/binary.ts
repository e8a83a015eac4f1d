/** Payloads that are bytes, and the routing of a stream's subjects. The shared suite has both with the real engine. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Consumer, enqueue, event, InvalidEvent, JetboxError, producerContract } from "jetbox";
import { fromPg } from "jetbox/pg";
import { deliver, deliverTwice, enqueued, message } from "jetbox/testing";
import protobuf from "protobufjs";
import { z } from "zod";

import { newId, newQueue, pool } from "./world.js";

const Proto = protobuf.parse('syntax = "proto3"; message Paid { int32 amount = 1; }').root.lookupType("Paid");
const names = { type: "Paid", aggregate: "Order" };
const PaidV1 = event({ ...names, schema: z.object({ amount: z.number() }) });
const Paid = event({
  ...names,
  version: 2,
  contentType: "application/protobuf",
  encode: (paid: { amount: number }) => Proto.encode(paid).finish(),
  decode: (bytes) => Proto.toObject(Proto.decode(bytes), { defaults: true }) as { amount: number },
});
const Scanned = event({ type: "Scanned", aggregate: "Order", contentType: "image/png" });

/** A message of that type and version, with any content. */
async function sent(type: string, version: number, contentType: string, bytes: string) {
  return message(event({ ...names, type, version, contentType }), 1, Buffer.from(bytes, "latin1"));
}

test("Protobuf and raw bytes go from enqueue to their handlers, and so does an upgraded JSON version", async () => {
  const [queue, id, client, seen] = [await newQueue(), newId(), await pool.connect(), [] as unknown[]];
  const everyByte = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  await client.query("begin");
  for (const amount of [300, 0]) await enqueue(fromPg(client), queue, id, Paid, { amount });
  await enqueue(fromPg(client), queue, id, PaidV1, { amount: 7 });
  await enqueue(fromPg(client), queue, id, Scanned, Buffer.concat([everyByte, everyByte]).subarray(256));
  await client.query("commit").finally(() => client.release());

  const consumer = new Consumer("binary", queue, { database: fromPg(pool) })
    .on(Paid, (_, paid) => seen.push([paid.event.amount satisfies number, paid.contentType]))
    .upgrade(PaidV1, Paid, (old) => old)
    .on(Scanned, (_, scanned) => seen.push(scanned.event satisfies Uint8Array));
  const [first, ...others] = await enqueued(fromPg(pool), Paid, id);
  const [old] = await enqueued(fromPg(pool), PaidV1, id);
  assert(first && old);
  assert.deepEqual([[...first.payloadBytes], Buffer.from(old.payloadBytes).toString()], [[8, 172, 2], '{"amount":7}']);
  await deliverTwice(consumer, first);
  for (const one of [...others, old, ...(await enqueued(fromPg(pool), Scanned, id))]) await deliver(consumer, one);
  const proto = "application/protobuf";
  assert.deepEqual(seen, [[300, proto], [300, proto], [0, proto], [7, "application/json"], everyByte]);
  const contract = { eventType: "Paid", eventVersion: 2, schema: null, contentType: proto };
  assert.deepEqual([consumer.contract().events[0], ...producerContract(queue, Paid).events], [contract, contract]);
});

test("a payload that does not decode, or has another content type, is rejected with the reason", async () => {
  const consumer = new Consumer("binary", "orders").onCall([Paid, PaidV1], ({ event }) =>
    assert.equal(event.amount, 1),
  );
  for (const [version, contentType, bytes, reason] of [
    [2, "Application/X-Protobuf; proto=Paid", "\x08\x01", undefined],
    [2, "application/octet-stream", "\x08\x01", undefined],
    [2, "application/avro", "\x08\x01", /does not fit Paid v2: .*"application\/avro", not application\/protobuf/],
    [2, "application/protobuf", "\x08", /does not fit Paid v2: index out of range/],
    [1, "application/vnd.shop+JSON", '{"amount": 1}', undefined],
    [1, "text/plain", '{"amount": 1}', /"text\/plain", not JSON/],
    [1, "application/json", '{"amount": 1, 9007199254740993: 2}', /does not fit Paid v1: .*JSON/],
    [1, "application/json", '{"amount": 1, "note": "\xff"}', /not valid/],
  ] as const) {
    const { status, error } = await deliver(consumer, await sent("Paid", version, contentType, bytes));
    assert.equal(status, reason ? "rejected" : "processed", contentType);
    if (reason) assert.match(String(error), reason);
  }
});

test("a handler of other types gets JSON as a value, and anything else as bytes", async () => {
  const seen: unknown[] = [];
  const consumer = new Consumer("binary", "orders").onCall("*", ({ event }) => seen.push(event));
  await deliver(consumer, await sent("Other", 1, "application/json", "[1]"));
  await deliver(consumer, await sent("Other", 1, "application/json", "["));
  await deliver(consumer, await sent("Other", 1, "text/plain", "1"));
  assert.deepEqual(seen, [[1], Uint8Array.of(91), Uint8Array.of(49)]);
});

test("a bad content type or encoding is refused", async () => {
  for (const contentType of [
    "protobuf",
    "",
    "a/b\n",
    "a/b; c",
    "a/é",
    `a/${"b".repeat(254)}`,
    `a/b${"; ".repeat(99)}?`,
  ]) {
    assert.throws(() => event({ ...names, contentType }), /contentType of Paid must be like type\/subtype/);
  }
  assert.throws(() => event({ ...names, contentType: "a/b", decode: String } as never), /needs both/);
  assert.throws(() => event({ ...names, contentType: "a/b", schema: z.string() } as never), /either a schema or/);
  // @ts-expect-error Text is not bytes.
  await assert.rejects(message(Scanned, 1, "text"), InvalidEvent);
});

test("a stream's message goes to the first handler that matches its subject", async () => {
  const of = (type: string, version = 1) => event({ type, version, aggregate: "Order", contentType: "a/b" });
  const seen: string[] = [];
  const consumer = new Consumer("audit", { stream: "ORDERS" }, { ignore: ["orders.*"] })
    .onCall(of("orders.*.paid", 2), ({ event }) => seen.push(`upgraded to ${String(event.length)}`))
    .onCall(of("orders.eu.>"), ({ event, subject }) => seen.push(`${subject ?? ""} with ${String(event.length)}`))
    .upgrade(of("orders.*.paid"), of("orders.*.paid", 2), () => new Uint8Array(2));
  const statuses = [];
  for (const subject of ["orders.eu.paid", "orders.eu.paid.late", "orders.eu", "orders.us.sent", "orders.>.paid"]) {
    statuses.push((await deliver(consumer, await message(of("any"), 1, new Uint8Array(1), { subject }))).status);
  }
  assert.deepEqual(statuses, ["processed", "processed", "ignored", "unhandled", "unhandled"]);
  assert.deepEqual(seen, ["upgraded to 2", "orders.eu.paid.late with 1"]);
  assert.equal(consumer.contract().queue, "stream:ORDERS");

  await assert.rejects(new Consumer("audit", "orders").onCall(of("orders.>"), String).run(), /only with a stream/);
  assert.throws(() => new Consumer("audit", { stream: "ORDERS", key: "Id" } as never), JetboxError);
  assert.throws(() => of("orders.>.paid"), JetboxError);
});
