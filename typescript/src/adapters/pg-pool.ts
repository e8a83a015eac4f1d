/** Handlers' transactions on a pool of node-postgres, for that driver and for the ORMs on top of it. */

import type pg from "pg";

import { ConnectionLost, type Pool, type Steps } from "../database.js";
import { describe, JetboxError, warn } from "../errors.js";
import type { Checks } from "../guard.js";
import { currentScope, outsideChecks, scopes } from "../scope.js";

type Callback = (error: unknown, ...results: unknown[]) => void;
type Connected = (error: unknown, client: pg.PoolClient | undefined, ...rest: unknown[]) => void;
type QueryMethod = (statement: string | { text?: string; submit?: unknown }, ...rest: unknown[]) => unknown;

export function isPool(candidate: unknown): candidate is pg.Pool {
  return typeof candidate === "object" && candidate !== null && "idleCount" in candidate;
}

/** A pool whose handlers get the driver's own client. */
export function clientPool(pool: unknown): Pool<pg.ClientBase> {
  if (!isPool(pool))
    throw new JetboxError("a consumer needs a pg.Pool, since each running handler has its own connection");
  prepare(pool);
  return {
    driver: pool,
    size: pool.options.max,
    url: pool.options.connectionString,
    isEnded: () => pool.ending,
    transact: (steps) => transact(pool, steps),
  };
}

/**
 * A pool whose handlers get an ORM's transaction. `open` begins one, as an application would.
 *
 * When the ORM asks the pool for a connection, it gets the one that has claimed the message, and its own `begin` and
 * `commit` go nowhere. So every ORM has the same guard, and no more round trips than the bare driver.
 */
export function ormPool<Tx>(pool: unknown, open: (use: (tx: Tx) => Promise<void>) => Promise<unknown>): Pool<Tx> {
  const clients = clientPool(pool);
  const lend = async (client: pg.ClientBase, use: (tx: Tx) => Promise<void>): Promise<void> => {
    let isHandling = false;
    const query: QueryMethod = (statement, ...rest) =>
      !isHandling && /^(begin|commit|rollback|set transaction)\b/i.test(textOf(statement))
        ? Promise.resolve({ command: "", rows: [], fields: [], rowCount: null })
        : (client.query as QueryMethod)(statement, ...rest);
    const take = (): unknown => {
      scope.isOpen = false;
      return withMethods(client, { query });
    };
    const scope = { isOpen: true, loan: { pool: clients.driver, take } };
    await scopes.run(scope, open, async (tx: Tx) => {
      if (scope.isOpen) throw new JetboxError("the pool that the consumer was given is not the one that its ORM uses");
      isHandling = true;
      await use(tx).finally(() => (isHandling = false));
    });
  };
  return {
    ...clients,
    transact: (steps) =>
      clients.transact({ ...steps, work: (client, run) => lend(client, (tx) => steps.work(tx, run)) }),
  };
}

async function transact(
  pool: pg.Pool,
  { claim, work, confirm, guard, cancelled }: Steps<pg.ClientBase>,
): Promise<boolean> {
  const client = await pool.connect();
  let isReleased = false;
  const release = (discard: boolean): void => {
    if (!isReleased) client.release(discard);
    isReleased = true;
  };
  // Closing the connection fails its running statement. It is not reused, since the engine may yet end its session.
  cancelled.catch(() => {
    release(true);
  });
  try {
    // With several statements in its text, a query has a result for each.
    const results: unknown = await client.query(`begin isolation level read committed; ${claim}`);
    if ((results as pg.QueryResult<{ value: string }>[])[1]?.rows[0]?.value !== "true") {
      await client.query("rollback");
      return false;
    }
    const query = checkedQuery(client, guard);
    await work(withMethods(client, { query, release: ignore }), (sql) => client.query(sql));
    await client.query(`${confirm}; commit`);
    return true;
  } catch (error) {
    await client.query("rollback").catch(() => {
      release(true);
      throw new ConnectionLost(error);
    });
    throw error;
  } finally {
    release(false);
  }
}

const prepared = new WeakSet<pg.Pool>();

/** Keeps a lost connection from ending the process, and lets the library see what a handler takes from the pool. */
function prepare(pool: pg.Pool): void {
  if (prepared.has(pool)) return;
  prepared.add(pool);
  // Node throws an "error" event that has no listener. The pool emits one for an idle client, and a busy client its own.
  pool.on("error", (error) => {
    if (pool.listenerCount("error") === 1) warn(`the pool lost an idle connection: ${describe(error)}`);
  });
  pool.on("acquire", (client) => {
    if (!client.listeners("error").includes(ignore)) client.on("error", ignore);
  });

  const connect = pool.connect.bind(pool) as (callback?: Connected) => Promise<pg.PoolClient>;
  // `pool.query` calls this too. It runs in its caller's scope, whereas a callback may run in another's.
  pool.connect = ((callback?: Connected) => {
    const loan = currentScope()?.loan;
    if (loan?.pool === pool && !callback) return Promise.resolve(loan.take());
    const checks = outsideChecks(pool);
    if (!checks) return connect(callback);
    const checked = (client: pg.PoolClient) => withMethods(client, { query: checkedQuery(client, checks) });
    if (!callback) return connect().then(checked);
    return connect((error, client, ...rest) => {
      callback(error, client && checked(client), ...rest);
    });
  }) as pg.Pool["connect"];
}

/** `client.query` in each of its forms: with a promise, with a callback, and with a cursor or a stream. */
function checkedQuery(client: pg.ClientBase, checks: Checks): QueryMethod {
  const send = client.query.bind(client) as QueryMethod;
  return (statement, ...rest) => {
    const error = checks.refusal(textOf(statement));
    if (typeof statement === "object" && statement.submit) {
      if (error) throw error;
      return send(statement, ...rest);
    }
    const callback = typeof rest.at(-1) === "function" ? (rest.pop() as Callback) : undefined;
    const result = error ? Promise.reject(error) : (send(statement, ...rest) as Promise<unknown>);
    const ended = (error ? undefined : checks.started?.()) ?? ignore;
    // This also counts as handling a rejection, so a statement that nobody awaits does not end the process.
    result.then(() => {
      ended();
    }, ended);
    if (!callback) return result;
    result.then((rows) => {
      callback(null, rows);
    }, callback);
    return undefined;
  };
}

function textOf(statement: Parameters<QueryMethod>[0]): string {
  return typeof statement === "string" ? statement : (statement.text ?? "");
}

function withMethods<Client extends object>(client: Client, methods: Record<string, unknown>): Client {
  return new Proxy(client, {
    get: (target, key): unknown => Reflect.get(Object.hasOwn(methods, key) ? methods : target, key),
  });
}

function ignore(): void {
  // Nothing to do.
}
