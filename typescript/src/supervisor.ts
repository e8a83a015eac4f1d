/** Keeps an engine running until the consumer stops, and takes the turns that it hands out. */

import { setTimeout as sleep } from "node:timers/promises";

import type { Pool } from "./database.js";
import { Engine, type Launch } from "./engine.js";
import { describe, JetboxError, RetryAfter, warn } from "./errors.js";
import type { Delivery } from "./message.js";
import type { Handler, Routes } from "./routes.js";
import type { Settings } from "./settings.js";
import { type Answer, claimWithTokens, lastingFault, Turn } from "./turn.js";

const FIRST_RESTART_MS = 100;
const MOST_FAILED_STARTS = 5;
/** An engine that has lived this long, or has handed out a turn, counts as having started. */
const SETTLED_MS = 10_000;
const LONGEST_CONNECTION_WAIT_SECONDS = 5;

export class Supervisor<Tx> {
  readonly #stopping = new AbortController();
  #fault: Error | undefined;
  #failedStarts = 0;

  constructor(
    private readonly launch: Launch,
    private readonly routes: Routes<Tx>,
    private readonly pool: Pool<Tx> | undefined,
    private readonly settings: Settings,
  ) {}

  /** With a fault, `run` then rejects. */
  stop(fault?: Error): void {
    this.#fault ??= fault;
    this.#stopping.abort();
  }

  async run(): Promise<void> {
    const { signal } = this.#stopping;
    const isStopping = () => signal.aborted;
    while (!isStopping()) {
      const began = performance.now();
      const how = await this.#runEngine();
      if (isStopping()) break;
      this.#failedStarts = performance.now() - began < SETTLED_MS ? this.#failedStarts + 1 : 0;
      if (this.#failedStarts >= MOST_FAILED_STARTS) {
        throw new JetboxError(`the engine ${this.launch.program} keeps ending with ${how}; see its output on stderr`);
      }
      const delay = FIRST_RESTART_MS * 2 ** this.#failedStarts;
      warn(`the engine ended with ${how}, and starts again in ${delay} ms`);
      await sleep(delay, undefined, { signal }).catch(() => undefined);
    }
    if (this.#fault) throw this.#fault;
  }

  async #runEngine(): Promise<string> {
    const open = new Map<number, Turn<Tx>>();
    const engine: Engine = new Engine(this.launch, {
      turn: (id, index, deliveries) => {
        this.#failedStarts = 0;
        const handler = this.routes.handlers[index] as Handler<Tx>;
        const turn = new Turn(this.routes, handler, deliveries);
        open.set(id, turn);
        void this.#take(turn, handler, deliveries).then((answer) => {
          if (!open.delete(id)) return;
          engine.answer(id, answer);
          this.#report(answer, deliveries);
        });
      },
      cancel: (id) => {
        open.get(id)?.cancel("the handler's time is up");
        open.delete(id);
      },
    });
    const stop = (): void => {
      engine.stop();
    };
    this.#stopping.signal.addEventListener("abort", stop);
    try {
      return await engine.ended;
    } finally {
      this.#stopping.signal.removeEventListener("abort", stop);
      // Nothing would time these out any more.
      for (const turn of open.values()) turn.cancel("the engine has ended");
      open.clear();
    }
  }

  async #take(turn: Turn<Tx>, handler: Handler<Tx>, deliveries: Delivery[]): Promise<Answer> {
    if (handler.ack !== "after-commit" || !this.pool) return turn.call();
    // Well within the timeout, so that a message spends no attempt on waiting for the pool.
    const timeout = handler.policy.timeoutSeconds ?? this.settings.timeoutSeconds ?? Infinity;
    const patience = Math.min(timeout / 2, LONGEST_CONNECTION_WAIT_SECONDS);
    const answer = await turn.transact(this.pool, claimWithTokens(deliveries), patience);
    const fault = answer.result === "unavailable" ? lastingFault(this.pool, answer.error) : undefined;
    if (fault) this.stop(fault);
    return answer;
  }

  #report({ result, error, at }: Answer, deliveries: Delivery[]): void {
    if (result !== "retry" && result !== "reject") return;
    const envelopes = deliveries.filter((_, index) => at === undefined || index === at).map(({ envelope }) => envelope);
    // The engine logs only the error's text. A failure among several messages happens again alone, and is printed then.
    const print = (): void => {
      if (result === "reject" || error instanceof RetryAfter || deliveries.length > 1) return;
      console.error("jetbox: the handler has failed for message %j:", envelopes[0]?.messageId, error);
    };
    Promise.resolve()
      .then(() => (this.settings.onError ?? print)(error, envelopes))
      .catch((failure: unknown) => {
        warn(`onError has failed: ${describe(failure)}`);
      });
  }
}
