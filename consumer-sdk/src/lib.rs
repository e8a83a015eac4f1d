//! Handles each message once, in its aggregate's order, and acknowledges it only after the outcome has committed.
//!
//! ```no_run
//! use jetbox_consumer::{Broker, Consumer, Event, Failure, INBOX, Message, Start, Transaction};
//!
//! #[derive(serde::Deserialize)]
//! struct OrderPaid {
//!     amount: i64,
//! }
//!
//! impl Event for OrderPaid {
//!     const TYPE: &str = "OrderPaid";
//!     const AGGREGATE: &str = "Order";
//! }
//!
//! async fn grant(mut tx: Transaction, paid: Message<OrderPaid>) -> Result<(), Failure> {
//!     sqlx::query("insert into point_ledger (order_id, points) values ($1, $2)")
//!         .bind(&paid.envelope.aggregate_id)
//!         .bind(paid.event.amount / 100)
//!         .execute(&mut *tx)
//!         .await?;
//!     Ok(())
//! }
//!
//! # async fn run(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//! INBOX.migrate(&pool).await?;
//! let shutdown = async { tokio::signal::ctrl_c().await.unwrap() };
//! let broker = Broker::new("nats://localhost:4222")?;
//! Consumer::new("points", "orders", Start::Beginning).on(grant).run(pool, broker, shutdown).await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Set up and run a consumer | [`Consumer`], [`Start`], [`Order`], [`INBOX`] |
//! | Choose where the ack goes | [`Handler`] |
//! | Write a handler | [`Transaction`], [`Message`], [`Failure`], [`Retry`] |
//! | Take several event types, or all | [`Events`], [`AnyEvent`] |
//! | Take a binary payload, such as Protobuf | [`BinaryEvent`], [`Binary`] |
//! | Give handlers state, or run code around them | [`WithState`], [`Consumer::around`] |
//! | Read several queues in one process | [`Consumers`] |
//! | Read a stream that Jetbox does not feed | [`Consumer::of_stream`] |
//! | Read an old version, or say what it reads | [`Consumer::upgrade`], [`Consumer::contract`] |
//! | Deal with dead letters, or rewind | [`Inbox`] |

// Each module uses only those listed below it. docs/architecture.md follows a message through them.
//
//     rehearsal    runs a consumer's handlers without a broker, for the test kit
//     membership   joins the consumer's other instances, takes a share of the partitions, and starts the tasks below
//     upkeep       pruning, reviving an outage's dead letters, and the backlog's gauges
//     source       reads messages from the stream, and parked ones from the database
//     instance     what a running consumer keeps across outages, and what consumers that run together share
//     execute      workers: claim a message, run its handler, and commit or record why not
//     schedule     a lane for each aggregate, and which lane goes next
//     ack          acknowledges what has committed, and tracks how far a partition is settled
//     store        the SQL, and the connections
//     inbound      a received message, its route to a handler, and its logs and metrics
//     decide       what follows an attempt
//     api          the public types
mod ack;
mod api;
mod decide;
mod execute;
mod inbound;
mod instance;
mod membership;
#[doc(hidden)]
pub mod rehearsal;
mod schedule;
mod source;
mod store;
mod upkeep;

pub use api::{
    AnyEvent, Attempt, Consumer, Consumers, DeadLetter, DeadLetterFilter, Error, Events, Failure, Handler, INBOX,
    Inbox, Invocation, Message, Order, Retry, Rewind, Start, Transaction, Variants, WithState,
};
#[doc(hidden)]
pub use api::{Delivery, Executor, Mode, Next};
#[doc(hidden)]
pub use inbound::{enveloped, fingerprint};
pub use jetbox_core::wire::Namespace;
pub use jetbox_core::{Binary, BinaryEvent, Contract, Envelope, Event, Outgoing, PayloadSchema};
pub use jetbox_runtime::{Broker, BrokerError, DatabaseUrl, Health, InvalidDatabaseUrl};
