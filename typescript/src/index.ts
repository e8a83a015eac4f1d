/**
 * Jetbox for TypeScript: enqueue events in your own transaction, and handle them once and in order.
 *
 * Producing: event.ts checks a payload, and producer.ts adds it to the outbox.
 * Consuming: consumer.ts collects handlers in routes.ts. supervisor.ts keeps the child process of engine.ts running,
 * which does all scheduling. turn.ts runs what that hands out, in a transaction that guard.ts watches.
 * Drivers: database.ts says what is needed of one, and adapters/ has a subpath export for each.
 */

export { Consumer, type ConsumerOptions, type EventOf, type Takes } from "./consumer.js";
export { type Contract, producerContract } from "./contract.js";
export type { Connection, Database } from "./database.js";
export { InvalidEvent, JetboxError, Reject, RetryAfter, TransactionError } from "./errors.js";
export { type Encoding, event, type EventType, type Schema } from "./event.js";
export type { Envelope, Message } from "./message.js";
export { cancel, enqueue, type EnqueueOptions, pressure, type SlowDown } from "./producer.js";
export type { Policy } from "./routes.js";
export { outsideTransaction } from "./scope.js";
export type { Stream } from "./settings.js";
