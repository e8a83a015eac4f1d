use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::on_pool;
use sqlx::PgPool;

use super::error::Error;

/// The messages that the broker can never take, such as one over its size limit. Each holds the rest of its aggregate.
///
/// It needs only the database. A running relay notices a retry or a discard within a second or so.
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
    /// For the outbox in this database.
    pub fn new(pool: PgPool) -> Self {
        Self { pool }
    }

    /// Up to `limit` of them, oldest first, after the one with that [cursor](FailedPublish::cursor). Start at 0.
    pub async fn list(&self, after: i64, limit: u16) -> Result<Vec<FailedPublish>, Error> {
        let query = sqlx::query(
            "select cursor, queue, message_id, event_type, aggregate_type, aggregate_id, error, failed_at, held
             from outbox.failed_message where cursor > $1 order by cursor limit $2",
        );
        Ok(on_pool(&self.pool, query.bind(after).bind(i32::from(limit))).await?)
    }

    /// Has the relay send the message again, and then those that it held. False if it is not a failed message.
    ///
    /// `actor` and `reason` are kept in `outbox.action`.
    pub async fn retry(&self, queue: &str, message_id: &str, actor: &str, reason: &str) -> Result<bool, Error> {
        self.resolve("retry", queue, message_id, actor, reason).await
    }

    /// Gives the message up for good, and lets those that it held go out. False if it is not a failed message.
    ///
    /// `actor` and `reason` are kept in `outbox.action`.
    pub async fn discard(&self, queue: &str, message_id: &str, actor: &str, reason: &str) -> Result<bool, Error> {
        self.resolve("discard", queue, message_id, actor, reason).await
    }

    async fn resolve(&self, action: &str, queue: &str, id: &str, actor: &str, reason: &str) -> Result<bool, Error> {
        let query = sqlx::query("select outbox.resolve_failure($1, $2, $3, $4, $5)");
        let query = query.bind(action).bind(queue).bind(id).bind(actor).bind(reason);
        Ok(on_pool::<(bool,)>(&self.pool, query).await? == [(true,)])
    }
}
