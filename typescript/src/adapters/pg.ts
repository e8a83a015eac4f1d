/** The adapter for node-postgres, the package `pg`. */

import type pg from "pg";

import { type Connection, type Database, notInTransaction, type Query } from "../database.js";
import { sqlState } from "../errors.js";
import { clientPool, isPool } from "./pg-pool.js";

/** Wraps a pool for a consumer, or a client that has begun a transaction for `enqueue`. */
export function fromPg(pool: pg.Pool): Database<pg.ClientBase>;
export function fromPg(client: pg.ClientBase | pg.Pool): Connection;
export function fromPg(handle: pg.ClientBase | pg.Pool): Database<pg.ClientBase> {
  const query: Query = async (sql, parameters) => (await handle.query<{ value: string }>(sql, parameters)).rows;
  return {
    query,
    async queryInTransaction(sql, parameters) {
      if (isPool(handle)) throw notInTransaction('take a client from the pool, and run "begin" on it');
      // Older releases of the driver do not keep the status. Only a transaction can have a savepoint.
      if ((handle as { getTransactionStatus?(): unknown }).getTransactionStatus?.() !== "T") {
        await handle.query("savepoint jetbox; release jetbox").catch((error: unknown) => {
          throw sqlState(error) === "25P01" ? notInTransaction('run "begin" on this client first') : error;
        });
      }
      return query(sql, parameters);
    },
    pool: () => clientPool(handle),
  };
}
