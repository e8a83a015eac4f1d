/** A consumer's handlers and upgrades, and which of them a message goes to. */

import { jsonOrBytes } from "./content.js";
import { eventContract, type EventContract } from "./contract.js";
import { JetboxError } from "./errors.js";
import { type EventType, nameOf, readPayload } from "./event.js";
import type { Envelope, Message } from "./message.js";

/** How often, and how soon, a message is tried. Set these on a consumer, or on one handler. */
export interface Policy {
  /** A handler that runs longer has failed. By default 30. */
  timeoutSeconds?: number;
  /** After this many failed attempts, a message is a dead letter. By default 10. */
  attempts?: number;
  /** The wait after the first failure, which doubles with each further one. By default 1. */
  backoffSeconds?: number;
  /** The longest of those waits. By default 300. */
  maxBackoffSeconds?: number;
}

export interface Handler<Tx> {
  /** With none, it takes every type that no other handler names. */
  readonly types: readonly EventType[];
  readonly ack: "after-commit" | "after-call" | "before-call";
  /** The most messages in one call. Undefined if it takes a message and not a list. */
  readonly batch?: number;
  /** The most calls in one transaction. */
  readonly group?: number;
  readonly policy: Policy;
  /** An outside call gets no transaction. */
  readonly run: (tx: Tx, messages: Message[]) => unknown;
}

interface Upgrade {
  readonly from: EventType;
  readonly to: EventType;
  readonly convert: (old: unknown) => unknown;
}

/** How to read one version of one type for its handler. */
interface Route<Tx> {
  readonly handler: Handler<Tx>;
  readonly type: EventType;
  readonly upgrades: readonly Upgrade[];
}

export class Routes<Tx> {
  readonly handlers: Handler<Tx>[] = [];
  /** By the name of the type and version. */
  readonly #routes = new Map<string, Route<Tx>>();
  /** Those whose newer version has no route yet. */
  readonly #waiting: Upgrade[] = [];

  constructor(
    readonly ignores: readonly string[],
    readonly ignoresOtherTypes: boolean,
    private readonly isOfStream: boolean,
  ) {}

  addHandler(handler: Handler<Tx>): void {
    if (handler.types.length === 0 && this.#otherHandler()) throw new JetboxError("other types have two handlers");
    for (const type of handler.types) this.#add({ handler, type, upgrades: [] });
    this.handlers.push(handler);
  }

  addUpgrade(upgrade: Upgrade): void {
    const { from, to } = upgrade;
    if (from.type !== to.type) throw new JetboxError(`${nameOf(from)} and ${nameOf(to)} are not versions of one type`);
    const next = this.#routes.get(nameOf(to));
    if (next) this.#add({ handler: next.handler, type: from, upgrades: [upgrade, ...next.upgrades] });
    else this.#waiting.push(upgrade);
  }

  #add(route: Route<Tx>): void {
    const name = nameOf(route.type);
    if (this.#routes.has(name)) throw new JetboxError(`${name} has two handlers`);
    this.#routes.set(name, route);
    for (const upgrade of this.#waiting.splice(0)) this.addUpgrade(upgrade);
  }

  /** The rules that can be checked only once everything has been added. */
  validate(): void {
    const [upgrade] = this.#waiting;
    if (upgrade) throw new JetboxError(`the upgrade of ${nameOf(upgrade.from)} leads to no handler`);
    if (this.handlers.length === 0) throw new JetboxError("a consumer needs at least one handler");
    if (this.ignoresOtherTypes && this.#otherHandler()) {
      throw new JetboxError("a consumer cannot both handle and ignore other types");
    }
    const filter = [...this.ignores, ...this.#typeNames()].find((name) => /[*>]/.test(name));
    if (filter && !this.isOfStream) throw new JetboxError(`${filter} has a wildcard, which works only with a stream`);
  }

  /** What the handler reads, with the versions that it gets through upgrades. */
  eventsOf(handler: Handler<Tx>): EventContract[] {
    return [...this.#routes.values()]
      .filter((route) => route.handler === handler)
      .map((route) => eventContract(route.type));
  }

  /** The event for the message's handler. A handler of other types gets the JSON as it is, or else the bytes. */
  async read(envelope: Envelope): Promise<unknown> {
    const route = this.#routeOf(envelope);
    if (!route) return jsonOrBytes(envelope);
    let event = await readPayload(route.type, envelope);
    for (const upgrade of route.upgrades) event = await upgrade.convert(event);
    return event;
  }

  /** The engine's choice for a message, for the test helpers, which have no engine. */
  choose(envelope: Envelope): Handler<Tx> | "ignored" | "unhandled" {
    const route = this.#routeOf(envelope);
    if (route) return route.handler;
    if (this.ignores.some((name) => isOfType(envelope, name))) return "ignored";
    // A new version of a handled type waits for a handler.
    if (this.#typeNames().some((name) => isOfType(envelope, name))) return "unhandled";
    return this.#otherHandler() ?? (this.ignoresOtherTypes ? "ignored" : "unhandled");
  }

  #routeOf(envelope: Envelope): Route<Tx> | undefined {
    const { eventType, eventVersion: version, subject } = envelope;
    if (subject === undefined) return this.#routes.get(nameOf({ type: eventType, version }));
    // A subject can match several, and the engine takes the first handler that has one.
    return [...this.#routes.values()]
      .filter(({ type }) => type.version === version && isOfType(envelope, type.type))
      .sort((one, other) => this.handlers.indexOf(one.handler) - this.handlers.indexOf(other.handler))[0];
  }

  #typeNames(): string[] {
    return [...this.#routes.values()].map(({ type }) => type.type);
  }

  #otherHandler(): Handler<Tx> | undefined {
    return this.handlers.find((handler) => handler.types.length === 0);
  }
}

/** As the engine decides it. For a stream's message, `name` is a filter of subjects. */
function isOfType({ eventType, subject }: Envelope, name: string): boolean {
  if (eventType === name || typeof subject !== "string") return eventType === name;
  const [wanted, words] = [name.split("."), subject.split(".")];
  const differing = wanted
    .slice(0, words.length)
    .find((own, at) => words[at] === ">" || ![words[at], "*"].includes(own));
  return differing === undefined ? wanted.length === words.length : differing === ">";
}
