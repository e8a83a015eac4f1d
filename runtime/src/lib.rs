//! What Jetbox's relay, consumers and command line share.
//!
//! | To | Use |
//! |---|---|
//! | Say where NATS is, and how to log in | [`Broker`] |
//! | Name several PostgreSQL hosts, or a password file | [`DatabaseUrl`] |
//! | Ask whether a relay or consumer is alive | [`Health`] |
//! | Give a binary the usual flags, logs, signals and routes | `program`, with the feature of that name |

mod broker;
#[doc(hidden)]
mod cause;
mod database_url;
mod describe;
mod health;
#[doc(hidden)]
pub mod internal;
#[doc(hidden)]
#[allow(missing_docs)]
pub mod log;
#[cfg(feature = "program")]
pub mod program;
#[doc(hidden)]
mod tls;
#[doc(hidden)]
mod trouble;

pub use broker::{Broker, BrokerError};
pub use database_url::{DatabaseUrl, InvalidDatabaseUrl};
pub use health::Health;
