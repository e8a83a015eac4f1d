/** On every driver and ORM, only a handler's complete work commits, and only once. */

import assert from "node:assert/strict";
import { after, describe, test } from "node:test";
import { setImmediate } from "node:timers/promises";

import {
  cancel,
  Consumer,
  enqueue,
  JetboxError,
  type Message,
  outsideTransaction,
  type Policy,
  pressure,
} from "jetbox";
import { deliver, deliverTwice, enqueued, message } from "jetbox/testing";

import { describe as textOf } from "../src/errors.js";
import { STACKS } from "./stacks.js";
import { Counted, databaseUrl, enqueuedNumbers, effects, eventually, gate, newDatabase, newId, rows } from "./world.js";

const ignore = () => undefined;

for (const [name, open] of Object.entries(STACKS)) {
  const stack = await open(databaseUrl, 3);

  /** A consumer with this handler, and a message of a new aggregate. `write` adds an effect for that aggregate. */
  const setUp = async (
    handler: (tx: unknown, write: (on: unknown) => Promise<unknown>, message: Message) => unknown,
    policy?: Policy,
  ) => {
    const aggregate = newId();
    const write = (on: unknown) => stack.insert(on, { aggregate, number: 1, nonce: 1n });
    const consumer = new Consumer("adapters", "orders", { database: stack.database });
    consumer.on(Counted, (tx, counted) => handler(tx, write, counted), policy);
    return {
      aggregate,
      consumer,
      sent: await message(Counted, aggregate, { number: 1 }, { correlationId: "request" }),
    };
  };

  /** The first attempt misbehaves, and must fail for this reason and leave nothing. The second must then succeed. */
  const failsCleanly = async (reason: RegExp, mistake: Parameters<typeof setUp>[0], policy?: Policy) => {
    let calls = 0;
    const { aggregate, consumer, sent } = await setUp(
      (tx, write, counted) => (calls++ ? write(tx) : mistake(tx, write, counted)),
      policy,
    );
    const { status, error } = await deliver(consumer, sent);
    assert.match(textOf(error), reason);
    assert.deepEqual([status, await effects(aggregate)], ["failed", []]);
    assert.deepEqual([await deliver(consumer, sent), await effects(aggregate)], [{ status: "processed" }, [1]]);
  };

  describe(name, () => {
    after(() => stack.end());

    test("a message that comes twice has one effect, and enqueues once with its cause", async () => {
      const { aggregate, consumer, sent } = await setUp(async (tx, write, counted) => {
        await write(tx);
        await enqueue(stack.wrap(tx), "orders", counted.aggregateId, Counted, { number: 2 });
      });
      await deliverTwice(consumer, sent);
      assert.deepEqual(await effects(aggregate), [1]);
      const facts = (await enqueued(stack.database, Counted, aggregate)).map((one) => [
        one.event,
        one.correlationId,
        one.causationId,
      ]);
      assert.deepEqual(facts, [[{ number: 2 }, "request", sent.messageId]]);
    });

    test("enqueue and cancel join a transaction, and refuse a pool", async () => {
      const id = newId();
      await assert.rejects(enqueue(stack.database, "orders", id, Counted, { number: 1 }), /needs an open transaction/);
      await assert.rejects(cancel(stack.database, "orders", id), /needs an open transaction/);
      const rolledBack = stack.transaction(async (tx) => {
        await enqueue(stack.wrap(tx), "orders", id, Counted, { number: 2 }, { occurredAt: new Date() });
        await enqueue(stack.wrap(tx), "orders", id, Counted, { number: 3 }, { messageId: id, deliverAfterSeconds: 60 });
        assert.deepEqual(
          [await cancel(stack.wrap(tx), "orders", id), await cancel(stack.wrap(tx), "orders", id)],
          [true, false],
        );
        assert.deepEqual(await enqueuedNumbers(stack.wrap(tx), id), [2]);
        throw new Error("undo");
      });
      await assert.rejects(rolledBack, /^Error: undo$/);
      assert.deepEqual(await enqueuedNumbers(stack.database, id), []);
      assert.equal(await pressure(stack.database, "orders"), undefined);
    });

    test("an enqueue that is not awaited cannot outlive a transaction that rolls back", async () => {
      const id = newId();
      let late: Promise<unknown> | undefined;
      const rolledBack = stack.transaction(async (tx) => {
        await stack.insert(tx, { aggregate: id, number: 1, nonce: 1n });
        late = setImmediate()
          .then(() => enqueue(stack.wrap(tx), "orders", id, Counted, { number: 1 }))
          .catch(ignore);
        throw new Error("undo");
      });
      await assert.rejects(rolledBack, /^Error: undo$/);
      await late;
      assert.deepEqual(await enqueuedNumbers(stack.database, id), []);
    });

    test("a missing outbox names the command that makes one", async (context) => {
      const empty = await open(await newDatabase(), 1);
      context.after(() => empty.end());
      await assert.rejects(
        empty.transaction((tx) => enqueue(empty.wrap(tx), "orders", 1, Counted, { number: 1 })),
        (error) => error instanceof JetboxError && error.message.includes("jetbox migrate"),
      );
    });

    for (const command of ["commit", "rollback", "select 1; rollback"]) {
      test(`a handler cannot run "${command}", even if it ignores the error`, () =>
        failsCleanly(/a handler cannot run/, async (tx, write) => {
          await write(tx);
          await stack.run(tx, command).catch(ignore);
          await write(tx).catch(ignore);
        }));
    }

    test("a swallowed failure fails the attempt, with the server's reason", () =>
      failsCleanly(/swallowed.*division by zero/, async (tx, write) => {
        await write(tx);
        await stack.run(tx, "select 1/0").catch(ignore);
      }));

    test("a failure at the commit fails the attempt", () =>
      failsCleanly(/duplicate key/, async (tx, write) => {
        await write(tx);
        await stack.run(tx, "create temporary table twins (id int unique deferrable initially deferred)");
        await stack.run(tx, "insert into twins values (1), (1)");
      }));

    test("a savepoint lets a handler go on after a failure", async () => {
      const { aggregate, consumer, sent } = await setUp(async (tx, write) => {
        await write(tx);
        const fail = (inner: unknown) => write(inner).then(() => stack.run(inner, "select 1/0"));
        if (stack.savepoint) return stack.savepoint(tx, fail).catch(ignore);
        await stack.run(tx, "savepoint own");
        return fail(tx).catch(() => stack.run(tx, "rollback to savepoint own"));
      });
      assert.deepEqual([await deliver(consumer, sent), await effects(aggregate)], [{ status: "processed" }, [1]]);
    });

    test("a statement that is not awaited fails the attempt", () =>
      failsCleanly(/await every statement/, (tx, write) => {
        write(tx)
          .then(() => write(tx))
          .catch(ignore);
      }));

    test("a transaction that a handler has kept is refused afterwards", async () => {
      let late!: () => Promise<unknown>;
      const { aggregate, consumer, sent } = await setUp((tx, write) => void (late = () => write(tx)));
      assert.deepEqual(await deliver(consumer, sent), { status: "processed" });
      await assert.rejects(late);
      assert.deepEqual(await effects(aggregate), []);
    });

    test("a handler that runs on after its timeout sees its signal, and can write nothing", async () => {
      const { opened, open: goOn } = gate();
      let ending: unknown;
      let aggregate = 0;
      await failsCleanly(
        /time is up/,
        async (tx, write, { signal, aggregateId }) => {
          aggregate = Number(aggregateId);
          await write(tx);
          await opened;
          ending = await write(tx).then(
            () => "written",
            () => ["refused", signal.aborted],
          );
        },
        { timeoutSeconds: 2 },
      );
      goOn();
      await eventually(["refused", true], () => ending);
      assert.deepEqual(await effects(aggregate), [1]);
    });

    test("a lost connection fails the attempt, and not the process", () =>
      failsCleanly(/connection to the database was lost/, async (tx, write, { messageId }) => {
        await write(tx);
        await stack.run(tx, `set local application_name = '${messageId}'`);
        const end = "select pg_terminate_backend(pid, 60000) from pg_stat_activity where application_name = $1";
        assert.deepEqual(await rows(end, messageId), [[true]]);
        await write(tx);
      }));

    test("a write through the pool is refused, also in a transaction of its own", async () => {
      await failsCleanly(/insert outside its transaction/, (_, write) => write(stack.root).catch(ignore));
      await failsCleanly(/insert outside its transaction/, (_, write) => stack.transaction(write));
    });

    test("a handler can read through the pool, and write there on purpose, while other code writes freely", async () => {
      const [started, finish] = [gate(), gate()];
      const { aggregate, consumer, sent } = await setUp(async (_, write) => {
        await stack.run(stack.root, "select 1");
        await outsideTransaction(() => write(stack.root));
        started.open();
        await finish.opened;
      });
      const delivered = deliverTwice(consumer, sent);
      await Promise.race([started.opened, delivered]);
      await stack.insert(stack.root, { aggregate, number: 2, nonce: 2n });
      finish.open();
      await delivered;
      assert.deepEqual(await effects(aggregate), [1, 2, 1]);
    });
  });
}
