//! What Jetbox's relay, consumers and command line share.
//!
//! | To | Use |
//! |---|---|
//! | Say where NATS is, and how to log in | [`Broker`] |
//! | Name several PostgreSQL hosts, or a password file | [`DatabaseUrl`] |
//! | Ask whether a relay or consumer is alive | [`Health`] |
//! | Give a binary the usual flags, logs, signals and routes | `program`, with the feature of that name |

// Each module uses only those listed below it. The hidden ones are shared between Jetbox's own crates, and any release
// may change them.
//
//     program        a binary's flags, logs, signals and routes
//     recovery       waits for servers, reconnects, and records trouble where reports read it
//     postgres       connections with deadlines, and all of this crate's SQL
//     log            the rules of numbering, catch-up and pruning
//     nats           JetStream calls, and the stream's label
//     health         liveness and readiness
//     trouble        what is failing, and why
//     database_url   libpq's settings
//     broker         where NATS is, and the login
//     tls            certificates
//     timing         back-off, and the deadline of a shutdown
//     metrics_help   what each metric means
mod broker;
mod database_url;
mod health;
#[doc(hidden)]
pub mod log;
#[doc(hidden)]
pub mod metrics_help;
#[doc(hidden)]
pub mod nats;
#[doc(hidden)]
pub mod postgres;
#[cfg(feature = "program")]
pub mod program;
#[doc(hidden)]
pub mod recovery;
#[doc(hidden)]
pub mod timing;
#[doc(hidden)]
pub mod tls;
#[doc(hidden)]
pub mod trouble;

pub use broker::{Broker, BrokerError};
pub use database_url::{DatabaseUrl, InvalidDatabaseUrl};
pub use health::Health;
