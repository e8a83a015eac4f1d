use chrono::{DateTime, Utc};
use jetbox_core::Schema;
use jetbox_runtime::postgres::{Query, on_pool};
use serde::Serialize;
use sqlx::{PgPool, Postgres};

use super::error::Error;

/// The `inbox` schema, which belongs in the consumer's database.
pub static INBOX: Schema = Schema::new("inbox", "jetbox migrate --inbox", sqlx::migrate!("./migrations"));

/// What an operator can do in a consumer's database. It works while consumers are down; a running one notices a
/// change within a second. `actor` and `reason` are kept in `inbox.action`.
#[derive(Debug, Clone)]
pub struct Inbox {
    pool: PgPool,
}

/// A message that a consumer has given up on.
#[derive(Debug, Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetter {
    /// Pass the last one to [`Inbox::dead_letters`] for the next page.
    #[serde(skip)]
    pub cursor: i64,
    /// The consumer that it is dead for. Others may have processed it.
    pub consumer: String,
    /// The queue that it came from.
    pub queue: String,
    /// Its id, or `sha256:...` for bytes that are not an envelope. Those have none of the next four fields.
    pub message_id: String,
    /// The type of its event.
    pub event_type: Option<String>,
    /// The type of its aggregate.
    pub aggregate_type: Option<String>,
    /// The id of its aggregate.
    pub aggregate_id: Option<String>,
    /// Its correlation id, if it has one.
    pub correlation_id: Option<String>,
    /// How often it was tried.
    pub attempts: i32,
    /// The last error.
    pub error: String,
    /// When the producer enqueued it.
    pub enqueued_at: DateTime<Utc>,
    /// When it became a dead letter.
    pub failed_at: DateTime<Utc>,
    /// How many later messages of the aggregate wait behind it.
    pub held: i64,
    /// It is not dead yet. Only [`DeadLetterFilter::retrying`] lists these.
    pub retrying: bool,
}

/// One run of a handler.
#[derive(Debug, Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// 1 for the first.
    pub number: i32,
    /// When the handler began.
    pub started_at: DateTime<Utc>,
    /// When its result was recorded.
    pub finished_at: DateTime<Utc>,
    /// The host and process, unless the process died.
    pub instance: Option<String>,
    /// `None` for the attempt that succeeded.
    pub error: Option<String>,
}

/// Which dead letters to list. The default is all of them.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeadLetterFilter {
    /// Only this consumer's.
    pub consumer: Option<String>,
    /// Only those from this queue.
    pub queue: Option<String>,
    /// Only those with one of these as their message id or aggregate id.
    pub ids: Vec<String>,
    /// Only this event type, in any letter case.
    pub event_type: Option<String>,
    /// Only those whose error contains this, in any letter case.
    pub error_contains: Option<String>,
    /// Only those that died at this time or later.
    pub since: Option<DateTime<Utc>>,
    /// Only those that died before this time.
    pub until: Option<DateTime<Utc>>,
    /// Also the messages that have failed and are still being retried, or that wait for a handler.
    pub retrying: bool,
}

/// How far to rewind a consumer. Messages that have an outcome are absorbed as duplicates.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Rewind {
    since: Option<DateTime<Utc>>,
    rerun_ignored: bool,
}

impl Rewind {
    /// To the consumer's [`Start`](crate::Start). No rewind reaches further back.
    pub fn to_start() -> Self {
        Self { since: None, rerun_ignored: false }
    }

    /// To the messages enqueued at this time.
    pub fn to(time: DateTime<Utc>) -> Self {
        Self { since: Some(time), rerun_ignored: false }
    }

    /// Also forgets that messages were ignored, so that handlers added since then get them, out of order.
    pub fn rerun_ignored(self) -> Self {
        Self { rerun_ignored: true, ..self }
    }
}

impl Inbox {
    /// For the inbox in this database.
    pub fn new(pool: PgPool) -> Self {
        Self { pool }
    }

    /// Up to `limit` of them, in order of arrival, after the one with that [cursor](DeadLetter::cursor). Start at 0.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        after: i64,
        limit: u16,
    ) -> Result<Vec<DeadLetter>, Error> {
        let query = sqlx::query(
            "select cursor, consumer, queue, message_id, event_type, aggregate_type, aggregate_id, correlation_id, attempts,
                 error, enqueued_at, failed_at, held, kind = 'retrying' as retrying
             from inbox.failed_message
             where (kind = 'deadLetter' or $10) and cursor > $1 and ($3 is null or consumer = $3) and ($4 is null or queue = $4)
                 and (cardinality($5) = 0 or message_id = any($5) or aggregate_id = any($5))
                 and ($6 is null or lower(event_type) = lower($6)) and ($7 is null or strpos(lower(error), lower($7)) > 0)
                 and ($8 is null or failed_at >= $8) and ($9 is null or failed_at < $9)
             order by cursor limit $2",
        );
        let query =
            query.bind(after).bind(i32::from(limit)).bind(&filter.consumer).bind(&filter.queue).bind(&filter.ids);
        let query = query.bind(&filter.event_type).bind(&filter.error_contains).bind(filter.since).bind(filter.until);
        let query = query.bind(filter.retrying);
        Ok(on_pool(&self.pool, query).await?)
    }

    /// The bytes of a dead, retrying or held message, exactly as they came from the broker.
    pub async fn body(&self, consumer: &str, queue: &str, message_id: &str) -> Result<Option<Vec<u8>>, Error> {
        let query = sqlx::query(
            "select p.body from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
             where c.name = $1 and c.queue = $2 and p.message_id = $3",
        );
        Ok(on_pool(&self.pool, query.bind(consumer).bind(queue).bind(message_id)).await?.pop().map(|(body,)| body))
    }

    /// A message's latest 100 attempts, oldest first. One that succeeded at once has none on record.
    pub async fn attempts(&self, consumer: &str, queue: &str, message_id: &str) -> Result<Vec<Attempt>, Error> {
        let query = sqlx::query(
            "select * from (select * from inbox.attempt_report where (consumer, queue, message_id) = ($1, $2, $3)
                            order by number desc limit 100) latest
             order by number",
        );
        Ok(on_pool(&self.pool, query.bind(consumer).bind(queue).bind(message_id)).await?)
    }

    /// Runs a dead or retrying message now, with a full set of attempts. False if there is no such message.
    pub async fn retry(
        &self,
        consumer: &str,
        queue: &str,
        message_id: &str,
        actor: &str,
        reason: &str,
    ) -> Result<bool, Error> {
        let query = sqlx::query("select inbox.retry($1, $2, $3, $4, $5)").bind(consumer).bind(queue);
        self.call(query.bind(message_id).bind(actor).bind(reason)).await
    }

    /// Gives up a dead, retrying or held message for good, and lets those behind it run. False if there is none.
    pub async fn discard(
        &self,
        consumer: &str,
        queue: &str,
        message_id: &str,
        actor: &str,
        reason: &str,
    ) -> Result<bool, Error> {
        let query = sqlx::query("select inbox.discard($1, $2, $3, $4, $5)").bind(consumer).bind(queue);
        self.call(query.bind(message_id).bind(actor).bind(reason)).await
    }

    /// Has the consumer read the stream again, and returns how many ignored messages it forgot.
    /// A time whose outcomes have been pruned is refused.
    pub async fn rewind(
        &self,
        consumer: &str,
        queue: &str,
        rewind: Rewind,
        actor: &str,
        reason: &str,
    ) -> Result<u64, Error> {
        let query = sqlx::query("select inbox.rewind($1, $2, $3, $4, $5, $6)").bind(consumer).bind(queue);
        let query = query.bind(rewind.since).bind(rewind.rerun_ignored).bind(actor).bind(reason);
        self.call(query).await.map(i64::unsigned_abs)
    }

    /// The result of an SQL function.
    async fn call<T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>>(
        &self,
        query: Query<'_>,
    ) -> Result<T, Error> {
        let (result,) = on_pool(&self.pool, query).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(result)
    }
}
