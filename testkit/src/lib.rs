//! Real servers for tests: each is private, listens on a free loopback port, and is gone when it is dropped, or when
//! the test's process dies. Its logs are kept if the test panics.
//!
//! ```no_run
//! # async fn test() {
//! let postgres = jetbox_testkit::Postgres::start().await;
//! let orders = postgres.outbox("shop").await;
//! orders.run("select outbox.create_queue('orders')").await;
//! assert_eq!(orders.rows("select name, partitions from outbox.queue").await, "orders|16");
//! # }
//! ```
//!
//! `PG_BIN` (a folder) and `NATS_SERVER` (a file) choose the servers. Otherwise they are looked for on the `PATH` and
//! where apt and Homebrew put them. Everything here panics on failure, as a test should.

mod database;
mod nats;
mod port;
mod postgres;
mod process;
mod programs;
mod proxy;
mod sandbox;
mod wait;

pub use database::Database;
pub use nats::{Nats, StoreCopy};
pub use port::free_port;
pub use postgres::Postgres;
pub use process::Process;
pub use programs::sibling_binary;
pub use proxy::Proxy;
pub use sandbox::Sandbox;
pub use wait::{DEADLINE, eventually, in_time};
