/** Each driver and ORM behind one interface, so that the same tests run on all. Each is loaded only if it is used. */

import type { Connection, Database } from "jetbox";
import type pg from "pg";
import type postgres from "postgres";

export interface Effect {
  aggregate: number;
  number: number;
  nonce: bigint;
}

/** `Handle` is the root object of the driver or ORM, or one of its transactions. */
export interface Stack<Handle = unknown> {
  root: Handle;
  database: Database<Handle>;
  wrap(handle: Handle): Connection;
  /** Adds a row to the table `effect`, in the way that is usual for this stack. */
  insert(handle: Handle, effect: Effect): Promise<unknown>;
  run(handle: Handle, sql: string): Promise<unknown>;
  transaction(work: (tx: Handle) => Promise<unknown>): Promise<unknown>;
  /** The stack's own way to nest a transaction, if it has one. */
  savepoint?(tx: Handle, work: (inner: Handle) => Promise<unknown>): Promise<unknown>;
  end(): Promise<void>;
}

async function pgPool(url: string, max: number): Promise<pg.Pool> {
  return new (await import("pg")).Pool({ connectionString: url, max });
}

async function onPg(url: string, max: number): Promise<Stack<pg.ClientBase | pg.Pool>> {
  const { fromPg } = await import("jetbox/pg");
  const pool = await pgPool(url, max);
  return {
    root: pool,
    database: fromPg(pool),
    wrap: fromPg,
    insert: (handle, { aggregate, number, nonce }) =>
      handle.query("insert into effect (aggregate, number, nonce) values ($1, $2, $3)", [aggregate, number, nonce]),
    run: (handle, sql) => handle.query(sql),
    async transaction(work) {
      const client = await pool.connect();
      try {
        await client.query("begin");
        await work(client);
        await client.query("commit");
      } catch (error) {
        await client.query("rollback");
        throw error;
      } finally {
        client.release();
      }
    },
    end: () => pool.end(),
  };
}

async function onPostgres(sql: postgres.Sql): Promise<Stack<postgres.TransactionSql>> {
  const { fromPostgres } = await import("jetbox/postgres");
  return {
    root: sql as unknown as postgres.TransactionSql,
    database: fromPostgres(sql),
    wrap: fromPostgres,
    insert: async (tx, { aggregate, number, nonce }) =>
      await tx`insert into effect (aggregate, number, nonce) values (${aggregate}, ${number}, ${String(nonce)}::text::bigint)`,
    run: async (tx, text) => await tx.unsafe(text),
    transaction: (work) => sql.begin(work),
    savepoint: (tx, work) => tx.savepoint(work),
    // Without a timeout, version 3 waits for ever on a connection that was lost during a query.
    end: () => sql.end({ timeout: 5 }),
  };
}

async function onKysely(url: string, max: number): Promise<Stack> {
  const { Kysely, PostgresDialect, sql } = await import("kysely");
  const { fromKysely } = await import("jetbox/kysely");
  const pool = await pgPool(url, max);
  const db = new Kysely<{ effect: Effect }>({ dialect: new PostgresDialect({ pool }) });
  const stack: Stack<typeof db> = {
    root: db,
    database: fromKysely(db, pool),
    wrap: fromKysely,
    insert: (tx, effect) => tx.insertInto("effect").values(effect).execute(),
    run: (tx, text) => sql.raw(text).execute(tx),
    transaction: (work) => db.transaction().execute(work),
    end: () => pool.end(),
  };
  return stack;
}

type Drizzle = import("drizzle-orm/pg-core").PgDatabase<import("drizzle-orm/pg-core").PgQueryResultHKT>;

async function onDrizzle(db: Drizzle & { $client: { end(): Promise<void> } }): Promise<Stack<Drizzle>> {
  const { bigint, integer, pgTable } = await import("drizzle-orm/pg-core");
  const { fromDrizzle } = await import("jetbox/drizzle");
  const table = pgTable("effect", { aggregate: integer(), number: integer(), nonce: bigint({ mode: "bigint" }) });
  return {
    root: db,
    database: fromDrizzle(db),
    wrap: fromDrizzle,
    insert: async (tx, effect) => await tx.insert(table).values(effect),
    run: async (tx, text) => await tx.execute(text),
    transaction: (work) => db.transaction(work),
    savepoint: (tx, work) => tx.transaction(work),
    end: () => db.$client.end(),
  };
}

async function onPrisma(url: string, max: number): Promise<Stack> {
  const { PrismaPg } = await import("@prisma/adapter-pg");
  const { PrismaClient } = await import("./prisma/generated/client.js");
  const { fromPrisma } = await import("jetbox/prisma");
  const pool = await pgPool(url, max);
  const prisma = new PrismaClient({ adapter: new PrismaPg(pool) });
  const stack: Stack<import("./prisma/generated/client.js").Prisma.TransactionClient> = {
    root: prisma,
    database: fromPrisma(prisma, pool),
    wrap: fromPrisma,
    insert: async (tx, data) => await tx.effect.create({ data }),
    run: async (tx, text) => await tx.$executeRawUnsafe(text),
    transaction: (work) => prisma.$transaction(work, { maxWait: 60_000, timeout: 60_000 }),
    savepoint: (tx, work) => tx.$transaction(work),
    end: () => pool.end(),
  };
  return stack;
}

export const STACKS: Record<string, (url: string, max: number) => Promise<Stack>> = {
  pg: onPg,
  postgres: async (url, max) => onPostgres((await import("postgres")).default(url, { max })),
  postgres3: async (url, max) =>
    onPostgres((await import("postgres3")).default(url, { max }) as unknown as postgres.Sql),
  kysely: onKysely,
  drizzle: async (url, max) => onDrizzle((await import("drizzle-orm/node-postgres")).drizzle(await pgPool(url, max))),
  "drizzle-postgres": async (url, max) =>
    onDrizzle((await import("drizzle-orm/postgres-js")).drizzle({ connection: { url, max } })),
  prisma: onPrisma,
};
