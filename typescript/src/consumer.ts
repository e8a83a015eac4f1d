/** A consumer: its handlers, and running them. */

import type { Contract } from "./contract.js";
import type { Database, Pool } from "./database.js";
import { JetboxError, refuseUnknown, warn } from "./errors.js";
import { type EventType, nameOf } from "./event.js";
import type { Message } from "./message.js";
import { program } from "./programs.js";
import { type Handler, type Policy, Routes } from "./routes.js";
import {
  checkName,
  checkNumbers,
  environmentOf,
  flagsOf,
  POLICY,
  queueOf,
  SETTINGS,
  type Settings,
  type Stream,
} from "./settings.js";
import { Supervisor } from "./supervisor.js";
import { lastingFault } from "./turn.js";

export interface ConsumerOptions<Tx> extends Settings {
  /** The application's pool, as in `fromPg(pool)`. A consumer that only makes outside calls needs none. */
  database?: Database<Tx>;
}

/** What a handler takes: one event type, several, or with "*" every type that no other handler names. */
export type Takes = EventType | readonly [EventType, ...EventType[]] | "*";

/** The event that a handler of those gets. */
export type EventOf<T> = T extends readonly (infer One)[]
  ? EventOf<One>
  : T extends EventType<unknown, infer Output>
    ? Output
    : unknown;

const DEFAULT_CONCURRENCY = 8;
const DEFAULT_BATCH = 100;
const DEFAULT_SHUTDOWN_SECONDS = 25;
const SIGNALS = ["SIGTERM", "SIGINT"] as const;

/** The key of what the test helpers need of a consumer. The package does not export it. */
export const internals = Symbol("internals");

/** A named reader of one queue or stream. Instances with the same name and database share a queue's work. */
export class Consumer<Tx = never> {
  /** For a stream, `stream:NAME`. */
  readonly queue: string;
  readonly #source: string | Stream;
  readonly #routes: Routes<Tx>;
  readonly #pool: Pool<Tx> | undefined;
  readonly #options: ConsumerOptions<Tx>;
  #isRunning = false;

  /** Another name is another consumer, which handles everything again. */
  constructor(
    readonly name: string,
    source: string | Stream,
    options: ConsumerOptions<Tx> = {},
  ) {
    checkName("a consumer's name", name);
    this.queue = queueOf(source);
    this.#source = source;
    refuseUnknown(options, ["database", ...SETTINGS]);
    checkNumbers(options);
    if (options.database && typeof options.database.pool !== "function") {
      throw new JetboxError('wrap the pool in the adapter of its driver, such as fromPg(pool) from "jetbox/pg"');
    }
    this.#pool = options.database?.pool();
    const size = this.#pool?.size ?? Infinity;
    if ((options.concurrency ?? 0) > size) warn(`the size of its pool limits ${name} to a concurrency of ${size}`);
    this.#options = { ...options, concurrency: Math.min(options.concurrency ?? DEFAULT_CONCURRENCY, size) };
    this.#routes = new Routes(
      [options.ignore ?? []].flat(),
      options.ignoreOtherTypes ?? false,
      typeof source !== "string",
    );
  }

  /** Handles each message in the transaction that claims it, so its writes happen once. Returning commits. */
  on<const T extends Takes>(
    takes: T,
    handler: (tx: Tx, message: Message<EventOf<T>>) => unknown,
    options: Policy & Pick<Settings, "groupCommit"> = {},
  ): this {
    refuseUnknown(options, [...POLICY, "groupCommit"]);
    const group = options.groupCommit ?? this.#options.groupCommit ?? 1;
    const run = (tx: Tx, [message]: Message[]) => handler(tx, message as Message<EventOf<T>>);
    return this.#add(takes, { ack: "after-commit", group, policy: options, run });
  }

  /** Like `on`, for up to `size` messages at once, by default 100. A failed batch is halved until the bad message runs alone. */
  onBatch<const T extends Takes>(
    takes: T,
    handler: (tx: Tx, messages: Message<EventOf<T>>[]) => unknown,
    options: Policy & { size?: number } = {},
  ): this {
    refuseUnknown(options, [...POLICY, "size"]);
    const run = handler as Handler<Tx>["run"];
    return this.#add(takes, { ack: "after-commit", batch: options.size ?? DEFAULT_BATCH, policy: options, run });
  }

  /**
   * Calls something outside the database, with no transaction open. A crash repeats the call, so pass on the message's
   * `idempotencyKey`. With `atMostOnce`, a call that fails or is interrupted is a dead letter, and is never repeated.
   */
  onCall<const T extends Takes>(
    takes: T,
    handler: (message: Message<EventOf<T>>) => unknown,
    options: Policy & { atMostOnce?: boolean } = {},
  ): this {
    refuseUnknown(options, [...POLICY, "atMostOnce"]);
    const run = (_: Tx, [message]: Message[]) => handler(message as Message<EventOf<T>>);
    return this.#add(takes, { ack: options.atMostOnce ? "before-call" : "after-call", policy: options, run });
  }

  /** Reads an old version of an event, and hands it to the handler of a newer one, or on to the upgrade from that. */
  upgrade<Old, New>(
    from: EventType<unknown, Old>,
    to: EventType<unknown, New>,
    convert: (old: Old) => NoInfer<New> | Promise<NoInfer<New>>,
  ): this {
    this.#checkStopped();
    this.#routes.addUpgrade({ from, to, convert: convert as (old: unknown) => unknown });
    return this;
  }

  /** What it reads and ignores. It records this when it starts. */
  contract(): Contract {
    const { handlers, ignores, ignoresOtherTypes } = this.#routes;
    const events = handlers.flatMap((handler) => this.#routes.eventsOf(handler));
    const takesOtherTypes = handlers.some((handler) => handler.types.length === 0);
    return {
      queue: this.queue,
      consumer: this.name,
      events,
      takesOtherTypes,
      ignores: [...ignores],
      ignoresOtherTypes,
    };
  }

  /**
   * Runs until SIGTERM or Ctrl-C, and then lets the running handlers finish. Given a `signal`, it runs until that
   * aborts, and leaves the process's signals to you. It waits out an outage, and rejects only if it is set up wrongly.
   */
  async run({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    this.#checkStopped();
    const { routes, pool } = this[internals]();
    const options = this.#options;
    const launch = {
      program: program("jetbox-push"),
      flags: flagsOf(this.name, this.#source, options),
      env: environmentOf(options, pool?.url),
      greeting: this.#greeting(),
      shutdownSeconds: options.shutdownTimeoutSeconds ?? DEFAULT_SHUTDOWN_SECONDS,
    };
    const supervisor = new Supervisor(launch, routes, pool, options);
    const stopListening = (): void => {
      signal?.removeEventListener("abort", stop);
      for (const name of SIGNALS) process.off(name, stop);
    };
    const stop = (): void => {
      supervisor.stop();
    };
    if (signal?.aborted) return;
    if (signal) signal.addEventListener("abort", stop);
    // They stay on until the end: npm and a terminal each pass on one Ctrl-C, and the second must not cut the shutdown short.
    else for (const name of SIGNALS) process.on(name, stop);
    // Finds an ended pool now, and not only at the first message.
    options.database?.query("select '' as value", []).catch((error: unknown) => {
      const fault = pool && lastingFault(pool, error);
      if (fault) supervisor.stop(fault);
    });
    this.#isRunning = true;
    try {
      await supervisor.run();
    } finally {
      this.#isRunning = false;
      stopListening();
    }
  }

  [internals](): { routes: Routes<Tx>; pool: Pool<Tx> | undefined; options: ConsumerOptions<Tx> } {
    this.#routes.validate();
    return { routes: this.#routes, pool: this.#pool, options: this.#options };
  }

  #add(takes: Takes, handler: Omit<Handler<Tx>, "types">): this {
    this.#checkStopped();
    checkNumbers(handler.policy);
    const types = takes === "*" ? [] : [takes].flat();
    if (takes !== "*" && (types.length === 0 || types.some((type: Partial<EventType> | undefined) => !type?.schema))) {
      throw new JetboxError('a handler takes what event() returns, a list of those, or "*"');
    }
    if (handler.ack === "after-commit" && !this.#pool) {
      throw new JetboxError("a handler with a transaction needs the consumer's `database`, such as fromPg(pool)");
    }
    this.#routes.addHandler({ ...handler, types });
    return this;
  }

  #checkStopped(): void {
    if (this.#isRunning) throw new JetboxError(`consumer ${this.name} is running already`);
  }

  #greeting(): object {
    const handlers = this.#routes.handlers.map((handler) => {
      const { types, ack, batch = 1, group = 1 } = handler;
      const { timeoutSeconds, attempts, backoffSeconds, maxBackoffSeconds } = handler.policy;
      const policy = { timeoutSeconds, attempts, backoffSeconds, maxBackoffSeconds };
      const name = types.map(nameOf).join(" and ") || "other types";
      return {
        name,
        events: this.#routes.eventsOf(handler),
        takesOtherTypes: types.length === 0,
        ack,
        batch,
        group,
        ...policy,
      };
    });
    return { protocol: 1, handlers, ignores: this.#routes.ignores, ignoresOtherTypes: this.#routes.ignoresOtherTypes };
  }
}
