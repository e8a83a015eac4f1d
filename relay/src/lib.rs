//! Publishes the outbox to NATS JetStream, and records a receipt for each message.
//!
//! Most services run the `jetbox-relay` binary as a sidecar. To run it inside a process instead:
//!
//! ```no_run
//! use jetbox_relay::{Broker, Relay};
//!
//! # async fn run(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//! let shutdown = async { tokio::signal::ctrl_c().await.unwrap() };
//! Relay::new(pool, Broker::new("nats://localhost:4222")?).run(shutdown).await?;
//! # Ok(()) }
//! ```
//!
//! [`FailedPublishes`] lists, retries and discards the messages that the broker can never take.

// Each module uses only those listed below it.
//
//     leadership    wins queues in an election, and runs rounds for each: `repair`, and then `pipeline` beside `upkeep`
//     answers       serves consumers that report their place or catch up, and other relays that ask who leads
//     upkeep        the heartbeat, pruning, delayed messages, and watching for changes, in one queue or in all
//     pipeline      reader, and what operators ask for ──pages──► publisher ──confirmations──► recorder
//     repair        makes the stream, and has what the broker has lost sent again
//     interruption  why a round ends
//     store         the SQL
//     wire          a message as the broker gets it
//     lead          whether this database feeds the stream, and what is known of the sends so far
//     rest          whether a queue is idle, so that the loops above pause
//     api           the public types
//
// Any `interruption` ends the round. The next one rebuilds everything from the database, so there is one way to
// recover. If rounds keep failing, the relay gets new connections, and then gives up the lead.
mod answers;
mod api;
mod interruption;
mod lead;
mod leadership;
mod pipeline;
mod repair;
mod rest;
mod store;
mod upkeep;
mod wire;

pub use api::{Error, FailedPublish, FailedPublishes, Relay, Wake, check_connection};
pub use jetbox_core::wire::Namespace;
pub use jetbox_runtime::{Broker, BrokerError, DatabaseUrl, Health, InvalidDatabaseUrl};
