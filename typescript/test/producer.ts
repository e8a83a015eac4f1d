/** Enqueueing: its options, its refusals, and the trace context. */

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { test } from "node:test";

import * as otel from "@opentelemetry/api";
import { Consumer, enqueue, type EnqueueOptions, pressure } from "jetbox";
import { fromPg } from "jetbox/pg";
import { fromPostgres } from "jetbox/postgres";
import { message } from "jetbox/testing";
import postgres from "postgres";

import { Counted, databaseUrl, enqueuedNumbers, eventually, newId, newQueue, pool, rows } from "./world.js";

const TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

async function send(options: EnqueueOptions, queue = "orders", id: unknown = newId()): Promise<string> {
  const client = await pool.connect();
  try {
    await client.query("begin");
    return await enqueue(fromPg(client), queue, id as string, Counted, { number: 1 }, options);
  } finally {
    await client.query("commit");
    client.release();
  }
}

async function stored(columns: string, options: EnqueueOptions): Promise<unknown> {
  return (await rows(`select ${columns} from outbox.message where message_id = $1`, await send(options)))[0];
}

test("a connection with no begin is refused, before and after a transaction", async (context) => {
  const sql = postgres(databaseUrl);
  const [client, reserved] = [await pool.connect(), await sql.reserve()];
  context.after(async () => {
    client.release();
    reserved.release();
    await sql.end();
  });
  for (const connection of [fromPg(client), fromPostgres(reserved)]) {
    const id = newId();
    const attempt = () => enqueue(connection, "orders", id, Counted, { number: 1 });
    await assert.rejects(attempt, /run "begin"/);
    await connection.query("begin", []);
    await attempt();
    await connection.query("commit", []);
    await assert.rejects(attempt, /run "begin"/);
    assert.deepEqual(await enqueuedNumbers(fromPg(pool), id), [1]);
  }
});

test("bad arguments are named", async () => {
  await assert.rejects(enqueue(pool as never, "orders", 1, Counted, { number: 1 }), /fromPg\(client\)/);
  await assert.rejects(send({}, "orders", null), /aggregate's id must be/);
  await assert.rejects(send({}, "orders", 2 ** 53), /aggregate's id must be/);
  await assert.rejects(send({}, "misspelt"), /misspelt/);
  await assert.rejects(send({ deliverAt: new Date(NaN) }), /deliverAt must be a valid Date/);
  await assert.rejects(send({ deliverAt: new Date(), deliverAfterSeconds: 1 }), /cannot go together/);
  await assert.rejects(send({ delay: 5 } as never), /no option delay/);
  await assert.rejects(send({ headers: { "Nats-Msg-Id": "1" } }), /reserved/);
});

test("options reach the outbox, and those given beat those of the cause", async () => {
  const causedBy = await message(
    Counted,
    1,
    { number: 1 },
    { correlationId: "inherited", headers: { tenant: "other" } },
  );
  const options = { causedBy, correlationId: "own", occurredAt: new Date(1000), headers: { note: "it's" } };
  assert.deepEqual(await stored("correlation_id, causation_id, occurred_at, headers::jsonb", options), [
    "own",
    causedBy.messageId,
    new Date(1000),
    { note: "it's" },
  ]);
  const deliverAt = new Date("2999-01-01T00:00Z");
  const scheduled = await rows(
    "select deliver_at from outbox.message_status where message_id = $1",
    await send({ deliverAt }),
  );
  assert.deepEqual(scheduled, [[deliverAt]]);
});

test("a request's trace is passed on, and a bad one never fails the transaction", async () => {
  const trace = (traceparent: string, tracestate: string) =>
    stored("traceparent, headers::jsonb", { traceparent, tracestate });
  assert.deepEqual(await trace(TRACEPARENT, "a=b"), [TRACEPARENT, { tracestate: "a=b" }]);
  assert.deepEqual(await trace(TRACEPARENT, "a=Nats-Msg-Id"), [TRACEPARENT, null]);
  assert.deepEqual(await trace("nonsense", "a=b"), [null, null]);
});

test("OpenTelemetry's active context goes from the producer to the handler", async (context) => {
  const storage = new AsyncLocalStorage<otel.Context>();
  const key = otel.createContextKey("traceparent");
  const manager: Partial<otel.ContextManager> = {
    active: () => storage.getStore() ?? otel.ROOT_CONTEXT,
    with: (active, run, self, ...args) => storage.run(active, () => run.apply(self, args)),
  };
  otel.context.setGlobalContextManager(manager as otel.ContextManager);
  otel.propagation.setGlobalPropagator({
    inject: (active, carrier, setter) => setter.set(carrier, "traceparent", String(active.getValue(key))),
    extract: (active, carrier, getter) => active.setValue(key, getter.get(carrier, "traceparent")),
    fields: () => ["traceparent"],
  });
  const queue = await newQueue();
  await otel.context.with(otel.ROOT_CONTEXT.setValue(key, TRACEPARENT), () => send({}, queue));

  let seen: unknown;
  const stop = new AbortController();
  const running = new Consumer("traced", queue)
    .onCall(Counted, () => (seen = otel.context.active().getValue(key)))
    .run(stop);
  context.after(() => {
    stop.abort();
    otel.propagation.disable();
    return running;
  });
  await Promise.race([running, eventually(TRACEPARENT, () => seen)]);
});

test("a queue that is behind asks its producers to slow down", async (context) => {
  const queue = await newQueue();
  await pool.query("select outbox.create_queue($1, max_backlog => 1)", [queue]);
  const client = await pool.connect();
  context.after(() => client.release(true));
  // The relay cannot publish what has not committed.
  await client.query("begin");
  for (const number of [1, 2, 3]) await enqueue(fromPg(client), queue, 1, Counted, { number });
  const slowDown = await pressure(fromPg(client), queue);
  assert.match(slowDown?.reason ?? "", /the relay has 3 messages waiting/);
  assert(slowDown && slowDown.retryAfterSeconds >= 1);
});
