/** Checked by the compiler, and never run: a handler's arguments have the types of its driver and its schema. */

import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import { Consumer, enqueue, event } from "jetbox";
import { fromDrizzle } from "jetbox/drizzle";
import { fromKysely } from "jetbox/kysely";
import { fromPg } from "jetbox/pg";
import { fromPostgres } from "jetbox/postgres";
import { fromPrisma } from "jetbox/prisma";
import type { Kysely } from "kysely";
import type pg from "pg";
import type postgres from "postgres";
import { z } from "zod";

import type { PrismaClient } from "./prisma/generated/client.js";

declare const pool: pg.Pool;
declare const sql: postgres.Sql;
declare const kysely: Kysely<{ points: { amount: number } }>;
declare const drizzle: NodePgDatabase;
declare const prisma: PrismaClient;

const Paid = event({ type: "Paid", aggregate: "Order", schema: z.object({ amount: z.string().transform(Number) }) });

new Consumer("a", "b", { database: fromPg(pool) }).on(Paid, async (tx, paid) => {
  await tx.query("select $1", [paid.event.amount satisfies number]);
  await enqueue(fromPg(tx), "b", 1, Paid, { amount: "5" });
  // @ts-expect-error A producer passes the schema's input.
  await enqueue(fromPg(tx), "b", 1, Paid, paid.event);
});
new Consumer("a", "b", { database: fromPostgres(sql) }).on(Paid, (tx) => tx.savepoint((inner) => inner`select 1`));
new Consumer("a", "b", { database: fromDrizzle(drizzle) }).on(Paid, (tx) => tx.setTransaction({ deferrable: true }));
new Consumer("a", "b", { database: fromPrisma(prisma, pool) }).on(Paid, (tx) => tx.effect.count());
new Consumer("a", "b", { database: fromKysely(kysely, pool) }).onBatch(Paid, (tx, batch) =>
  tx
    .insertInto("points")
    .values(batch.map((paid) => paid.event))
    .execute(),
);
// @ts-expect-error A consumer on Kysely needs the pool too.
new Consumer("a", "b", { database: fromKysely(kysely) });
