/** Helpers for testing producers and handlers. They need PostgreSQL, and no NATS, relay or engine. */

import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { promisify } from "node:util";

import { type Consumer, internals } from "./consumer.js";
import { type Connection, literal, type Pool } from "./database.js";
import { describe, JetboxError, sqlState } from "./errors.js";
import { type EventType, readPayload, writePayload } from "./event.js";
import { parse } from "./json.js";
import { type Envelope, Message } from "./message.js";
import { type Id, idText } from "./producer.js";
import { program } from "./programs.js";
import { type Answer, type Claim, Turn } from "./turn.js";

/** Gives a test database the outbox and the inbox, and these queues. It can be called again. */
export async function migrate(databaseUrl: string, ...queues: string[]): Promise<void> {
  // Not the whole environment, where JETBOX_INBOX_URL could name a database that is not for tests.
  const inherited = Object.entries(process.env).filter(([name]) => !/^(JETBOX|NATS|DATABASE)_/.test(name));
  const env = { ...Object.fromEntries(inherited), DATABASE_URL: databaseUrl };
  for (const command of [["migrate"], ["migrate", "--inbox"], ...queues.map((queue) => ["queue", "create", queue])]) {
    await promisify(execFile)(program("jetbox"), command, { env });
  }
}

/**
 * The messages of this type and version, oldest first: all of them, or those of one aggregate. Delayed
 * ones count, unless they are cancelled. Ask a pool for what has committed, or a transaction for its own too.
 */
export async function enqueued<Output>(
  database: Connection,
  type: EventType<unknown, Output>,
  aggregateId?: Id,
): Promise<Message<Output>[]> {
  const rows = await database.query(
    `select json_build_object('messageId', message_id, 'eventType', event_type, 'eventVersion', event_version,
         'aggregateType', aggregate_type, 'aggregateId', aggregate_id, 'occurredAt', occurred_at,
         'correlationId', correlation_id, 'causationId', causation_id, 'headers', headers::json,
         case when content_type is null then 'payload' else 'payloadBase64' end,
         case when content_type is null then payload::json else to_json(payload) end,
         'contentType', content_type)::text as value
     from outbox.message m
     where (event_type, event_version::text, aggregate_type) = ($1::text, $2::text, $3::text)
       and aggregate_id = coalesce($4::text, aggregate_id)
       and not exists (select from outbox.schedule d where d.position = m.position and d.cancelled_at is not null)
     order by enqueued_at, position`,
    [
      type.type,
      String(type.version),
      type.aggregate,
      aggregateId === undefined ? null : idText("the aggregate's id", aggregateId),
    ],
  );
  // An envelope leaves out what a message lacks.
  const envelopes = rows.map(({ value }) =>
    Object.entries(parse(value) as object).filter(([, field]) => field !== null),
  );
  return Promise.all(envelopes.map((fields) => firstAttempt(type, Object.fromEntries(fields) as Envelope)));
}

/** A first attempt at a message with a new id. Pass it to `deliver`, or straight to a handler. `subject` is for a stream. */
export async function message<Input, Output>(
  type: EventType<Input, Output>,
  aggregateId: Id,
  payload: NoInfer<Input>,
  fields: Partial<
    Pick<Envelope, "messageId" | "occurredAt" | "correlationId" | "causationId" | "headers" | "subject">
  > = {},
): Promise<Message<Output>> {
  const { text, contentType } = await writePayload(type, payload);
  const envelope = {
    messageId: randomUUID(),
    eventType: fields.subject ?? type.type,
    eventVersion: type.version,
    aggregateType: type.aggregate,
    aggregateId: idText("the aggregate's id", aggregateId),
    occurredAt: new Date().toISOString(),
    ...(contentType ? { contentType, payloadBase64: text } : { payload: parse(text) }),
    ...fields,
  };
  return firstAttempt(type, envelope);
}

async function firstAttempt<Output>(type: EventType<unknown, Output>, envelope: Envelope): Promise<Message<Output>> {
  const delivery = { token: null, attempt: 1, idempotencyKey: `test:test:${envelope.messageId}`, envelope };
  return new Message(await readPayload(type, envelope), delivery, new AbortController());
}

/** What became of a message that was handed to a consumer. */
export interface Delivered {
  /**
   * "duplicate": no handler ran, since the message had been processed. "unhandled": it would wait for a handler.
   * "failed": it would be tried again. "rejected": it would be a dead letter at once.
   */
  status: "processed" | "duplicate" | "ignored" | "unhandled" | "failed" | "rejected";
  /** What the handler threw. Its writes are rolled back. */
  error?: unknown;
}

/** Claims the message in the inbox, runs its handler once, and commits if that succeeds. A failed one can come again. */
export function deliver<Tx>(consumer: Consumer<Tx>, sent: { readonly envelope: Envelope }): Promise<Delivered> {
  return attempt(consumer, sent.envelope, false);
}

/**
 * Delivers as badly as production can: the handler runs and its commit is lost, the message comes again, and then a
 * copy. It throws unless the message was processed and the copy absorbed.
 *
 * Check the effect afterwards. What the handler does outside its transaction, it has now done twice.
 */
export async function deliverTwice<Tx>(consumer: Consumer<Tx>, sent: { readonly envelope: Envelope }): Promise<void> {
  const expect = async (what: string, losesCommit: boolean, ...allowed: Delivered["status"][]): Promise<void> => {
    const { status, error } = await attempt(consumer, sent.envelope, losesCommit);
    if (allowed.includes(status)) return;
    throw new JetboxError(`${what} ended as ${status}${error === undefined ? "" : `: ${describe(error)}`}`, {
      cause: error,
    });
  };
  await expect("the first delivery", true, "processed");
  // A handler that runs at most once is not called again.
  await expect("the second delivery", false, "processed", "duplicate");
  await expect("the copy", false, "duplicate");
}

const DEFAULT_TIMEOUT_SECONDS = 30;
const LOST_COMMIT = new Error("the commit is lost on purpose");
/** The ids for which each consumer has made an outside call. Such a consumer may have no database to keep them in. */
const called = new WeakMap<object, Set<string>>();

async function attempt<Tx>(consumer: Consumer<Tx>, envelope: Envelope, losesCommit: boolean): Promise<Delivered> {
  const { routes, pool, options } = consumer[internals]();
  const handler = routes.choose(envelope);
  if (typeof handler === "string") return { status: handler };
  const idempotencyKey = `${consumer.name}:${consumer.queue}:${envelope.messageId}`;
  const turn = new Turn(routes, handler, [{ token: null, attempt: 1, idempotencyKey, envelope }]);
  const seconds = handler.policy.timeoutSeconds ?? options.timeoutSeconds ?? DEFAULT_TIMEOUT_SECONDS;
  const timer = setTimeout(() => turn.cancel("the handler's time is up"), seconds * 1000);
  try {
    if (handler.ack === "after-commit" && pool && options.database) {
      const claim = await claimWithoutEngine(options.database, consumer, envelope);
      return outcome(await turn.transact(losesCommit ? losingCommits(pool) : pool, claim, seconds));
    }
    const ids = called.get(consumer) ?? new Set();
    called.set(consumer, ids);
    if (ids.has(envelope.messageId)) return { status: "duplicate" };
    const answer = await turn.call();
    const isAtMostOnce = handler.ack === "before-call";
    if (isAtMostOnce || (answer.result === "done" && !losesCommit)) ids.add(envelope.messageId);
    return outcome(isAtMostOnce && answer.result === "retry" ? { ...answer, result: "reject" } : answer);
  } finally {
    clearTimeout(timer);
  }
}

/** With no engine there is no token, so this registers the consumer and records the outcome as the Rust SDK does. */
async function claimWithoutEngine(
  database: Connection,
  { name, queue }: { name: string; queue: string },
  envelope: Envelope,
): Promise<Claim> {
  const register = `insert into inbox.consumer (name, queue, namespace, ordering, retention, contract, retired)
    values ($1::text, $2::text, '', 'strict', '30 days', '{}', true) on conflict do nothing`;
  await database.query(register, [name, queue]).catch((cause: unknown) => {
    if (sqlState(cause) !== "42P01") throw cause;
    throw new JetboxError("the database has no inbox; call migrate(), or run `jetbox migrate --inbox`", { cause });
  });
  const { messageId, eventType, aggregateType, aggregateId } = envelope;
  const facts = [messageId, eventType, aggregateType, aggregateId].map(literal).join(", ");
  return {
    claim: `select (inbox.claim(id, 'processed', 1, ${facts}, null, now(), now(), 0, null, null) = 'claimed')::text as value
      from inbox.consumer where (name, queue) = (${literal(name)}, ${literal(queue)})`,
    // Like any statement, it fails if the transaction is aborted.
    confirm: "select 1",
  };
}

function losingCommits<Tx>(pool: Pool<Tx>): Pool<Tx> {
  return {
    ...pool,
    transact: (steps) =>
      pool.transact({ ...steps, work: (tx, run) => steps.work(tx, run).then(() => Promise.reject(LOST_COMMIT)) }),
  };
}

function outcome({ result, error }: Answer): Delivered {
  if (result === "done" || error === LOST_COMMIT) return { status: "processed" };
  if (result === "unclaimed") return { status: "duplicate" };
  if (result === "unavailable") throw error;
  return { status: result === "reject" ? "rejected" : "failed", error };
}
