//! An operator's requests, which are the methods of the public [`Inbox`].

use jetbox_runtime::postgres::{Query, on_pool};
use sqlx::Postgres;

use crate::api::{Attempt, DeadLetter, DeadLetterFilter, Error, Inbox, Rewind};

impl Inbox {
    /// Up to `limit` dead letters, in order of arrival, after the one with that [cursor](DeadLetter::cursor). Start at 0.
    pub async fn dead_letters(
        &self,
        filter: &DeadLetterFilter,
        after: i64,
        limit: u16,
    ) -> Result<Vec<DeadLetter>, Error> {
        let query = sqlx::query(
            "select cursor, consumer, queue, message_id, event_type, aggregate_type, aggregate_id, correlation_id, attempts,
                 tenant, error, enqueued_at, failed_at, held, kind = 'retrying' as retrying
             from inbox.failed_message
             where (kind = 'deadLetter' or $10) and cursor > $1 and ($3 is null or consumer = $3) and ($4 is null or queue = $4)
                 and (cardinality($5) = 0 or message_id = any($5) or aggregate_id = any($5))
                 and ($6 is null or lower(event_type) = lower($6)) and ($7 is null or strpos(lower(error), lower($7)) > 0)
                 and ($8 is null or failed_at >= $8) and ($9 is null or failed_at < $9) and ($11 is null or tenant = $11)
             order by cursor limit $2",
        );
        let query =
            query.bind(after).bind(i32::from(limit)).bind(&filter.consumer).bind(&filter.queue).bind(&filter.ids);
        let query = query.bind(&filter.event_type).bind(&filter.error_contains).bind(filter.since).bind(filter.until);
        let query = query.bind(filter.retrying).bind(&filter.tenant);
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

    /// Runs a query that calls one SQL function, and returns its result.
    async fn call<T: for<'r> sqlx::Decode<'r, Postgres> + sqlx::Type<Postgres>>(
        &self,
        query: Query<'_>,
    ) -> Result<T, Error> {
        let (result,) = on_pool(&self.pool, query).await?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(result)
    }
}
