/** examples/webhooks as a process, with receivers that the test starts. */

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingHttpHeaders, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { test, type TestContext } from "node:test";
import { fileURLToPath } from "node:url";

import { Webhook } from "standardwebhooks";

import { eventually, rows } from "./world.js";

const EXAMPLE = fileURLToPath(new URL("../examples/webhooks.js", import.meta.url));
const PAYLOAD = '{"type":"order.paid","note":"한","id":9007199254740993}';

await rows("create table customers (id text primary key, url text not null, secret text not null)");
await rows("select outbox.create_queue('webhooks', partitions => 1)");

/** A receiver for every customer, whose name is the path. */
async function receive(context: TestContext, answer: (customer: string, response: ServerResponse) => unknown) {
  const seen = { connections: 0, requests: [] as { customer: string; headers: IncomingHttpHeaders; body: Buffer }[] };
  const server = createServer((request, response) => {
    const customer = request.url?.slice(1) ?? "";
    void buffer(request).then((body) => {
      seen.requests.push({ customer, headers: request.headers, body });
      answer(customer, response);
    });
  });
  await once(server.on("connection", () => seen.connections++).listen(0, "localhost"), "listening");
  context.after(() => server.close().closeAllConnections());
  const { address, family, port } = server.address() as AddressInfo;
  return {
    seen,
    address,
    literal: `${family === "IPv6" ? `[${address}]` : address}:${port}`,
    named: `localhost:${port}`,
  };
}

/** Adds a customer with some messages, each about an aggregate of its own, and returns the customer's secret. */
async function addCustomer(id: string, origin: string, messages = 1): Promise<string> {
  const secret = `whsec_${randomBytes(32).toString("base64")}`;
  await rows("insert into customers values ($1, $2, $3)", id, `${origin}/${id}`, secret);
  const enqueue = `select outbox.enqueue('webhooks', 'OrderPaid', 'Order', $1::text || '/' || n, $2::text,
    message_id => $1::text || '-' || n, headers => json_build_object('customer', $1::text))
    from generate_series(1, $3::integer) n`;
  await rows(enqueue, id, PAYLOAD, messages);
  return secret;
}

/** Runs the example until `check` has ended. */
async function whileRunning(allowed: string | undefined, check: () => Promise<void>): Promise<void> {
  const env = { ...process.env, ALLOWED_ADDRESSES: allowed, RUST_LOG: "error" };
  const example = spawn(process.execPath, [EXAMPLE], { env, stdio: ["ignore", "inherit", "pipe"] });
  const [ended, log] = [once(example, "exit"), buffer(example.stderr)];
  try {
    await Promise.race([check(), ended.then(async () => assert.fail(`it has ended: ${String(await log)}`))]);
  } finally {
    example.kill();
  }
  assert.deepEqual(await ended, [0, null]);
}

const report = (columns: string, ...customers: string[]) =>
  rows(
    `select ${columns} from inbox.message_status
     where queue = 'webhooks' and split_part(aggregate_id, '/', 1) = any($1) order by message_id`,
    customers,
  );

test("by default, the webhook example refuses a private address, be it given as such or by a name", async (context) => {
  const { seen, literal, named } = await receive(context, (_, response) => response.end());
  const origins = { literal: `http://${literal}`, named: `http://${named}`, secure: `HTTPS://${named}` };
  for (const [id, origin] of Object.entries(origins)) await addCustomer(id, origin);
  const refusals = () => report("last_error like '%It is private IP address%'", ...Object.keys(origins));
  await whileRunning(undefined, () => eventually([[true], [true], [true]], refusals));
  assert.equal(seen.connections, 0);
  // The next test allows the address, and their receiver will be gone.
  await rows("delete from customers");
});

test("the webhook example signs, and a slow, dead, busy or moved customer holds back only itself", async (context) => {
  const hanging: ServerResponse[] = [];
  let isSlow = true;
  const { seen, address, literal } = await receive(context, (customer, response) => {
    if (customer === "slow" && isSlow) hanging.push(response);
    else if (customer === "dead") response.destroy();
    else if (customer === "busy") response.writeHead(429, { "retry-after": "3600" }).end();
    else if (customer === "closed") {
      response.writeHead(503, { "retry-after": new Date(Date.now() + 3600_000).toUTCString() }).end();
    } else if (customer === "moved") response.writeHead(307, { location: "/elsewhere" }).end();
    else response.writeHead(204).end();
  });
  const origin = `http://${literal}`;
  // More than there are workers.
  for (const id of ["slow", "dead"]) await addCustomer(id, origin, 100);
  for (const id of ["busy", "closed", "moved"]) await addCustomer(id, origin);
  const secrets = { acme: await addCustomer("acme", origin, 2), zeta: await addCustomer("zeta", origin, 2) };

  await whileRunning(address, async () => {
    await eventually(Array(4).fill(["processed"]), () => report("status", "acme", "zeta"));
    // No request of the slow customer has had to time out for that.
    assert(hanging.length > 0 && hanging.every((response) => !response.closed));
    const waits = () => report("last_error, due_at > now() + interval '50 minutes'", "busy", "closed", "moved");
    await eventually(
      [
        ["HTTP 429", true],
        ["HTTP 503", true],
        ["HTTP 307", false],
      ],
      waits,
    );
    isSlow = false;
    for (const response of hanging) response.end();
  });

  const requestsOf = (id: string) => seen.requests.filter(({ customer }) => customer === id);
  assert.deepEqual(
    ["busy", "closed", "elsewhere"].map((id) => requestsOf(id).length),
    [1, 1, 0],
  );
  assert(requestsOf("dead").length > 0);
  for (const [id, secret] of Object.entries(secrets)) {
    assert.deepEqual(
      requestsOf(id)
        .map(({ headers }) => headers["webhook-id"])
        .sort(),
      [`${id}-1`, `${id}-2`],
    );
    for (const { headers, body } of requestsOf(id)) {
      const verify = (key: string) => new Webhook(key).verify(body, headers as Record<string, string>);
      verify(secret);
      assert.throws(() => verify(id === "acme" ? secrets.zeta : secrets.acme), /signature/);
      assert.deepEqual([headers["content-type"], String(body)], ["application/json", PAYLOAD]);
    }
  }
});
