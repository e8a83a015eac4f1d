//! Tests for producers and consumers, on real servers.
//!
//! | To | Use |
//! |---|---|
//! | Check what a transaction enqueued | [`assert_enqueued`], [`assert_not_enqueued`], [`enqueued()`], [`enqueued_binary`] |
//! | Run one handler on one message, with no broker | [`message`], [`binary_message`], [`deliver()`] |
//! | Prove a handler idempotent | [`deliver_twice`] |
//! | Run the whole path, and wait until it is quiet | [`Pipeline`] |
//! | Start, crash or cut off a server | [`Postgres`], [`Nats`], [`Proxy`] |
//! | Ask, and wait for an answer | [`Database`], [`eventually`], [`in_time`] |
//!
//! ```no_run
//! # use jetbox_consumer::{Consumer, Event};
//! use jetbox_testkit::{Postgres, deliver_twice, message};
//! # struct OrderPaid;
//! # impl Event for OrderPaid { const TYPE: &str = "OrderPaid"; const AGGREGATE: &str = "Order"; }
//!
//! # async fn test(consumer: Consumer) {
//! let postgres = Postgres::start().await;
//! let points = postgres.inbox("points").await;
//! points.run("create table point_ledger (order_id text, points bigint)").await;
//!
//! let paid = message::<OrderPaid>("ord-1", serde_json::json!({ "amount": 129_000 }));
//! deliver_twice(&consumer, points.pool(), &paid).await;
//! assert_eq!(points.rows("select * from point_ledger").await, "ord-1|1290");
//! # }
//! ```
//!
//! Each server is private, listens on a free loopback port, and is gone when it is dropped, or when the test's process
//! dies. Its logs are kept if the test panics. `PG_BIN` (a folder) and `NATS_SERVER` (a file) choose the servers.
//! Otherwise they are looked for on the `PATH` and where apt and Homebrew put them. Everything here panics on failure,
//! as a test should.

mod database;
mod deliver;
mod enqueued;
mod foreign;
mod nats;
mod pipeline;
mod postgres;
mod process;
mod programs;
mod proxy;
mod sandbox;
mod wait;

pub use database::Database;
pub use deliver::{binary_message, deliver, deliver_twice, message};
pub use enqueued::{assert_enqueued, assert_not_enqueued, enqueued, enqueued_binary};
#[doc(inline)]
pub use jetbox_consumer::rehearsal::Delivered;
pub use nats::Nats;
pub use pipeline::Pipeline;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use wait::{eventually, in_time};
// For Jetbox's own tests. Like all that is hidden from the documentation, any release may change them.
#[doc(hidden)]
pub use {
    foreign::ForeignStream, jetbox_servers::free_port, nats::StoreCopy, process::Process, programs::sibling_binary,
    sandbox::Sandbox, wait::DEADLINE,
};
