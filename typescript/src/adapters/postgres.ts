/** The adapter for postgres.js, the package `postgres`. */

import { setImmediate } from "node:timers/promises";
import type postgres from "postgres";

import { type Connection, ConnectionLost, type Database, type Pool, type Query, type Steps } from "../database.js";
import { JetboxError } from "../errors.js";
import { checked, refuseOutsideWrites } from "./postgres-checks.js";

type Types = Record<string, unknown>;

/** Wraps `sql` for a consumer, or the transaction of `sql.begin` for `enqueue`. */
export function fromPostgres<T extends Types>(sql: postgres.Sql<T>): Database<postgres.TransactionSql<T>>;
export function fromPostgres<T extends Types>(
  transaction: postgres.TransactionSql<T> | postgres.ReservedSql<T>,
): Connection;
export function fromPostgres(
  sql: postgres.Sql | postgres.TransactionSql | postgres.ReservedSql,
): Database<postgres.TransactionSql> {
  // As arrays, since the application's `transform` may rename a column.
  const query: Query = async (text, parameters) =>
    (await sql.unsafe(text, parameters).values()).map(([value]) => ({ value: value as string }));
  return {
    query,
    howToBegin: 'use sql.begin(async (tx) => ...), or run "begin" on a reserved connection',
    pool(): Pool<postgres.TransactionSql> {
      if (!("end" in sql)) throw new JetboxError("a consumer needs the `sql` that postgres() returns, which is a pool");
      refuseOutsideWrites(sql);
      return {
        driver: sql,
        size: sql.options.max,
        isEnded: (error) => codeOf(error) === "CONNECTION_ENDED",
        transact: (steps) => transact(sql, steps),
      };
    },
  };
}

async function transact(
  sql: postgres.Sql,
  { claim, work, confirm, guard }: Steps<postgres.TransactionSql>,
): Promise<boolean> {
  let confirmed: Promise<unknown> | undefined;
  let hasEnded = false;
  const body = async (tx: postgres.TransactionSql): Promise<void> => {
    const [row] = await tx.unsafe(claim).values();
    if (row?.[0] !== "true") throw new Unclaimed();
    await work(checked(tx, guard), (text) => tx.unsafe(text));
    // Not awaited here, so that the driver sends its commit right behind.
    confirmed = tx.unsafe(confirm).execute();
    confirmed.catch(() => undefined);
  };
  const rollBack = async (error: unknown): Promise<void> => {
    // After a lost connection, version 3 would send its rollback on the next one, which another handler may be using.
    await setImmediate();
    if (hasEnded) await new Promise(() => undefined);
    throw error;
  };
  try {
    await sql.begin("isolation level read committed", (tx) => body(tx).catch(rollBack));
    await confirmed;
    return true;
  } catch (error) {
    hasEnded = true;
    if (error instanceof Unclaimed) return false;
    throw /^(CONNECTION_(CLOSED|DESTROYED)|ECONNRESET|EPIPE|57P0)/.test(codeOf(error))
      ? new ConnectionLost(error)
      : error;
  }
}

function codeOf(error: unknown): string {
  return String((error as { code?: unknown } | null | undefined)?.code);
}

/** Thrown only to make the driver roll back. */
class Unclaimed extends Error {}
