/** Private servers for the tests, from the `jetbox` beside the engine that JETBOX_PUSH names. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import assert from "node:assert/strict";

import { type Connection, event } from "jetbox";
import { enqueued } from "jetbox/testing";
import pg from "pg";
import { z } from "zod";

assert(process.env.JETBOX_PUSH, "set JETBOX_PUSH to a jetbox-push that has jetbox beside it");
export const jetbox = join(dirname(process.env.JETBOX_PUSH), "jetbox");

delete process.env.DATABASE_URL;
delete process.env.NATS_URL;
const dev = spawn(jetbox, ["dev", "--json"], { stdio: ["ignore", "pipe", "inherit"] });
process.on("exit", () => dev.kill("SIGINT"));
let report = "";
for await (const line of createInterface(dev.stdout)) {
  report += line;
  if (line.endsWith("}")) break;
}
export const { databaseUrl, natsUrl } = JSON.parse(report) as { databaseUrl: string; natsUrl: string };
Object.assign(process.env, { DATABASE_URL: databaseUrl, NATS_URL: natsUrl });

export const pool = new pg.Pool({ connectionString: databaseUrl });
await pool.query("create table effect (id bigserial primary key, aggregate integer, number integer, nonce bigint)");

export async function stopServers(): Promise<void> {
  await pool.end();
  dev.kill("SIGINT");
  await once(dev, "exit");
}

export const Counted = event({ type: "Counted", aggregate: "Counter", schema: z.object({ number: z.number() }) });

let lastId = 0;

/** A number that no other test uses. */
export function newId(): number {
  return ++lastId;
}

export async function newQueue(): Promise<string> {
  const name = `queue-${newId()}`;
  await pool.query("select outbox.create_queue($1, partitions => 1)", [name]);
  return name;
}

/** A database with no schema, and its URL. */
export async function newDatabase(): Promise<string> {
  const name = `empty_${newId()}`;
  await pool.query(`create database ${name}`);
  return Object.assign(new URL(databaseUrl), { pathname: name }).href;
}

export async function rows(sql: string, ...values: unknown[]): Promise<unknown[][]> {
  return (await pool.query({ text: sql, values, rowMode: "array" })).rows;
}

export async function effects(aggregate: number): Promise<unknown[]> {
  return (await rows("select number from effect where aggregate = $1 order by id", aggregate)).flat();
}

export async function enqueuedNumbers(database: Connection, aggregate?: number): Promise<number[]> {
  return (await enqueued(database, Counted, aggregate)).map((one) => one.event.number);
}

export async function eventually(expected: unknown, read: () => unknown): Promise<void> {
  const deadline = Date.now() + 90_000;
  while (Date.now() < deadline && !isDeepStrictEqual(await read(), expected)) await sleep(50);
  assert.deepEqual(await read(), expected);
}

/** A promise, and the function that fulfils it. */
export function gate(): { opened: Promise<void>; open: () => void } {
  let open!: () => void;
  return { opened: new Promise((resolve) => (open = resolve)), open };
}
