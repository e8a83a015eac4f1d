/** Which handler a message goes to, and what the test helpers make of it. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { Consumer, enqueue, event, Reject, RetryAfter } from "jetbox";
import { fromKysely } from "jetbox/kysely";
import { fromPg } from "jetbox/pg";
import { deliver, deliverTwice, message, migrate } from "jetbox/testing";
import { Kysely, PostgresDialect } from "kysely";
import pg from "pg";
import { z } from "zod";

import { Counted, databaseUrl, enqueuedNumbers, newDatabase, pool } from "./world.js";

const paid = <Schema extends z.ZodType>(version: number, schema: Schema) =>
  event<z.input<Schema>, z.output<Schema>>({ type: "Paid", version, aggregate: "Order", schema });
const PaidV1 = paid(1, z.object({ units: z.number() }));
const PaidV2 = paid(2, z.object({ cents: z.number() }));
const Paid = paid(3, z.object({ cents: z.number(), currency: z.string() }));
const Shipped = event({ type: "Shipped", aggregate: "Order", schema: z.object({}) });

const consumer = (options = {}) => new Consumer("handlers", "orders", { database: fromPg(pool), ...options });
const nothing = () => undefined;

test("upgrades chain, in whatever order they are declared", async () => {
  const seen: unknown[] = [];
  const points = consumer()
    .upgrade(PaidV1, PaidV2, ({ units }) => ({ cents: units * 100 }))
    .on(Paid, (_, { event, eventVersion }) => seen.push([event, eventVersion]))
    .upgrade(PaidV2, Paid, ({ cents }) => ({ cents, currency: "EUR" }));
  await deliver(points, await message(PaidV1, 1, { units: 5 }));
  assert.deepEqual(seen, [[{ cents: 500, currency: "EUR" }, 1]]);
  assert.deepEqual(
    points.contract().events.map((one) => one.eventVersion),
    [3, 2, 1],
  );
});

test("each message is processed, ignored or left waiting", async () => {
  const sent = [
    await message(Paid, 1, { cents: 1, currency: "EUR" }),
    await message(PaidV1, 1, { units: 1 }),
    await message(Shipped, 1, {}),
  ];
  const statuses = async (one: Consumer) =>
    (await Promise.all(sent.map((each) => deliver(one, each)))).map(({ status }) => status);
  const base = (options = {}) => new Consumer("handlers", "orders", options).onCall(Paid, nothing);
  assert.deepEqual(await statuses(base()), ["processed", "unhandled", "unhandled"]);
  assert.deepEqual(await statuses(base({ ignore: ["Paid"] })), ["processed", "ignored", "unhandled"]);
  assert.deepEqual(await statuses(base({ ignoreOtherTypes: true })), ["processed", "unhandled", "ignored"]);
  assert.deepEqual(await statuses(base().onCall("*", nothing)), ["processed", "unhandled", "processed"]);
  assert.deepEqual(await statuses(base().onCall([PaidV1, Shipped], nothing)), ["processed", "processed", "processed"]);
});

test("a payload that does not fit is rejected, and a missing one fits an empty object", async () => {
  const points = consumer().on([Counted, Shipped], nothing);
  const without = async (type: typeof Shipped, payload: unknown) => ({
    envelope: { ...(await message(Shipped, 1, {})).envelope, eventType: type.type, payload },
  });
  const { status, error } = await deliver(points, await without(Counted as never, { number: "one" }));
  assert.equal(status, "rejected");
  assert.match(String(error), /does not fit Counted v1: number/);
  assert.deepEqual(await deliver(points, await without(Shipped, undefined)), { status: "processed" });
});

test("what a handler throws decides what happens next", async () => {
  const sent = await message(Shipped, 1, {});
  for (const [error, status] of [
    [new Reject("never"), "rejected"],
    [new RetryAfter(5), "failed"],
    [new TypeError("bug"), "failed"],
  ] as const) {
    const failing = consumer().onBatch(Shipped, () => Promise.reject(error));
    assert.deepEqual(await deliver(failing, sent), { status, error });
    await assert.rejects(deliverTwice(failing, sent), { cause: error });
  }
});

test("an outside call is repeated with the same key, unless it is at most once", async () => {
  const sent = await message(Shipped, 1, {}, { messageId: "m1" });
  for (const [atMostOnce, calls] of [
    [false, 2],
    [true, 1],
  ] as const) {
    const keys: string[] = [];
    await deliverTwice(
      consumer().onCall(Shipped, ({ idempotencyKey }) => keys.push(idempotencyKey), { atMostOnce }),
      sent,
    );
    assert.deepEqual(keys, Array(calls).fill("handlers:orders:m1"));
  }
});

test("migrate makes an empty database ready for the helpers", async (context) => {
  const url = await newDatabase();
  const own = new pg.Pool({ connectionString: url });
  context.after(() => own.end());
  const echo = consumer({ database: fromPg(own) }).on(Shipped, (tx) =>
    enqueue(fromPg(tx), "mail", 1, Counted, { number: 7 }),
  );
  const sent = await message(Shipped, "it's a \\", {});
  await assert.rejects(deliver(echo, sent), /call migrate\(\)/);
  await migrate(url, "mail");
  await migrate(url, "mail");
  await deliverTwice(echo, sent);
  assert.deepEqual(await enqueuedNumbers(fromPg(own)), [7]);
});

test("a mistake in a consumer is named before it runs", async () => {
  assert.throws(() => new Consumer("Points", "orders"), /"Points"/);
  assert.throws(() => consumer({ database: pool }), /fromPg\(pool\)/);
  assert.throws(() => consumer({ database: fromPg(new pg.Client()) }), /needs a pg.Pool/);
  assert.throws(() => consumer({ timeout: 5 }), /no option timeout/);
  assert.throws(() => consumer({ timeoutSeconds: NaN }), /timeoutSeconds must be/);
  assert.throws(() => consumer().onBatch(Paid, nothing, { size: 0 }), /size must be/);
  assert.throws(() => consumer().on("Paid" as never, nothing), /what event\(\) returns/);
  assert.throws(() => consumer().on(Paid, nothing).onCall(Paid, nothing), /Paid v3 has two handlers/);
  assert.throws(() => new Consumer("points", "orders").on(Paid, nothing), /needs the consumer's `database`/);
  await assert.rejects(consumer().run(), /at least one handler/);
  await assert.rejects(
    consumer()
      .on(Paid, nothing)
      .upgrade(PaidV1, PaidV2, () => ({ cents: 0 }))
      .run(),
    /leads to no handler/,
  );
});

test("no handler runs if an ORM is given another pool than its own", async (context) => {
  const db = new Kysely({ dialect: new PostgresDialect({ pool: new pg.Pool({ connectionString: databaseUrl }) }) });
  context.after(() => db.destroy());
  const mixedUp = new Consumer("handlers", "orders", { database: fromKysely(db, pool) }).on(Shipped, () =>
    assert.fail(),
  );
  await assert.rejects(deliver(mixedUp, await message(Shipped, 1, {})), /not the one that its ORM uses/);
});
