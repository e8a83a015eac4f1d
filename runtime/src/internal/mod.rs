//! Shared between Jetbox's own crates. Not a public interface: any release may change it.

mod backoff;
mod database;
mod durable_name;
mod jetstream;
mod progress;
mod shutdown;

pub use backoff::{Backoff, delay, delay_with};
pub use database::{
    ANSWER_MARGIN, Connections, OPERATOR_LIMIT, Query, Setup, begin_sql, is_connection_lost, is_transient, on_pool,
    timed_out, wait_for_schema,
};
pub use durable_name::DurableName;
pub use jetstream::{DurableInfo, JetStream, Stream, StreamConfig, StreamInfo, StreamState};
pub use progress::{Place, Progress};
pub use shutdown::until_deadline;

pub use crate::health::{PATIENCE, Pulse, Running};

/// How this process appears in reports.
pub fn process_name() -> String {
    format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}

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
