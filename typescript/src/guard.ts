/** Watches the statements that a handler runs on its transaction, so that only complete work commits. */

import { TransactionError, warn } from "./errors.js";
import { transactionControl } from "./statements.js";

/** An adapter asks this before each statement of a handler, and tells it how the statement ended. */
export interface Checks {
  /** The error to fail the statement with, if it must not run. */
  refusal(sql: string): TransactionError | undefined;
  /** A statement has been sent. Call the result when it ends, with its error if it has one. */
  started?(): (error?: unknown) => void;
}

/** The checks of one transaction. */
export class Guard implements Checks {
  #running = 0;
  #isClosed = false;
  /** A mistake fails the turn even if the handler catches the error. */
  #mistake: TransactionError | undefined;
  /** The error that has aborted the transaction. A rollback to a savepoint succeeds, and so clears it. */
  #failure: { cause: unknown } | undefined;

  refusal(sql: string): TransactionError | undefined {
    if (this.#isClosed) {
      const late =
        "a handler used its transaction after that had ended; await every statement, and stop when the signal aborts";
      warn(late);
      return this.refuse(late);
    }
    const command = transactionControl(sql);
    if (command === undefined) return undefined;
    return this.refuse(
      `a handler cannot run ${command}: return to commit, throw to roll back, and use a savepoint to undo a part`,
    );
  }

  refuse(why: string): TransactionError {
    const error = new TransactionError(why);
    this.#mistake ??= error;
    return error;
  }

  started(): (error?: unknown) => void {
    this.#running++;
    return (error) => {
      this.#running--;
      this.#failure = error ? (this.#failure ?? { cause: error }) : undefined;
    };
  }

  /** After a handler has returned: throws unless its work can commit. */
  check(): void {
    if (this.#mistake) throw this.#mistake;
    if (this.#running > 0) {
      // Waiting for it would not do, since the code that has sent it may have more statements to send.
      throw new TransactionError("the handler returned while a statement was still running; await every statement");
    }
    if (this.#failure) {
      throw new TransactionError(
        "the handler swallowed a failed statement; use a savepoint for one that may fail",
        this.#failure,
      );
    }
  }

  /** From now on, every statement is refused. */
  close(): void {
    this.#isClosed = true;
  }
}
