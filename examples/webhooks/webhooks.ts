/**
 * Sends each message of the queue `webhooks` to one customer, signed as Standard Webhooks specifies.
 *
 *   create table customers (id text primary key, url text not null, secret text not null);  -- whsec_ and base64
 *   select outbox.enqueue('webhooks', 'OrderPaid', 'Order', 'acme/ord-1', '{"type": "order.paid"}',
 *     headers => '{"customer": "acme"}');
 *
 * The payload is the body. Put the customer into the aggregate's id, since an aggregate's messages wait for one another.
 *
 *   npm install ./jetbox-VERSION.tgz pg request-filtering-agent@3 standardwebhooks tsx && npm pkg set type=module
 *   UV_THREADPOOL_SIZE=128 node --import tsx webhooks.ts
 *
 * Node looks names up on half of those threads. With its default of 4, two slow lookups would hold back everyone.
 */

import { once } from "node:events";
import http from "node:http";
import https from "node:https";

import { Consumer, Reject, RetryAfter } from "jetbox";
import pg from "pg";
import { useAgent } from "request-filtering-agent";
import { Webhook } from "standardwebhooks";

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on("error", (error) => console.error(error.message));
// The agent refuses any address that is not public, as it connects. These are exceptions, such as a local receiver.
const allowIPAddressList = process.env.ALLOWED_ADDRESSES?.split(",") ?? [];
const options = { tenantHeader: "customer", concurrency: 64, attempts: 25, maxBackoffSeconds: 6 * 3600 };

const webhooks = new Consumer("webhooks", "webhooks", options).onCall("*", async (message) => {
  const find = "select url, secret from customers where id = $1";
  const [customer] = (await pool.query<{ url: string; secret: string }>(find, [message.header("customer")])).rows;
  if (!customer) throw new Reject("there is no such customer");

  const [url, body, now] = [new URL(customer.url), message.payloadBytes, new Date()];
  const headers = {
    "content-type": message.contentType,
    "webhook-id": message.messageId,
    "webhook-timestamp": Math.floor(now.getTime() / 1000),
    "webhook-signature": new Webhook(customer.secret).sign(message.messageId, now, body),
  };
  // Not `fetch`, which would ignore the agent. `request` follows no redirect.
  const { request } = url.protocol === "https:" ? https : http;
  // eslint-disable-next-line @typescript-eslint/no-deprecated -- Its successor needs the built-in check turned off.
  const agent = useAgent(url.href, { allowIPAddressList });
  const sent = request(url, { method: "POST", headers, agent, signal: message.signal }).end(body);
  const [response] = (await once(sent, "response")) as [http.IncomingMessage];
  const { statusCode = 0, headers: answer } = response.destroy();
  if (statusCode >= 200 && statusCode < 300) return;

  const asked = answer["retry-after"] ?? "";
  const seconds = /^\d+$/.test(asked) ? Number(asked) : (Date.parse(asked) - Date.now()) / 1000;
  throw seconds > 0 ? new RetryAfter(Math.min(seconds, 86_400), `HTTP ${statusCode}`) : new Error(`HTTP ${statusCode}`);
});
await webhooks.run();
await pool.end();
