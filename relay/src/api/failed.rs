use chrono::{DateTime, Utc};
use jetbox_runtime::internal::on_pool;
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
            "select f.id as cursor, q.name as queue, m.message_id, m.event_type,
                 outbox.legible(m.aggregate_type) as aggregate_type, outbox.legible(m.aggregate_id) as aggregate_id,
                 f.error, f.failed_at,
                 (select count(*) from outbox.message h
                  where h.aggregate_id = f.aggregate_id and h.aggregate_type = f.aggregate_type
                      and h.queue_id = f.queue_id and h.position > f.position
                      and not exists (select from outbox.receipt r
                                      where r.queue_id = h.queue_id and r.position = h.position)) as held
             from outbox.failure f
             join outbox.queue q on q.id = f.queue_id
             join outbox.message m on m.queue_id = f.queue_id and m.position = f.position
             where not f.released and f.id > $1
             order by f.id limit $2",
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
        let query = sqlx::query(
            "with released as (
                 update outbox.failure f set released = true
                 from outbox.message m
                 where m.message_id = $3 and m.queue_id = (select outbox.queue_id($2))
                     and f.queue_id = m.queue_id and f.position = m.position and not f.released
                 returning f.queue_id, f.position
             ), discarded as (
                 insert into outbox.receipt (queue_id, position) select * from released where $1 = 'discard'
             )
             insert into outbox.action (queue_id, message_id, action, actor, reason)
             select queue_id, $3, $1, $4, $5 from released returning true",
        );
        let query = query.bind(action).bind(queue).bind(id).bind(actor).bind(reason);
        Ok(!on_pool::<(bool,)>(&self.pool, query).await?.is_empty())
    }
}
