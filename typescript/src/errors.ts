/** What a handler throws to say what happens next, and what the library throws at its caller. */

import { inspect } from "node:util";

/** The library was used wrongly, or cannot work as it is set up. Trying again will not help. */
export class JetboxError extends Error {
  override name = "JetboxError";
}

/** A payload does not fit its event's schema, or cannot be written as JSON. */
export class InvalidEvent extends JetboxError {
  override name = "InvalidEvent";
}

/** A write needs a transaction that is not open, or a handler has misused its own. */
export class TransactionError extends JetboxError {
  override name = "TransactionError";
}

/** Throw it in a handler if the message can never succeed. The message becomes a dead letter at once. */
export class Reject extends Error {
  override name = "Reject";
}

/** Throw it in a handler to try again after a delay of your choice, as an API's `Retry-After` asks. */
export class RetryAfter extends Error {
  override name = "RetryAfter";

  constructor(
    readonly seconds: number,
    why = `asked to wait for ${seconds} s`,
    options?: ErrorOptions,
  ) {
    if (!Number.isFinite(seconds) || seconds < 0) {
      throw new RangeError(`RetryAfter takes 0 or more seconds, but got ${seconds}`);
    }
    super(why, options);
  }
}

/** The error and its causes, outermost first. The count is bounded, since causes can form a circle. */
function chain(error: unknown): unknown[] {
  const errors = [error];
  for (let last = error; last instanceof Error && last.cause != null && errors.length < 8; last = last.cause) {
    errors.push(last.cause);
  }
  return errors;
}

/** One text for an error and its causes. Drizzle, for one, has the server's message only in a cause. */
export function describe(error: unknown): string {
  return chain(error).map(describeOne).join(": ");
}

function describeOne(error: unknown): string {
  if (error instanceof AggregateError && error.message === "") {
    return error.errors.map(describeOne).join("; ");
  }
  return error instanceof Error ? error.message || error.name : typeof error === "string" ? error : inspect(error);
}

/** PostgreSQL's code for the error, wherever the driver keeps it. Undefined if the server did not send the error. */
export function sqlState(error: unknown): string | undefined {
  interface Coded {
    code?: string;
    severity?: string;
    meta?: { driverAdapterError?: { cause?: { originalCode?: string } } };
  }
  return (chain(error) as (Coded | null | undefined)[])
    .map((one) => (one?.severity ? one.code : one?.meta?.driverAdapterError?.cause?.originalCode))
    .find(Boolean);
}

/** Without a type checker, a misspelt option would silently do nothing. */
export function refuseUnknown(options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown !== undefined) throw new JetboxError(`there is no option ${unknown}; there are ${known.join(", ")}`);
}

/** Reports what the library cannot throw at anyone. */
export function warn(text: string): void {
  process.emitWarning(text, "JetboxWarning");
}
