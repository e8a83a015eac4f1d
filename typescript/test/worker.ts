/** The worker of the libraries' shared suite and of the fault campaign. conformance/README.md says what it does. */

import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";

import {
  cancel,
  Consumer,
  enqueue,
  event,
  type Message,
  producerContract,
  Reject,
  RetryAfter,
  TransactionError,
} from "jetbox";
import protobuf from "protobufjs";
import { z } from "zod";

import { STACKS } from "./stacks.js";

const POOL_SIZE = 4;
const text = { type: "string" } as const;
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    queue: { ...text, default: "counts" },
    group: { ...text, default: "1" },
    aggregate: text,
    timeout: text,
    lease: text,
    objective: text,
    marks: text,
    stream: text,
    "tenant-header": text,
    "http-addr": text,
    "fail-one-in": text,
  },
});
const [adapter = "", command] = positionals;
const open = STACKS[adapter];
if (!open) throw new Error(`the adapter must be one of ${Object.keys(STACKS).join(", ")}`);
const stack = await open(process.env.DATABASE_URL ?? "", POOL_SIZE);

const schema = z.object({
  aggregate: z.int(),
  number: z.int(),
  nonce: z.bigint(),
  then: z.string().nullish(),
  times: z.int().nullish(),
  seconds: z.number().nullish(),
  failing_until: z.string().nullish(),
});
type Payload = z.infer<typeof schema>;
const counted = (type: string, version = 1) => event({ type, version, aggregate: "Counter", schema });
const [SingleV1, Single, Bulk, Call, Echo] = [
  counted("Single"),
  counted("Single", 2),
  counted("Bulk"),
  counted("Call"),
  counted("Echo"),
] as const;

const Any = protobuf
  .parse('syntax = "proto3"; message Any { string url = 1; bytes value = 2; }')
  .root.lookupType("Any");
const Packed = event({
  type: flags.stream ? "*.*.packed" : "Packed",
  aggregate: "Counter",
  contentType: "application/protobuf",
  encode: (packed: object) => Any.encode(packed).finish(),
  decode: (bytes) => Any.toObject(Any.decode(bytes), { defaults: true }) as { url: string; value: Uint8Array },
});
const Unpacked = event({ type: "Unpacked", aggregate: "Counter", contentType: "application/vnd.unpacked" });

/** Notes the call, and says how to misbehave in it. */
function mischief({ event, eventType, idempotencyKey }: Message<Payload>): string | null | undefined {
  if (!flags.marks || (!event.then && eventType !== Call.type)) return event.then;
  const mark = join(flags.marks, String(event.nonce));
  appendFileSync(mark, `${idempotencyKey}\n`);
  const calls = readFileSync(mark, "utf8").split("\n").length - 1;
  return calls <= (event.times ?? Infinity) ? event.then : undefined;
}

async function apply(tx: unknown, message: Message<Payload>): Promise<void> {
  const { aggregate, number, nonce, seconds, failing_until } = message.event;
  const effect = { aggregate, number, nonce };
  const ignore = () => undefined;
  const then = mischief(message);
  while (then === "hold" && !existsSync(join(flags.marks ?? "", `${String(nonce)}.go`))) await sleep(50);
  await stack.insert(tx, effect);
  switch (then) {
    case "fail":
      throw new Error("asked to");
    case "reject":
      throw new Reject("asked to");
    case "postpone":
      throw new RetryAfter(seconds ?? 3600, "asked to");
    case "abort":
      return process.exit(134);
    case "linger":
      await sleep((seconds ?? 3) * 1000);
      break;
    case "stall":
      await stack.run(tx, `select pg_sleep(${seconds ?? 0})`);
      break;
    case "swallow":
      await stack.run(tx, "select 1/0").catch(ignore);
      break;
    case "commit":
    case "rollback":
      await stack.run(tx, then).catch(ignore);
      await stack.insert(tx, effect).catch(ignore);
      await stack.run(tx, "commit").catch(ignore);
      break;
    case "echo":
      await enqueue(stack.wrap(tx), flags.queue, message.aggregateId, Echo, effect);
  }
  if (failing_until && Date.parse(failing_until) > Date.now()) throw new Error("not yet");
  if (Math.random() * Number(flags["fail-one-in"] ?? NaN) < 1) throw new Error("bad luck");
}

async function consume(): Promise<void> {
  const seconds = (flag: string | undefined) => (flag === undefined ? undefined : parseFloat(flag));
  const { stream, queue } = flags;
  await new Consumer("counter", stream ? { stream, subject: `${stream}.eu.*`, keyHeader: "Key" } : queue, {
    database: stack.database,
    attempts: 50,
    backoffSeconds: 0.02,
    maxBackoffSeconds: 1,
    groupCommit: Number(flags.group),
    timeoutSeconds: seconds(flags.timeout),
    leaseSeconds: seconds(flags.lease),
    httpAddr: flags["http-addr"],
    latencyObjectiveSeconds: seconds(flags.objective),
    tenantHeader: flags["tenant-header"],
    ignore: [Echo.type, Unpacked.type],
  })
    .on(Single, apply)
    .upgrade(SingleV1, Single, (old) => old)
    .onBatch(Bulk, async (tx, messages) => {
      for (const message of messages) await apply(tx, message);
    })
    .on(Packed, (tx, { aggregateId, event: { url, value } }) =>
      enqueue(stack.wrap(tx), queue, aggregateId, Unpacked, Buffer.concat([Buffer.from(url), value])),
    )
    .onCall(Call, (message) => {
      if (mischief(message) === "fail") throw new Error("asked to");
    })
    .run();
}

async function produce(): Promise<void> {
  const aggregate = Number(flags.aggregate);
  const send = (handle: unknown, number: number, options = {}) =>
    enqueue(
      stack.wrap(handle),
      flags.queue,
      aggregate,
      SingleV1,
      { aggregate, number, nonce: BigInt(number) },
      options,
    );
  await stack.transaction(async (tx) => {
    await send(tx, 1, { messageId: "first", correlationId: "request", headers: { tenant: "acme" } });
    await send(tx, 2, { messageId: "later", deliverAfterSeconds: 3600 });
    await send(tx, 3, { messageId: "cancelled", deliverAfterSeconds: 3600 });
    await cancel(stack.wrap(tx), flags.queue, "cancelled");
  });
  const undo = new Error("rolled back on purpose");
  await stack
    .transaction((tx) => send(tx, 4).then(() => Promise.reject(undo)))
    .catch((error: unknown) => {
      if (error !== undo) throw error;
    });
  await send(stack.root, 5).catch((error: unknown) => {
    if (!(error instanceof TransactionError)) throw error;
    console.log("refused");
  });
  console.log(JSON.stringify(producerContract(flags.queue, SingleV1)));
}

await (command === "produce" ? produce() : consume());
await stack.end();
