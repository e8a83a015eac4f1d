//! The producer's side of Jetbox: write an event in the same transaction as the rows that it speaks of.
//!
//! ```no_run
//! use jetbox_core::{Event, Outgoing, enqueue};
//!
//! #[derive(serde::Serialize)]
//! struct OrderPaid {
//!     amount: i64,
//! }
//!
//! impl Event for OrderPaid {
//!     const TYPE: &str = "OrderPaid";
//!     const AGGREGATE: &str = "Order";
//! }
//!
//! # async fn pay(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
//! let mut tx = pool.begin().await?;
//! sqlx::query("update orders set status = 'paid' where id = 'ord-1001'").execute(&mut *tx).await?;
//! enqueue(&mut tx, Outgoing::new("orders", "ord-1001", &OrderPaid { amount: 129_000 })).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Create the tables | [`OUTBOX`], a [`Schema`] |
//! | Create a queue | [`Queue`] |
//! | Declare and send events | [`Event`], [`Outgoing`], [`enqueue`], [`enqueue_all`] |
//! | Send bytes in place of JSON | [`BinaryEvent`], [`Outgoing::of_bytes`] |
//! | Send one through another driver | [`Outgoing::statement`] |
//! | Send one later, or not after all | [`Outgoing::deliver_at`], [`cancel`] |
//! | Learn whether a change would break a consumer | [`Event::SCHEMA`], [`Contract`] |
//! | Ask whether to slow down | [`pressure`] |
//! | Carry a trace to consumers | [`trace_context`] |
//! | Read what is on the stream | [`Envelope`], [`wire`] |

mod enqueue;
mod error;
mod pressure;
mod queue;
mod schema;

pub use enqueue::{InTransaction, cancel, enqueue, enqueue_all};
pub use error::Error;
#[doc(inline)]
pub use jetbox_event::{
    Binary, BinaryEvent, Contract, Envelope, Event, EventContract, InvalidEnvelope, Outgoing, PayloadSchema, Statement,
    trace_context, wire,
};
#[doc(hidden)]
pub use jetbox_event::{Fields, content_type};
pub use pressure::{SlowDown, pressure};
pub use queue::Queue;
pub use schema::{OUTBOX, Schema, SchemaError};
