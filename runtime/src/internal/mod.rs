//! Shared between Jetbox's own crates. Not a public interface: any release may change it.

mod backoff;
mod database;
mod dial;
mod durable_name;
mod jetstream;
mod nats_client;
mod pooler;
mod record;
mod recovery;
mod shutdown;

pub use async_nats::jetstream::message::StreamMessage;
pub use backoff::{Backoff, delay, delay_with};
pub use database::{
    ANSWER_MARGIN, Connections, OPERATOR_LIMIT, Query, Setup, begin_sql, is_connection_lost, on_pool, row_security_sql,
};
pub use dial::{Need, dial, single, timed_out};
pub use durable_name::{DurableName, InboxTag};
pub use jetstream::{DurableInfo, JetStream, Stream, StreamConfig, StreamInfo, StreamState};
pub use pooler::{POOLED, is_pooled};
pub use record::{REPORT_LIFE, TroubleReport, ask_for_trouble};
pub use recovery::{Program, Recovery, process_name};
pub use shutdown::until_deadline;

pub use crate::cause::{Cause, Server};
pub use crate::health::{PATIENCE, Pulse, Running};
pub use crate::trouble::{STEP_DOWN_AFTER, Trouble, Troubles, Work};

/// An error with its causes, each said once.
pub fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |cause| cause.source()).take(16) {
        // sqlx adds a line number in PostgreSQL's own source, which readers take for a line of their SQL.
        let wrapped = cause.downcast_ref::<Box<dyn sqlx::error::DatabaseError>>().map(AsRef::as_ref);
        let server = cause.downcast_ref::<sqlx::Error>().and_then(sqlx::Error::as_database_error).or(wrapped);
        let said = server.map_or_else(|| cause.to_string(), |error| error.message().to_owned());
        if !text.contains(&said) {
            text = if text.is_empty() { said } else { format!("{text}: {said}") };
        }
        if server.is_some() {
            break;
        }
    }
    text
}
