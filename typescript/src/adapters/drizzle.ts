/** The adapter for Drizzle, on node-postgres or on postgres.js. */

import type pg from "pg";
import type postgres from "postgres";

import type { Database, Pool } from "../database.js";
import { ormPool } from "./pg-pool.js";
import { fromPg } from "./pg.js";
import { fromPostgres } from "./postgres.js";

interface Transacting<Tx> {
  transaction(use: (tx: Tx) => Promise<void>): Promise<unknown>;
}

type Session<Tx> = Transacting<Tx> & { client: pg.Pool | postgres.Sql };

/** Wraps a database for a consumer, or a transaction for `enqueue`. */
export function fromDrizzle<Tx>(db: Transacting<Tx> & { _: { session: unknown } }): Database<Tx> {
  const session = db._.session as Session<Tx>;
  const { client } = session;
  const howToBegin = "use db.transaction(async (tx) => ...)";
  if (typeof client !== "function") {
    return { ...fromPg(client), howToBegin, pool: () => ormPool(client, (use) => db.transaction(use)) };
  }
  const driver = fromPostgres(client);
  return { ...driver, howToBegin, pool: () => onPostgres(session, driver.pool()) };
}

/** Drizzle builds its transaction on whatever its client's `begin` yields, so this one yields the claimed transaction. */
function onPostgres<Tx>(session: Session<Tx>, pool: Pool<postgres.TransactionSql>): Pool<Tx> {
  const on = (sql: postgres.TransactionSql) =>
    Object.create(session, {
      client: { value: { begin: (use: (tx: unknown) => unknown) => use(sql) } },
    }) as Session<Tx>;
  return {
    ...pool,
    transact: (steps) =>
      pool.transact({
        ...steps,
        work: async (sql, run) => {
          await on(sql).transaction((tx) => steps.work(tx, run));
        },
      }),
  };
}
