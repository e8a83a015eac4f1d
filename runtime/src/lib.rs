//! What Jetbox's relay, consumers and command line share.
//!
//! | To | Use |
//! |---|---|
//! | Say where NATS is, and how to log in | [`Broker`] |
//! | Ask whether a relay or consumer is alive | [`Health`] |
//! | Give a binary the usual flags, logs, signals and routes | `program`, with the feature of that name |

mod broker;
mod health;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "program")]
pub mod program;

pub use broker::{Broker, BrokerError};
pub use health::Health;
