/** What the library needs of a driver. Each file in adapters/ supplies it for one. */

import type { Guard } from "./guard.js";

/** Every parameter is text, and so is the one column of every result. A driver's type parsers thus play no part. */
export type Query = (sql: string, parameters: (string | null)[]) => Promise<{ value: string }[]>;

/** A pool, a connection or a transaction, as an adapter such as `fromPg` wraps it. */
export interface Connection {
  readonly query: Query;
  /** How to open a transaction with this driver, for the error that says that none is open. */
  readonly howToBegin: string;
}

/** A pool that a consumer can use. Its handlers get a `Tx`. */
export interface Database<Tx> extends Connection {
  /** Fails unless what was wrapped is a pool. */
  pool(): Pool<Tx>;
}

export interface Pool<Tx> {
  /** The driver's own object. */
  readonly driver: object;
  /** The most connections that it opens. */
  readonly size: number;
  /** Where it connects to, if the driver keeps that as a URL. */
  readonly url?: string | undefined;
  /** Whether the error means that the application has ended the pool. */
  isEnded(error: unknown): boolean;
  /** Begins at read committed, runs the steps and commits. It rolls back if one fails or, giving false, the claim does. */
  transact(steps: Steps<Tx>): Promise<boolean>;
}

/** The statements here have no parameters, so that each can share a round trip with `begin` or `commit`. */
export interface Steps<Tx> {
  /** Its value is "true" if the work should be done. */
  readonly claim: string;
  /** Runs the handlers. `run` is for the library's own statements, which the guard does not see. */
  readonly work: (tx: Tx, run: (sql: string) => Promise<unknown>) => Promise<void>;
  /** The last statement before the commit. */
  readonly confirm: string;
  readonly guard: Guard;
  /** Rejects if the turn is cancelled. The adapter then closes the connection, if its driver can. */
  readonly cancelled: Promise<never>;
}

/** An adapter throws this for a transaction whose connection broke. That is no fault of the message. */
export class ConnectionLost extends Error {
  constructor(cause: unknown) {
    super("the connection to the database was lost", { cause });
  }
}

/** A string constant in SQL, whatever the session's `standard_conforming_strings`. */
export function literal(text: string): string {
  return `E'${text.replace(/['\\]/g, "$&$&")}'`;
}
