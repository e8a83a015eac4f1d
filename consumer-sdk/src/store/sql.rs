//! What all of the store's statements share.

use std::borrow::Cow;
use std::time::Duration;

use jetbox_runtime::postgres::{Query, timed_out};

use crate::inbound::Received;

/// How long one of Jetbox's own statements may take on the server.
pub(super) const STATEMENT_LIMIT: Duration = Duration::from_secs(5);
/// How long the client waits for an answer. A commit has no limit on the server, and may wait for a replica.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Proof that a message's outcome is in the database. Only the store can make one, and an ack needs it.
pub(crate) struct Committed(pub(super) ());

pub(super) async fn in_time<T>(statement: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(ANSWER_LIMIT, statement).await.map_err(|_| timed_out())?
}

pub(crate) fn error_code(error: &sqlx::Error) -> Option<Cow<'_, str>> {
    error.as_database_error()?.code()
}

/// Whether the partition has another owner now.
pub(crate) fn is_fenced(error: &sqlx::Error) -> bool {
    error_code(error).is_some_and(|code| code == "JB001")
}

/// The argument for `make_interval(secs => ...)`. It is capped at a century, so that adding it to a time cannot overflow.
pub(super) fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64().min(100.0 * 365.0 * 86400.0)
}

pub(super) fn column<'a, T>(messages: &[&'a Received], field: impl Fn(&'a Received) -> T) -> Vec<T> {
    messages.iter().map(|message| field(message)).collect()
}

/// Binds nine arrays: the ids, event types, aggregate types, aggregate ids, correlation ids, enqueue times,
/// delivery times, stream sequences and fingerprints.
pub(super) fn bind_facts<'q>(query: Query<'q>, messages: &[&Received]) -> Query<'q> {
    query
        .bind(column(messages, |message| message.id.as_str()))
        .bind(column(messages, Received::event_type))
        .bind(column(messages, Received::aggregate_type))
        .bind(column(messages, Received::aggregate_id))
        .bind(column(messages, Received::correlation_id))
        .bind(column(messages, |message| message.enqueued_at))
        .bind(column(messages, |message| message.delivered_at))
        .bind(column(messages, |message| message.sequence))
        .bind(column(messages, |message| message.fingerprint))
}
