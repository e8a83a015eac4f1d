//! Jetbox's events, with no database driver. `jetbox-core` re-exports all of this, and adds `enqueue` for sqlx.
//!
//! With another driver, run a message's [`Statement`] in the transaction that writes your rows:
//!
//! ```
//! use jetbox_event::{Event, Outgoing};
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
//! let statement = Outgoing::new("orders", "ord-1001", &OrderPaid { amount: 129_000 }).statement()?;
//! assert!(statement.sql.starts_with("select outbox.enqueue("));
//! assert_eq!(statement.parameters[0].as_deref(), Some("orders"));
//! # Ok::<(), serde_json::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Declare and send events | [`Event`], [`Outgoing`], [`Statement`] |
//! | Send bytes in place of JSON | [`BinaryEvent`], [`Outgoing::of_bytes`] |
//! | Learn whether a change would break a consumer | [`Event::SCHEMA`], [`Contract`] |
//! | Carry a trace to consumers | [`trace_context`] |
//! | Read what is on the stream | [`Envelope`], [`wire`] |

mod binary;
#[doc(hidden)]
pub mod content_type;
mod contract;
mod envelope;
mod event;
mod fields;
mod statement;
pub mod trace_context;
pub mod wire;

pub use binary::{Binary, BinaryEvent};
pub use contract::{Contract, EventContract, PayloadSchema};
pub use envelope::{Envelope, InvalidEnvelope};
pub use event::{Event, Outgoing};
#[doc(hidden)]
pub use fields::Fields;
pub use statement::Statement;
