//! The producer's side, against a real PostgreSQL.

mod binary;
mod call_shapes;
mod contention;
mod delays;
mod equivalence;
mod headers;
mod migrations;
mod queues;
mod receipts;
mod rust_api;
mod sql_api;
mod wire;

use jetbox_testkit::{Database, Postgres};

/// A database with the queue `orders`.
async fn orders() -> (Postgres, Database) {
    let postgres = Postgres::start().await;
    let database = postgres.outbox("shop").await;
    database.run("select outbox.create_queue('orders')").await;
    (postgres, database)
}
