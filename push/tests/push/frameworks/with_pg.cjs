// An Express application with node-postgres that makes the mistake which its path names.

const { setTimeout } = require("node:timers/promises");
const express = require("express");
const pg = require("pg");

const pool = new pg.Pool({ connectionString: process.env.DATABASE_URL, max: 20 });
let sharedToken = "";

/**
 * @param {pg.PoolClient} db
 * @param {string} mistake
 * @param {string} token
 * @param {{ messageId: string, payload: number }} event
 * @returns {Promise<number>} The answer's status.
 */
async function handle(db, mistake, token, { messageId, payload }) {
  /** @type {(on: pg.Pool | pg.PoolClient) => Promise<boolean>} */
  const claim = async (on) => (await on.query("select inbox.claim_delivery($1, $2) as yes", [token, messageId])).rows[0].yes;
  /** @type {(number: unknown) => Promise<unknown>} */
  const write = (number) => db.query("insert into effect (aggregate, number) values ($1, $2)", [mistake, number]);

  switch (mistake) {
    case "autocommit":
      if (await claim(pool)) await write("not a number");
      break;
    case "error-commits":
      await claim(db);
      return 503;
    case "halfway":
      await claim(db);
      await db.query("commit");
      await write("not a number");
      break;
    case "forgotten":
      await write(payload);
      break;
    case "rolled-back":
      await claim(db);
      await db.query("rollback");
      await write(payload);
      break;
    default:
      if (await claim(db)) await write(payload);
  }
  return 200;
}

const app = express().use(express.json());
app.post("/:mistake", async (request, response) => {
  let token = request.get("Jetbox-Delivery") ?? "";
  if (request.params.mistake === "swapped") {
    sharedToken = token;
    await setTimeout(300);
    token = sharedToken;
  }
  const db = await pool.connect();
  try {
    await db.query("begin");
    const status = await handle(db, request.params.mistake, token, request.body);
    await db.query("commit");
    response.sendStatus(status);
  } catch (error) {
    await db.query("rollback");
    response.status(500).send(String(error));
  } finally {
    db.release();
  }
});
app.listen(Number(process.env.PORT), "127.0.0.1");
