/** The adapter for Prisma. */

import type pg from "pg";

import type { Connection, Database, Query } from "../database.js";
import { ormPool } from "./pg-pool.js";

// Each application generates its own client, so these name only what is used here.
interface Queries {
  $queryRawUnsafe(sql: string, ...parameters: unknown[]): PromiseLike<unknown>;
}

interface Client<Tx> extends Queries {
  $transaction(use: (tx: Tx) => Promise<void>, options: { maxWait: number; timeout: number }): Promise<unknown>;
}

/** Longer than any handler may run. Prisma would otherwise end a transaction after 5 s, whatever the consumer's timeout. */
const TWO_DAYS = 2 * 24 * 3600 * 1000;

/** Wraps an interactive transaction for `enqueue`. For a consumer, pass the client and the pool of its `PrismaPg`. */
export function fromPrisma<Tx>(prisma: Client<Tx>, pool: pg.Pool): Database<Tx>;
export function fromPrisma(transaction: Queries): Connection;
export function fromPrisma<Tx>(prisma: Queries, pool?: pg.Pool): Database<Tx> {
  const query: Query = async (sql, parameters) =>
    (await prisma.$queryRawUnsafe(sql, ...parameters)) as { value: string }[];
  return {
    query,
    howToBegin: "use prisma.$transaction(async (tx) => ...)",
    pool: () =>
      ormPool(pool, (use) => (prisma as Client<Tx>).$transaction(use, { maxWait: TWO_DAYS, timeout: TWO_DAYS })),
  };
}
