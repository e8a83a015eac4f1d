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
//     leadership     wins queues in an election, and runs rounds for each: `repair`, then `pipeline` beside `upkeep`
//     api            the public types
//     answers        serves consumers that report their place or catch up, and other relays that ask who leads
//     upkeep         the heartbeat, pruning, delayed messages, and watching for changes
//     pipeline       reader and operators' requests ──pages──► publisher ──confirmations──► recorder
//     repair         creates the stream, and has what the broker has lost sent again
//     queue          the state that the tasks of one queue's leader share
//     store          the SQL
//     wire           a message as the broker gets it, and the check that the broker still has it
//
// Any error ends the round, and the next round rebuilds its state from the database. So there is only one way to
// recover. If rounds keep failing, the relay first makes new connections, and then hands the queue over.
mod answers;
mod api;
mod leadership;
mod pipeline;
mod queue;
mod repair;
mod store;
mod upkeep;
mod wire;

pub use api::{Error, FailedPublish, FailedPublishes, Relay, Wake};
pub use jetbox_core::wire::Namespace;
pub use jetbox_runtime::{Broker, BrokerError, DatabaseUrl, Health, InvalidDatabaseUrl};
