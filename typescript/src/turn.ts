/** One turn: the messages that the engine has handed out together, from the claim to the answer. */

import { setImmediate } from "node:timers/promises";

import { ConnectionLost, literal, type Pool } from "./database.js";
import { describe, JetboxError, Reject, RetryAfter, sqlState } from "./errors.js";
import { Guard } from "./guard.js";
import { type Delivery, Message } from "./message.js";
import type { Handler, Routes } from "./routes.js";
import { type Scope, scopes } from "./scope.js";
import { continueTrace } from "./trace.js";

export interface Answer {
  result: "done" | "retry" | "reject" | "unclaimed" | "unavailable" | "unknown";
  /** What was thrown. */
  error?: unknown;
  afterSeconds?: number;
  /** The index of the message that failed, if that is known. */
  at?: number | undefined;
}

/** The statements around a handler's work. */
export interface Claim {
  claim: string;
  confirm: string;
}

export function claimWithTokens(deliveries: readonly Delivery[]): Claim {
  const tokens = literal(`{${deliveries.map(({ token }) => token).join(",")}}`);
  return {
    claim: `select inbox.claim_deliveries(${tokens})::text as value`,
    // The claim has opened this cursor, which makes a commit fail.
    confirm: "close jetbox_claimed",
  };
}

export class Turn<Tx> {
  readonly #abort = new AbortController();
  readonly #guard = new Guard();
  readonly #cancelled: Promise<never>;
  #reject!: (reason: Error) => void;
  #cancelReason: Error | undefined;
  #stage: "claiming" | "handling" | "committing" = "claiming";
  #at: number | undefined;

  constructor(
    private readonly routes: Routes<Tx>,
    private readonly handler: Handler<Tx>,
    private readonly deliveries: readonly Delivery[],
  ) {
    this.#cancelled = new Promise((_, reject) => (this.#reject = reject));
    this.#cancelled.catch(() => undefined);
  }

  /** Rolls back, without waiting for the handler. If that runs on, its statements are refused. */
  cancel(why: string): void {
    this.#cancelReason ??= new JetboxError(why);
    this.#guard.close();
    this.#reject(this.#cancelReason);
    this.#abort.abort(this.#cancelReason);
  }

  /** Runs a handler that calls an outside service. */
  async call(): Promise<Answer> {
    try {
      await Promise.race([this.#invoke(undefined as Tx, this.deliveries), this.#cancelled]);
      return { result: "done" };
    } catch (error) {
      return this.#failure(error);
    }
  }

  /** Runs the handler in a transaction. It waits `patienceSeconds` for a connection and the claim. */
  async transact(pool: Pool<Tx>, claim: Claim, patienceSeconds: number): Promise<Answer> {
    const timer = setTimeout(() => {
      this.cancel(`the pool gave no working connection in ${patienceSeconds} s; is it too small?`);
    }, patienceSeconds * 1000);
    const work = async (tx: Tx, run: (sql: string) => Promise<unknown>): Promise<void> => {
      clearTimeout(timer);
      if (this.#cancelReason) throw this.#cancelReason;
      this.#stage = "handling";
      await Promise.race([this.#work(pool, tx, run), this.#cancelled]).finally(() => {
        this.#guard.close();
      });
      // A statement that nobody awaits may still be on its way through an ORM. Let it reach the guard.
      await setImmediate();
      this.#guard.check();
      this.#stage = "committing";
    };
    try {
      const committed = pool.transact({ ...claim, work, guard: this.#guard, cancelled: this.#cancelled });
      return { result: (await Promise.race([committed, this.#cancelled])) ? "done" : "unclaimed" };
    } catch (error) {
      // After a lost connection, the handler may still be running.
      this.cancel("the handler's transaction has been rolled back");
      if (this.#stage === "claiming") return { result: "unavailable", error };
      // Only the server's refusal shows that a commit has failed.
      const isUnknown = error instanceof ConnectionLost || (this.#stage === "committing" && !sqlState(error));
      return isUnknown ? { result: "unknown", error } : this.#failure(error);
    } finally {
      clearTimeout(timer);
    }
  }

  async #work(pool: Pool<Tx>, tx: Tx, run: (sql: string) => Promise<unknown>): Promise<void> {
    const transaction = { pool: pool.driver, guard: this.#guard };
    if (this.handler.batch !== undefined || this.deliveries.length === 1) {
      await this.#invoke(tx, this.deliveries, transaction);
      this.#guard.check();
      return;
    }
    for (const [index, delivery] of this.deliveries.entries()) {
      // After a cancel, the connection may be another turn's.
      if (this.#cancelReason) throw this.#cancelReason;
      this.#at = index;
      // Groups that update shared rows would deadlock, so all handlers but the first give up on a lock soon. The first
      // holds no more locks than it would alone, and its wait puts the groups in line for a row that all of them need.
      if (index === 1) await run("set local lock_timeout = 10");
      await this.#invoke(tx, [delivery], transaction);
      this.#guard.check();
    }
    this.#at = undefined;
  }

  /** One call of the handler. */
  async #invoke(tx: Tx, deliveries: readonly Delivery[], transaction?: Scope["transaction"]): Promise<void> {
    const messages: Message[] = [];
    for (const delivery of deliveries) {
      messages.push(new Message(await this.routes.read(delivery.envelope), delivery, this.#abort));
    }
    if (this.#cancelReason) throw this.#cancelReason;
    const cause = this.handler.batch === undefined ? messages[0] : undefined;
    const scope = { isOpen: true, cause, transaction };
    try {
      // Awaited inside the scope, since a query that the handler returns starts only then.
      await scopes.run(scope, () => continueTrace(cause, async () => await this.handler.run(tx, messages)));
    } finally {
      scope.isOpen = false;
    }
  }

  #failure(error: unknown): Answer {
    const result = error instanceof Reject ? "reject" : "retry";
    return { result, error, at: this.#at, ...(error instanceof RetryAfter && { afterSeconds: error.seconds }) };
  }
}

/** The error to end the consumer with, if no later turn could get past this one's reason for being unavailable. */
export function lastingFault<Tx>(pool: Pool<Tx>, error: unknown): JetboxError | undefined {
  if (pool.isEnded(error)) {
    return new JetboxError("the consumer's pool has been ended; end it only after run() has returned", {
      cause: error,
    });
  }
  // A token of another database, a missing schema or function, and a missing right.
  if (!["22023", "3F000", "42883", "42501"].includes(sqlState(error) ?? "")) return undefined;
  return new JetboxError(
    `the consumer's pool cannot claim messages (${describe(error)}); it must lead to the database of DATABASE_URL, ` +
      "which needs `jetbox migrate --inbox`, and its role needs the inbox's `application` rights",
    { cause: error },
  );
}
