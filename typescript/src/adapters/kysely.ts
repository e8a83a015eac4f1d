/** The adapter for Kysely. */

import { CompiledQuery, type Kysely, type Transaction } from "kysely";
import type pg from "pg";

import type { Connection, Database, Query } from "../database.js";
import { ormPool } from "./pg-pool.js";

/** Wraps a transaction for `enqueue`. For a consumer, pass the database and the pool of its `PostgresDialect`. */
export function fromKysely<Tables>(db: Kysely<Tables>, pool: pg.Pool): Database<Transaction<Tables>>;
export function fromKysely<Tables>(transaction: Kysely<Tables>): Connection;
export function fromKysely<Tables>(db: Kysely<Tables>, pool?: pg.Pool): Database<Transaction<Tables>> {
  const query: Query = async (sql, parameters) =>
    (await db.withoutPlugins().executeQuery<{ value: string }>(CompiledQuery.raw(sql, parameters))).rows;
  return {
    query,
    howToBegin: "use db.transaction().execute(async (tx) => ...)",
    pool: () => ormPool(pool, (use) => db.transaction().execute(use)),
  };
}
