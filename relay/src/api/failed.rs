use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::on_pool;
use sqlx::PgPool;

use super::error::Error;
use crate::store::failures;

/// Lists, retries and discards the messages that the broker can never take, such as one over its size limit. Each such
/// message holds back the later messages of its aggregate.
///
/// This needs only the database. A running relay notices a retry or a discard within a second or so.
#[derive(Debug, Clone)]
pub struct FailedPublishes {
    pool: PgPool,
}

/// One message that the broker refused.
#[derive(Debug, Clone, serde::Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailedPublish {
    /// Pass the last one to [`FailedPublishes::list`] for the next page.
    #[serde(skip)]
    pub cursor: i64,
    /// The queue that it was enqueued on.
    pub queue: String,
    /// Its id within that queue.
    pub message_id: String,
    /// The type of its event.
    pub event_type: String,
    /// The type of its aggregate.
    pub aggregate_type: String,
    /// The id of its aggregate.
    pub aggregate_id: String,
    /// Why it was refused, and what to change.
    pub error: String,
    /// When it was refused.
    pub failed_at: DateTime<Utc>,
    /// How many later messages of the aggregate wait behind it.
    pub held: i64,
}

impl FailedPublishes {
    /// Works on the outbox in this pool's database.
    pub fn new(pool: PgPool) -> Self {
        Self { pool }
    }

    /// Returns up to `limit` failed messages, oldest first, after the one with that [cursor](FailedPublish::cursor).
    /// Pass 0 for the first page.
    pub async fn list(&self, after: i64, limit: u16) -> Result<Vec<FailedPublish>, Error> {
        Ok(on_pool(&self.pool, failures::list(after, limit)).await?)
    }

    /// Asks the relay to send the message again, followed by the messages that it held back. Returns false if it is not
    /// a failed message.
    ///
    /// `actor` and `reason` are kept in `outbox.action`.
    pub async fn retry(&self, queue: &str, message_id: &str, actor: &str, reason: &str) -> Result<bool, Error> {
        Ok(on_pool::<(bool,)>(&self.pool, failures::resolve("retry", queue, message_id, actor, reason)).await?
            == [(true,)])
    }

    /// Gives the message up for good, and releases the messages that it held back. Returns false if it is not a failed
    /// message.
    ///
    /// `actor` and `reason` are kept in `outbox.action`.
    pub async fn discard(&self, queue: &str, message_id: &str, actor: &str, reason: &str) -> Result<bool, Error> {
        Ok(on_pool::<(bool,)>(&self.pool, failures::resolve("discard", queue, message_id, actor, reason)).await?
            == [(true,)])
    }
}
