/** What a producer passes is what a handler gets. */

import assert from "node:assert/strict";
import { test } from "node:test";

import { event, InvalidEvent, producerContract, type Schema } from "jetbox";
import { message } from "jetbox/testing";
import { z } from "zod";

import { parse, stringify } from "../src/json.js";

const typed = <Input, Output>(schema: Schema<Input, Output>) => event({ type: "Paid", aggregate: "Order", schema });

test("an integer keeps every digit, and nothing else becomes a bigint", () => {
  const text =
    '{"id":9007199254740993,"all":[-9223372036854775808,9007199254740991,0.12345678901234568],"\\":9007199254740993":1e+21}';
  const value = {
    id: 9007199254740993n,
    all: [-9223372036854775808n, 9007199254740991, 0.12345678901234568],
    '":9007199254740993': 1e21,
  };
  assert.deepEqual([parse(text), stringify(value)], [value, text]);
  for (const alone of [1e20, 2n ** 70n, -(2n ** 70n)]) assert.equal(parse(stringify(alone)), alone);
  assert.doesNotThrow(() => parse(`${"[".repeat(50_000)}9007199254740993${"]".repeat(50_000)}`));
});

test("a bigint in a schema takes an integer of any size, and a number takes none that it would round", async () => {
  const Paid = typed(z.object({ ids: z.array(z.bigint()), amount: z.number() }));
  const payload = { ids: [5n, 2n ** 63n], amount: 5 };
  assert.deepEqual((await message(Paid, 1, payload)).event, payload);
  await assert.rejects(message(Paid, 1, { ids: [], amount: (2n ** 63n) as never }), /does not fit Paid v1: amount/);
});

test("what the schema strips is not sent, and its defaults are", async () => {
  const order = { amount: 5, card: "secret" };
  const sent = await message(typed(z.object({ amount: z.number(), currency: z.string().default("KRW") })), 1, order);
  assert.deepEqual(sent.envelope.payload, { amount: 5, currency: "KRW" });
});

test("a transform runs once, for the handler", async () => {
  const schema = z.object({ cents: z.number().transform((units) => units * 100), at: z.coerce.date() });
  const sent = await message(typed(schema), 1, { cents: 5, at: new Date(0) });
  assert.deepEqual(sent.envelope.payload, { cents: 5, at: "1970-01-01T00:00:00.000Z" });
  assert.deepEqual(sent.event, { cents: 500, at: new Date(0) });
});

test("the producer refuses what would not survive JSON", async () => {
  await assert.rejects(message(typed(z.object({ at: z.date() })), 1, { at: new Date() }), InvalidEvent);
  await assert.rejects(message(typed(z.unknown()), 1, { rate: NaN }), /rate is NaN/);
  await assert.rejects(message(typed(z.unknown()), 1, { tags: new Set([1]) }), /tags is a Set/);
});

test("any Standard Schema will do, and one with no JSON Schema has none in a contract", async () => {
  const validate = (value: unknown) =>
    Promise.resolve(value === "yes" ? { value } : { issues: [{ message: "say yes", path: [{ key: "answer" }] }] });
  const Asked = typed<string, string>({ "~standard": { vendor: "own", validate } });
  assert.equal((await message(Asked, 1, "yes")).event, "yes");
  await assert.rejects(message(Asked, 1, "no"), /answer: say yes/);
  const { events } = producerContract("orders", Asked, typed(z.map(z.string(), z.string())), typed(z.bigint()));
  assert.deepEqual(
    events.map(({ schema }) => schema && "type" in schema && schema.type),
    [null, null, "integer"],
  );
});

test("a bad event type is refused where it is declared", () => {
  const good = { type: "Paid", aggregate: "Order", schema: z.object({}) };
  assert.throws(() => event({ ...good, type: "Order Paid" }), /"Order Paid"/);
  assert.throws(() => event({ ...good, version: 0 }), /version of Paid/);
  assert.throws(() => event({ ...good, aggregate: "" }), /needs an aggregate/);
  assert.throws(() => event({ ...good, schema: { amount: z.number() } as never }), /Standard Schema/);
});
