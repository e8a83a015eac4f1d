/** A message, as it is on the wire and as a handler gets it. */

import { bytesOf, type Content, typeOf } from "./content.js";

/** A message as it is on the stream. */
export interface Envelope extends Content {
  readonly messageId: string;
  readonly eventType: string;
  readonly eventVersion: number;
  readonly aggregateType: string;
  readonly aggregateId: string;
  readonly occurredAt: string;
  readonly enqueuedAt?: string;
  readonly correlationId?: string;
  readonly causationId?: string;
  readonly headers?: Readonly<Record<string, string>>;
  /** Only a message of a stream that Jetbox does not feed has one. */
  readonly subject?: string;
}

/** One attempt at one message, as the engine sends it. */
export interface Delivery {
  readonly token: string | null;
  readonly attempt: number;
  readonly idempotencyKey: string;
  readonly traceparent?: string | null;
  readonly envelope: Envelope;
}

/** What a handler gets: the event, the facts around it, and which try this is. */
export class Message<Event = unknown> {
  /** The payload, as the schema of the handler's event type has read it. */
  readonly event: Event;
  /** What was sent. After an upgrade, it still has the old version and payload. */
  readonly envelope: Envelope;
  readonly messageId: string;
  readonly aggregateId: string;
  /** 1 for the first try. */
  readonly attempt: number;
  /** The same in every attempt and copy, and different for each consumer. Pass it to outside APIs. */
  readonly idempotencyKey: string;
  /** The producer's W3C trace context. */
  readonly traceparent: string | undefined;
  readonly #cancellation: { readonly signal: AbortSignal };

  constructor(event: Event, delivery: Delivery, cancellation: { readonly signal: AbortSignal }) {
    this.event = event;
    this.envelope = delivery.envelope;
    this.messageId = delivery.envelope.messageId;
    this.aggregateId = delivery.envelope.aggregateId;
    this.attempt = delivery.attempt;
    this.idempotencyKey = delivery.idempotencyKey;
    this.traceparent = delivery.traceparent ?? undefined;
    this.#cancellation = cancellation;
  }

  get eventType(): string {
    return this.envelope.eventType;
  }

  get eventVersion(): number {
    return this.envelope.eventVersion;
  }

  get aggregateType(): string {
    return this.envelope.aggregateType;
  }

  /** Only a message of a stream that Jetbox does not feed has one. */
  get subject(): string | undefined {
    return typeof this.envelope.subject === "string" ? this.envelope.subject : undefined;
  }

  /** A binary payload, byte for byte. One that was enqueued as JSON is written anew. */
  get payloadBytes(): Uint8Array {
    return bytesOf(this.envelope);
  }

  /** That of `payloadBytes`. */
  get contentType(): string {
    return typeOf(this.envelope);
  }

  get occurredAt(): Date {
    return new Date(this.envelope.occurredAt);
  }

  /** Shared by all messages that stem from one request. */
  get correlationId(): string | undefined {
    return this.envelope.correlationId || undefined;
  }

  /** The message or command that led to this one. */
  get causationId(): string | undefined {
    return this.envelope.causationId || undefined;
  }

  get headers(): Record<string, string> {
    // Another publisher may use the field for something else.
    return Object.fromEntries(
      Object.entries(this.envelope.headers ?? {}).filter(([, value]) => typeof value === "string"),
    );
  }

  /** Aborts when the handler's time is up. JavaScript cannot stop a function, so pass this to `fetch` and the like. */
  get signal(): AbortSignal {
    return this.#cancellation.signal;
  }

  /** The value of a header, whose name may be in any letter case. */
  header(name: string): string | undefined {
    return findHeader(this.headers, name);
  }
}

export function findHeader(headers: Readonly<Record<string, string>>, name: string): string | undefined {
  return Object.entries(headers).find(([other]) => other.toLowerCase() === name.toLowerCase())?.[1];
}
