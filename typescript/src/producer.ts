/** Adding messages to the outbox, cancelling delayed ones, and asking whether to slow down. */

import type { Connection } from "./database.js";
import { JetboxError, refuseUnknown, sqlState, TransactionError } from "./errors.js";
import { type EventType, writePayload } from "./event.js";
import { findHeader, type Message } from "./message.js";
import { currentScope } from "./scope.js";
import { activeTrace, isUsable, type Trace, traceOf } from "./trace.js";

export type Id = string | number | bigint;

export interface EnqueueOptions {
  /** Replaces the generated UUIDv7. Enqueueing the same event with the same id again does nothing. */
  messageId?: Id | undefined;
  /** When it happened. By default the start of the transaction. */
  occurredAt?: Date | undefined;
  /** Holds the message back until then, unless it is cancelled first. */
  deliverAt?: Date | undefined;
  /** Like `deliverAt`, this long after the enqueue, by the database's clock. */
  deliverAfterSeconds?: number | undefined;
  headers?: Readonly<Record<string, string>> | undefined;
  /** Ties together all messages that stem from one request. By default that of `causedBy`. */
  correlationId?: string | undefined;
  /** The message or command that led to this one. By default the id of `causedBy`. */
  causationId?: string | undefined;
  /** By default the message being handled. A batch has no single one, so there, say which. */
  causedBy?: Message | undefined;
  /** A request's header. By default OpenTelemetry's active span, or else that of `causedBy`. A malformed one is ignored. */
  traceparent?: string | undefined;
  tracestate?: string | undefined;
}

const OPTIONS: (keyof EnqueueOptions)[] = [
  "messageId",
  "occurredAt",
  "deliverAt",
  "deliverAfterSeconds",
  "headers",
  "correlationId",
  "causationId",
  "causedBy",
  "traceparent",
  "tracestate",
];

const enqueueCall = (payload: string, more = "") => `outbox.enqueue($1::text, $2::text, $3::text, $4::text, ${payload},
  $6::text::integer, $7::text, $8::text::timestamptz, $9::text, $10::text, $11::text,
  coalesce($12::text::timestamptz, clock_timestamp() + make_interval(secs => $13::text::float8)), $14::text${more})`;
const ENQUEUE = enqueueCall("$5::text");
/** Bytes go as text like every other parameter, so that no driver's own treatment of them matters. */
const ENQUEUE_BYTES = enqueueCall("decode($5::text, 'base64')", ", $15::text");

/** Adds a message to the outbox in the caller's open transaction, and returns its id. It is sent only if that commits. */
export async function enqueue<Input>(
  transaction: Connection,
  queue: string,
  aggregateId: Id,
  type: EventType<Input, unknown>,
  payload: NoInfer<Input>,
  options: EnqueueOptions = {},
): Promise<string> {
  checkWrapped(transaction);
  refuseUnknown(options, OPTIONS);
  const { deliverAt, deliverAfterSeconds, causedBy = currentScope()?.cause } = options;
  if (deliverAfterSeconds !== undefined && (deliverAt !== undefined || !Number.isFinite(deliverAfterSeconds))) {
    throw new JetboxError("deliverAfterSeconds must be a finite number, and cannot go together with deliverAt");
  }
  const trace = [options, activeTrace(), traceOf(causedBy)].find(isUsable);
  const { text, contentType } = await writePayload(type, payload);
  const parameters = [
    queue,
    type.type,
    type.aggregate,
    idText("the aggregate's id", aggregateId),
    text,
    String(type.version),
    options.messageId === undefined ? null : idText("messageId", options.messageId),
    timeText("occurredAt", options.occurredAt),
    options.correlationId ?? causedBy?.correlationId ?? null,
    options.causationId ?? causedBy?.messageId ?? null,
    trace?.traceparent ?? null,
    timeText("deliverAt", deliverAt),
    deliverAfterSeconds === undefined ? null : String(deliverAfterSeconds),
    headersText(options.headers ?? {}, trace),
  ];
  if (contentType) return callInTransaction(transaction, ENQUEUE_BYTES, [...parameters, contentType]);
  return callInTransaction(transaction, ENQUEUE, parameters);
}

/** Cancels a delayed message, if the caller's transaction commits. True if it was still scheduled. */
export async function cancel(transaction: Connection, queue: string, messageId: Id): Promise<boolean> {
  checkWrapped(transaction);
  const parameters = [queue, idText("messageId", messageId)];
  return (await callInTransaction(transaction, "outbox.cancel($1::text, $2::text)", parameters)) === "true";
}

/**
 * The server decides whether a transaction is open, since a driver's answer is out of date once a commit is on its way.
 *
 * A transaction gets its id at its first write, so one that has an id has had an earlier statement. Without an id, the
 * statement takes one instead of making the call, and a second try shows whether that id has lasted.
 */
async function callInTransaction(connection: Connection, call: string, parameters: (string | null)[]): Promise<string> {
  const sql = `select case when pg_current_xact_id_if_assigned() is not null then ${call}::text
    else left(pg_current_xact_id()::text, 0) end as value`;
  const attempt = async () => (await connection.query(sql, parameters).catch(explain))[0]?.value;
  const value = (await attempt()) || (await attempt());
  if (value) return value;
  throw new TransactionError(
    "this needs an open transaction, so that it commits together with your own writes; " +
      `${connection.howToBegin}, and await this call before the commit`,
  );
}

/** A queue's request that its producers slow down. */
export interface SlowDown {
  /** Which stage is behind, and by how much. */
  reason: string;
  /** When to ask again. */
  retryAfterSeconds: number;
}

/** Whether the relay or a consumer is too far behind. It is only advice: `enqueue` never refuses a message for it. */
export async function pressure(database: Connection, queue: string): Promise<SlowDown | undefined> {
  checkWrapped(database);
  const sql = `select json_build_object('reason', reason, 'retryAfterSeconds', retry_after_seconds)::text as value
    from outbox.pressure($1::text) where slow_down`;
  const [row] = await database.query(sql, [queue]).catch(explain);
  return row && (JSON.parse(row.value) as SlowDown);
}

function checkWrapped(connection: Partial<Connection> | undefined): void {
  if (!connection?.howToBegin) {
    throw new JetboxError('wrap the connection in the adapter of its driver, such as fromPg(client) from "jetbox/pg"');
  }
}

/** Refuses what `String` would turn into "undefined" or "[object Object]", and a number that has been rounded. */
export function idText(what: string, id: unknown): string {
  if (typeof id === "string" || typeof id === "bigint" || Number.isSafeInteger(id)) return String(id);
  throw new JetboxError(`${what} must be a string, a bigint or a safe integer, but is ${String(id)}`);
}

function timeText(what: string, time: Date | undefined): string | null {
  if (time === undefined) return null;
  if (time instanceof Date && !Number.isNaN(time.getTime())) return time.toISOString();
  throw new JetboxError(`${what} must be a valid Date, but is ${String(time)}`);
}

/** A trace's state comes from outside, so it is left out wherever it would break a limit of `outbox.enqueue`. */
function headersText(headers: Readonly<Record<string, string>>, { tracestate = "" }: Trace = {}): string | null {
  const entries = Object.entries(headers);
  const withState = [...entries, ["tracestate", tracestate] as const];
  const fits =
    /^(?!.*Nats-)[ -~]{1,512}$/.test(tracestate) &&
    findHeader(headers, "tracestate") === undefined &&
    withState.length <= 32 &&
    Buffer.byteLength(withState.flat().join("")) <= 8192;
  const chosen = fits ? withState : entries;
  return chosen.length === 0 ? null : JSON.stringify(Object.fromEntries(chosen));
}

/** The outbox's own refusals name their cause, and pass as the driver reports them. A missing schema does not. */
function explain(error: unknown): never {
  if (!["3F000", "42883"].includes(sqlState(error) ?? "")) throw error;
  throw new JetboxError("the outbox schema is missing or out of date; run `jetbox migrate`", { cause: error });
}
