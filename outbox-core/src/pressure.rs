use std::time::Duration;

use sqlx::PgExecutor;

use crate::Error;

/// A queue's request that its producers slow down.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlowDown {
    /// Which stage is behind, and by how much.
    pub reason: String,
    /// When to ask again. It grows with the overload, from 1 s to a minute.
    pub retry_after: Duration,
}

/// Whether the relay or a consumer is past the queue's [`max_backlog`](crate::Queue::max_backlog) or
/// [`max_age`](crate::Queue::max_age). It costs a few index lookups, however long the backlog is.
///
/// It is only advice: [`enqueue`](crate::enqueue) never refuses a message because of it.
pub async fn pressure(database: impl PgExecutor<'_>, queue: &str) -> Result<Option<SlowDown>, Error> {
    let query = sqlx::query_as("select reason, retry_after_seconds from outbox.pressure($1) where slow_down");
    let answer: Option<(String, i32)> = query.bind(queue).fetch_optional(database).await?;
    Ok(answer
        .map(|(reason, seconds)| SlowDown { reason, retry_after: Duration::from_secs(seconds.unsigned_abs().into()) }))
}
