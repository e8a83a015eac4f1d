/** The child process that reads the queue and schedules every turn. Each frame on its pipe is one line of JSON. */

import { type ChildProcessByStdio, spawn } from "node:child_process";
import type { Readable, Writable } from "node:stream";

import { describe, JetboxError } from "./errors.js";
import { parse } from "./json.js";
import type { Delivery } from "./message.js";
import type { Answer } from "./turn.js";

export interface Launch {
  readonly program: string;
  readonly flags: readonly string[];
  readonly env: NodeJS.ProcessEnv;
  /** The first frame, which lists the handlers. */
  readonly greeting: object;
  readonly shutdownSeconds: number;
}

export interface Listener {
  turn(id: number, handler: number, deliveries: Delivery[]): void;
  cancel(id: number): void;
}

type Frame = { turn: number; handler: number; messages: Delivery[] } | { cancel: number } | { error: string };

/** The time that the engine gets to hand its partitions over, after the handlers have had theirs. */
const HANDOVER_SECONDS = 10;
/** The engine keeps no more of an error than this. */
const LONGEST_ERROR = 4000;

export class Engine {
  /** Says how the process ended, or rejects if starting it again would not help. */
  readonly ended: Promise<string>;
  readonly #child: ChildProcessByStdio<Writable, Readable, null>;
  #fault: JetboxError | undefined;

  constructor(
    private readonly launch: Launch,
    private readonly listener: Listener,
  ) {
    // The engine ends when its input closes, so it cannot outlive this process, however that ends.
    this.#child = spawn(launch.program, launch.flags, { env: launch.env, stdio: ["pipe", "pipe", "inherit"] });
    // A write to an engine that has died fails, and "close" reports that.
    this.#child.stdin.on("error", () => undefined);
    this.#child.on("error", (cause) => {
      this.#fault ??= new JetboxError(`cannot run ${launch.program}: ${cause.message}`, { cause });
    });
    this.ended = new Promise((resolve, reject) => {
      this.#child.on("close", (code, signal) => {
        if (this.#fault) reject(this.#fault);
        else if (code === 2) reject(new JetboxError(`${launch.program} refused its settings, and has printed why`));
        else resolve(signal ?? `exit code ${String(code)}`);
      });
    });
    // Not readline, which also breaks a line at characters that JSON allows in a string.
    let unfinished = "";
    this.#child.stdout.setEncoding("utf8").on("data", (chunk: string) => {
      const lines = chunk.split("\n");
      lines[0] = unfinished + (lines[0] ?? "");
      unfinished = lines.pop() ?? "";
      for (const line of lines) this.#receive(line);
    });
    this.#send(launch.greeting);
  }

  answer(turn: number, answer: Answer): void {
    // Through UTF-8, which replaces half of a surrogate pair: the engine could not read that.
    const error =
      "error" in answer ? Buffer.from(describe(answer.error).slice(0, LONGEST_ERROR)).toString() : undefined;
    this.#send({ turn, ...answer, error });
  }

  /** Asks it to finish the open turns and exit, and kills it if that takes too long. */
  stop(): void {
    this.#send({ stop: true });
    setTimeout(() => this.#child.kill("SIGKILL"), (this.launch.shutdownSeconds + HANDOVER_SECONDS) * 1000).unref();
  }

  #send(frame: object): void {
    const { stdin } = this.#child;
    // The answers of one pass of the event loop share a system call, and wake the engine once.
    if (stdin.writableCorked === 0) {
      stdin.cork();
      setImmediate(() => stdin.uncork());
    }
    stdin.write(`${JSON.stringify(frame)}\n`);
  }

  #receive(line: string): void {
    try {
      const frame = parse(line) as Frame;
      if ("turn" in frame) this.listener.turn(frame.turn, frame.handler, frame.messages);
      else if ("cancel" in frame) this.listener.cancel(frame.cancel);
      else if ("error" in frame) this.#fault ??= new JetboxError(frame.error);
    } catch (cause) {
      this.#fault ??= new JetboxError(`${this.launch.program} is not the engine of this package`, { cause });
      this.#child.kill("SIGKILL");
    }
  }
}
