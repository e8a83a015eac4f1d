/** The adapter for node-postgres, the package `pg`. */

import type pg from "pg";

import type { Connection, Database, Query } from "../database.js";
import { clientPool, isPool } from "./pg-pool.js";

/** Wraps a pool for a consumer, or a client that has begun a transaction for `enqueue`. */
export function fromPg(pool: pg.Pool): Database<pg.ClientBase>;
export function fromPg(client: pg.ClientBase | pg.Pool): Connection;
export function fromPg(handle: pg.ClientBase | pg.Pool): Database<pg.ClientBase> {
  const query: Query = async (sql, parameters) => (await handle.query<{ value: string }>(sql, parameters)).rows;
  return {
    query,
    howToBegin: `${isPool(handle) ? "take a client from the pool, and " : ""}run "begin" on the client first`,
    pool: () => clientPool(handle),
  };
}
