// A shop that enqueues OrderPaid, and grants points when jetbox-push brings it. Run it with `npm start`.

import express, { type Request } from "express";
import pg from "pg";

interface Payment {
  customerId: string;
  amount: number;
}

interface Envelope {
  messageId: string;
  eventVersion: number;
  aggregateId: string;
  payload: Payment;
}

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
pool.on("error", console.error);

async function inTransaction(work: (db: pg.PoolClient) => Promise<void>): Promise<void> {
  const db = await pool.connect();
  // The sidecar ends a session that outlasts its timeout. With no listener, that would end this process.
  db.on("error", console.error);
  try {
    await db.query("begin");
    await work(db);
    await db.query("commit");
  } catch (error) {
    db.release(true); // Closing the connection rolls back.
    throw error;
  }
  db.off("error", console.error).release();
}

const app = express().use(express.json({ limit: "1mb" }));

app.post("/orders/:order/pay", async (request: Request<{ order: string }, never, Payment>, response) => {
  const [order, { customerId, amount }] = [request.params.order, request.body];
  await inTransaction(async (db) => {
    await db.query("insert into payments values ($1, $2, $3)", [order, customerId, amount]);
    // As text: node-postgres would send an array in PostgreSQL's own form, and a string without its quotes.
    const payload = JSON.stringify({ customerId, amount });
    await db.query("select outbox.enqueue('orders', 'OrderPaid', 'Order', $1, $2)", [order, payload]);
  });
  response.sendStatus(204);
});

app.post("/events", async (request: Request<never, string, Envelope>, response) => {
  const { messageId, eventVersion, aggregateId, payload: paid } = request.body;
  if (eventVersion !== 1) {
    response.status(501).send("that version is not known yet"); // It waits
    return;
  }
  if (!(paid.amount > 0)) {
    response.status(422).send("the amount must be positive"); // A dead letter
    return;
  }
  await inTransaction(async (db) => {
    const claim = "select inbox.claim_delivery($1, $2) as claimed";
    const { rows } = await db.query<{ claimed: boolean }>(claim, [request.get("Jetbox-Delivery"), messageId]);
    if (!rows[0]?.claimed) return;
    // What is written here commits once, however often the message comes.
    const points = Math.floor(paid.amount / 100);
    await db.query("insert into points values ($1, $2, $3)", [aggregateId, paid.customerId, points]);
  });
  response.sendStatus(204);
});

app.listen(Number(process.env.PORT ?? 8000), "127.0.0.1");
