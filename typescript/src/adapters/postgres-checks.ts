/** Shows a handler's queries on postgres.js to the library's checks. The driver has no hook, so this wraps its objects. */

import { readFileSync } from "node:fs";
import type postgres from "postgres";

import type { Checks } from "../guard.js";
import { outsideChecks } from "../scope.js";

type Method = (...args: unknown[]) => unknown;

/** The fields of a query that the driver does not declare. They are the same in versions 3 and 4, apart from `parts`. */
interface DriverQuery {
  strings: readonly string[];
  /** The queries of a batch. */
  parts?: readonly DriverQuery[];
  cursorRows?: number;
  /** A query is lazy. Once it is awaited, `handle` passes it to `handler`, which sends it. */
  handle: (this: DriverQuery) => unknown;
  handler: (query: DriverQuery) => void;
  reject(error: unknown): void;
}

/** The transaction, with each of its queries checked, and those of its savepoints. */
export function checked<Sql extends postgres.TransactionSql>(tx: Sql, checks: Checks): Sql {
  const call = (method: unknown, args: unknown[]) => checkWhenSent((method as Method)(...args), checks);
  return new Proxy(tx, {
    apply: (target, _, args: unknown[]) => call(target, args),
    get(target, key): unknown {
      const member: unknown = Reflect.get(target, key);
      switch (member && key) {
        case "unsafe":
        case "batch":
          return (...args: unknown[]) => call(member, args);
        case "file":
          return (path: string, ...args: unknown[]) =>
            call(Reflect.get(target, "unsafe"), [readFileSync(path, "utf8"), ...args]);
        case "savepoint":
        case "begin":
          return (...args: unknown[]) => savepoint(member as Method, args, checks);
        case "rollback":
        case "prepare":
          return (...args: unknown[]) => {
            const error = checks.refusal(`${String(key)} transaction`);
            if (error) throw error;
            return (member as Method)(...args);
          };
        default:
          return member;
      }
    },
  });
}

/** The driver undoes a failed savepoint unseen, so the whole savepoint counts as one statement that succeeds. */
async function savepoint(begin: Method, args: unknown[], checks: Checks): Promise<unknown> {
  const error = checks.refusal("savepoint");
  if (error) throw error;
  const ended = checks.started?.();
  try {
    return await begin(...withCheckedCallback(args, checks));
  } finally {
    ended?.();
  }
}

function withCheckedCallback(args: unknown[], checks: Checks): unknown[] {
  return args.map((arg) =>
    typeof arg === "function" ? (tx: postgres.TransactionSql) => (arg as Method)(checked(tx, checks)) : arg,
  );
}

/** A query is not checked when it is made, since it may be only a fragment of another. */
function checkWhenSent(made: unknown, checks: Checks): unknown {
  if (!(made instanceof Promise)) return made;
  const query = made as unknown as DriverQuery;
  const { handler } = query;
  const send = (): void => {
    const error = checks.refusal((query.parts ?? [query]).map((part) => part.strings.join(" ? ")).join(";"));
    // A cursor that is iterated never settles as a promise.
    const ended = error || query.cursorRows ? undefined : checks.started?.();
    // The query's own `then` would report a failure some ticks later than the handler sees it.
    void Promise.prototype.then.call(
      query,
      () => ended?.(),
      (failure) => ended?.(failure),
    );
    if (error) query.reject(error);
    else handler(query);
  };
  query.handler = Object.assign(send, handler);
  return made;
}

/** Each consumer's pool, by the `handler` of the queries that are made on it. */
const pools = new WeakMap<object, postgres.Sql>();
/** One for each copy of the driver. */
const queryPrototypes = new WeakSet<DriverQuery>();

/** Lets the library see what a handler runs on the pool itself. */
export function refuseOutsideWrites(sql: postgres.Sql): void {
  const sample = sql`` as unknown as DriverQuery;
  if (pools.has(sample.handler)) return;
  pools.set(sample.handler, sql);

  const begin = sql.begin.bind(sql) as Method;
  sql.begin = ((...args: unknown[]) => {
    const checks = outsideChecks(sql);
    return begin(...(checks ? withCheckedCallback(args, checks) : args));
  }) as postgres.Sql["begin"];

  const prototype = Object.getPrototypeOf(sample) as DriverQuery;
  if (queryPrototypes.has(prototype)) return;
  queryPrototypes.add(prototype);
  const { handle } = prototype;
  prototype.handle = function () {
    const pool = pools.get(this.handler);
    const checks = pool && outsideChecks(pool);
    if (checks) checkWhenSent(this, checks);
    return handle.call(this);
  };
}
