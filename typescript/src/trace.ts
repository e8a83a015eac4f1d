/**
 * W3C trace context, from a request through the outbox to a handler.
 *
 * OpenTelemetry's API registers itself under a global symbol, so that all of its copies in a process work together.
 * Reading that symbol spares this package a dependency.
 */

import type { Message } from "./message.js";

export interface Trace {
  traceparent?: string | undefined;
  tracestate?: string | undefined;
}

const fields = {
  keys: (trace: Trace) => Object.keys(trace),
  get: (trace: Trace, name: keyof Trace) => trace[name],
  set: (trace: Trace, name: keyof Trace, value: string) => (trace[name] = value),
};

interface OpenTelemetry {
  context?: { active(): unknown; with<T>(context: unknown, run: () => T): T };
  propagation?: {
    inject(context: unknown, trace: Trace, setter: typeof fields): void;
    extract(context: unknown, trace: Trace, getter: typeof fields): unknown;
  };
}

const API = Symbol.for("opentelemetry.js.api.1");

function openTelemetry(): OpenTelemetry {
  return (globalThis as { [API]?: OpenTelemetry })[API] ?? {};
}

/** The context of the active span, if the application uses OpenTelemetry. */
export function activeTrace(): Trace {
  const { context, propagation } = openTelemetry();
  const trace = {};
  if (context) propagation?.inject(context.active(), trace, fields);
  return trace;
}

export function traceOf(message: Message | undefined): Trace {
  return { traceparent: message?.traceparent, tracestate: message?.header("tracestate") };
}

/** Runs a handler so that its spans are children of the producer's. */
export function continueTrace<T>(message: Message | undefined, run: () => T): T {
  const { context, propagation } = openTelemetry();
  if (!context || !propagation || !message?.traceparent) return run();
  return context.with(propagation.extract(context.active(), traceOf(message), fields), run);
}

/** The W3C asks that a malformed context be ignored, and also one with the version `ff` or an id of zeros. */
export function isUsable({ traceparent = "" }: Trace): boolean {
  return /^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/.test(traceparent);
}
