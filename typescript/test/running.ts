/** A consumer with its real engine. The shared suite in conformance/ has the crashes and the signals. */

import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";

import { Consumer, event, JetboxError } from "jetbox";
import { fromPg } from "jetbox/pg";
import { migrate } from "jetbox/testing";
import pg from "pg";
import { z } from "zod";

import { STACKS } from "./stacks.js";
import { Counted, databaseUrl, effects, eventually, gate, newDatabase, newId, newQueue, pool, rows } from "./world.js";

const nothing = () => undefined;

function send(queue: string, aggregate: number, payload: string, type = "Counted"): Promise<unknown> {
  return rows(
    "select outbox.enqueue($1::text, $2::text, 'Counter', $3::text, $4::text)",
    queue,
    type,
    aggregate,
    payload,
  );
}

/** Runs the consumer until the end of the test. The result waits for a value, and fails at once if the consumer does. */
function start<Tx>(context: TestContext, consumer: Consumer<Tx>): typeof eventually {
  const stop = new AbortController();
  const running = consumer.run(stop);
  context.after(() => {
    stop.abort();
    return running;
  });
  return (expected, read) =>
    Promise.race([running.then(() => assert.fail("the consumer has stopped")), eventually(expected, read)]);
}

const statuses = (queue: string) =>
  rows("select status, attempts from inbox.message_status where queue = $1 order by enqueued_at", queue);

test("a payload reaches its handler whole, and an integer that a number would round is a dead letter", async (context) => {
  const queue = await newQueue();
  const Noted = event({ type: "Noted", aggregate: "Counter", schema: z.object({ id: z.bigint(), text: z.string() }) });
  const text = "한\u2028\n😀".repeat(30_000);
  await send(queue, 1, `{\n"id": 9007199254740993,\r\n"text": ${JSON.stringify(text)}}`, "Noted");
  await send(queue, 2, '{"number": 9007199254740993}');
  const seen: unknown[] = [];
  const until = start(
    context,
    new Consumer("whole", queue, { database: fromPg(pool) }).on([Noted, Counted], (_, { event }) => seen.push(event)),
  );
  await until(
    [
      ["processed", 1],
      ["dead", 1],
    ],
    () => statuses(queue),
  );
  assert.deepEqual(seen, [{ id: 9007199254740993n, text }]);
});

test("whatever is thrown is recorded, and goes to onError", async (context) => {
  const queue = await newQueue();
  await send(queue, 1, '{"number": 1}');
  const error = new Error("half a pair \ud83d and a \0", { cause: { code: 7 } });
  const seen: unknown[] = [];
  const onError = (thrown: unknown, [envelope]: { aggregateId: string }[]) =>
    seen.push([thrown, envelope?.aggregateId]);
  const until = start(
    context,
    new Consumer("thrown", queue, { onError }).onCall(Counted, () => Promise.reject(error), { attempts: 1 }),
  );
  const recorded = () => rows("select status, last_error from inbox.message_status where queue = $1", queue);
  await until([["dead", "half a pair \ufffd and a \ufffd: { code: 7 }"]], recorded);
  assert.deepEqual(seen, [[error, "1"]]);
});

test("without onError, what is thrown is printed with its stack", async (context) => {
  const [queue, error] = [await newQueue(), new TypeError("a slip")];
  await send(queue, 1, '{"number": 1}');
  const printed = context.mock.method(console, "error", nothing);
  const consumer = new Consumer("printed", queue, { attempts: 1 }).onCall(Counted, () => Promise.reject(error));
  await start(context, consumer)([error], () => printed.mock.calls.map((call): unknown => call.arguments.at(-1)));
});

test("a message spends no attempt while the application holds every connection", async (context) => {
  const [queue, aggregate] = [await newQueue(), newId()];
  const small = new pg.Pool({ connectionString: databaseUrl, max: 1 });
  const held = await small.connect();
  await send(queue, aggregate, '{"number": 1}');
  const consumer = new Consumer("starved", queue, {
    database: fromPg(small),
    concurrency: 4,
    attempts: 1,
    timeoutSeconds: 3,
  });
  const until = start(
    context,
    consumer.on(Counted, (tx) => tx.query("insert into effect (aggregate, number) values ($1, 1)", [aggregate])),
  );
  context.after(() => small.end());
  // The check at the start, a turn that has given up, and the next one.
  await until(true, () => small.waitingCount >= 3).finally(() => held.release());
  await until([["processed", 1]], () => statuses(queue));
  assert.deepEqual(await effects(aggregate), [1]);
});

test("stopping lets a running handler commit, and leaves no listener", async () => {
  const queue = await newQueue();
  await send(queue, 1, '{"number": 1}');
  const [started, finish] = [gate(), gate()];
  const consumer = new Consumer("stopped", queue, { database: fromPg(pool) }).on(Counted, () => {
    started.open();
    return finish.opened;
  });
  const listeners = process.listenerCount("SIGTERM");
  const running = consumer.run();
  await Promise.race([started.opened, running]);
  await assert.rejects(consumer.run(), /running already/);
  process.emit("SIGTERM", "SIGTERM");
  finish.open();
  await running;
  assert.deepEqual([await statuses(queue), process.listenerCount("SIGTERM")], [[["processed", 1]], listeners]);
});

for (const name of ["pg", "postgres"]) {
  test(`on ${name}, an ended pool ends the consumer, and loses no message`, async () => {
    const [queue, stack] = [await newQueue(), await STACKS[name]?.(databaseUrl, 2)];
    assert(stack);
    const consumer = new Consumer("ended", queue, { database: stack.database }).on(Counted, nothing);
    const failed = assert.rejects(consumer.run(), /pool has been ended/);
    await stack.end();
    await send(queue, 1, '{"number": 1}');
    await failed;
    await assert.rejects(consumer.run(), /pool has been ended/);
    assert.deepEqual(await statuses(queue), []);
  });
}

test("a pool for another database than the engine's ends the consumer", async (context) => {
  const [queue, url] = [await newQueue(), await newDatabase()];
  await migrate(url);
  const other = new pg.Pool({ connectionString: url });
  context.after(() => other.end());
  await send(queue, 1, '{"number": 1}');
  const running = new Consumer("astray", queue, { database: fromPg(other) }).on(Counted, nothing).run();
  await assert.rejects(running, /must lead to the database of DATABASE_URL/);
});

test("a missing schema, URL or engine, and a bad flag, are errors that say so", async (context) => {
  const run = (options = {}) => new Consumer("broken", "orders", options).onCall(Counted, nothing).run();
  await assert.rejects(run({ databaseUrl: await newDatabase() }), /jetbox migrate --inbox/);
  await assert.rejects(run({ natsUrl: "" }), /set NATS_URL/);
  await assert.rejects(run({ order: "any" }), JetboxError);
  const engine = process.env.JETBOX_PUSH;
  context.after(() => (process.env.JETBOX_PUSH = engine));
  process.env.JETBOX_PUSH = "/missing/jetbox-push";
  await assert.rejects(run(), /check JETBOX_PUSH/);
  process.env.JETBOX_PUSH = "/bin/false";
  await assert.rejects(run(), /keeps ending with exit code 1/);
});
