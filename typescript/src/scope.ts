/** Which handler the current code runs for, across every `await`. */

import { AsyncLocalStorage } from "node:async_hooks";

import type { Checks, Guard } from "./guard.js";
import type { Message } from "./message.js";
import { writeCommand } from "./statements.js";

export interface Scope {
  /** A timer that a handler has started keeps its scope for ever, so the scope counts only while the handler runs. */
  isOpen: boolean;
  /** The message being handled. A batch has no single one. */
  readonly cause?: Message | undefined;
  /** The handler's transaction, and the driver's pool that it came from. */
  readonly transaction?: { readonly pool: object; readonly guard: Guard } | undefined;
  /** Set while an ORM begins a handler's transaction: it takes this connection in place of one from the pool. */
  readonly loan?: { readonly pool: object; take(): unknown };
}

export const scopes: AsyncLocalStorage<Scope> = new AsyncLocalStorage();

export function currentScope(): Scope | undefined {
  const scope = scopes.getStore();
  return scope?.isOpen ? scope : undefined;
}

/** Lets a handler write through its consumer's pool on purpose. Such a write is repeated with each attempt. */
export function outsideTransaction<T>(write: () => PromiseLike<T>): Promise<T> {
  // Awaited in here, since an ORM's query starts only then.
  return scopes.run({ isOpen: true, cause: currentScope()?.cause }, async () => await write());
}

/** If the caller is a handler with a transaction on this pool: the checks of what it runs on the pool itself. */
export function outsideChecks(pool: object): Checks | undefined {
  const scope = currentScope();
  if (scope?.transaction?.pool !== pool) return undefined;
  const { guard } = scope.transaction;
  const refusal: Checks["refusal"] = (sql) => {
    const command = scope.isOpen ? writeCommand(sql) : undefined;
    if (command === undefined) return undefined;
    return guard.refuse(
      `a handler ran ${command} outside its transaction, where each attempt would repeat it; ` +
        "use the handler's first argument, or outsideTransaction() if you mean it",
    );
  };
  return { refusal };
}
