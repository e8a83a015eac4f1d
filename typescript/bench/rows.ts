/** The TypeScript rows of `scripts/bench libraries`, all on node-postgres. conformance/README.md describes the work. */

import { parseArgs } from "node:util";

import { Consumer, event } from "jetbox";
import { fromPg } from "jetbox/pg";
import pg from "pg";
import PgBoss from "pg-boss";
import { z } from "zod";

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { count: { type: "string" }, concurrency: { type: "string" }, queue: { type: "string" } },
});
const [count, concurrency, queue] = [Number(values.count), Number(values.concurrency), values.queue ?? ""];
const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: concurrency });

function handle(tx: pg.ClientBase, n: number): Promise<unknown> {
  return tx.query("insert into bench_effect (n) values ($1)", [n]);
}

/** The least that a consumer with an inbox can do. It has no broker to read. */
async function bare(): Promise<void> {
  let last = 0;
  const work = async (): Promise<void> => {
    const client = await pool.connect();
    for (let n; (n = ++last) <= count;) {
      await client.query("begin");
      await client.query("insert into bench_seen (id) values ($1) on conflict do nothing", [String(n)]);
      await handle(client, n);
      await client.query("commit");
    }
    client.release();
  };
  await Promise.all(Array.from({ length: concurrency }, work));
}

function jetbox(groupCommit: number): Promise<void> {
  const Counted = event({ type: "Counted", aggregate: "Counter", schema: z.object({ n: z.number() }) });
  return new Consumer(queue, queue, { database: fromPg(pool), concurrency, groupCommit })
    .on(Counted, (tx, counted) => handle(tx, counted.event.n))
    .run();
}

/**
 * Each job is completed in the transaction of its effect, so that it happens once too. `work` would sleep for at least
 * half a second between fetches, so this calls `fetch` without a pause, for 100 jobs at a time. It keeps no order.
 */
async function pgBoss(group: number): Promise<void> {
  const on = (handle: pg.ClientBase | pg.Pool): PgBoss.Db => ({
    executeSql: (text, values) => handle.query(text, values),
  });
  const boss = new PgBoss({ db: on(pool), supervise: false, schedule: false });
  await boss.start();
  await boss.createQueue(queue);
  await boss.insert(Array.from({ length: count }, (_, index) => ({ name: queue, data: { n: index + 1 } })));
  await pool.query("analyze pgboss.job");
  const work = async (): Promise<void> => {
    const client = await pool.connect();
    const db = on(client);
    for (let jobs; (jobs = await boss.fetch<{ n: number }>(queue, { batchSize: 100, db })).length > 0;) {
      for (let some; (some = jobs.splice(0, group)).length > 0;) {
        await client.query("begin");
        for (const job of some) await handle(client, job.data.n);
        await boss.complete(queue, some.map((job) => job.id) as never, {}, { db });
        await client.query("commit");
      }
    }
    client.release();
  };
  await Promise.all(Array.from({ length: concurrency }, work));
  await boss.stop();
}

const ROWS: Record<string, () => Promise<void>> = {
  bare,
  jetbox: () => jetbox(1),
  groups: () => jetbox(32),
  "pg-boss": () => pgBoss(1),
  "pg-boss-groups": () => pgBoss(32),
};
const row = ROWS[positionals[0] ?? ""];
if (!row) throw new Error(`the row must be one of ${Object.keys(ROWS).join(", ")}`);
await row();
await pool.end();
