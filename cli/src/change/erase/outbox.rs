//! The steps of an erasure in one queue's outbox.

use chrono::{DateTime, Utc};

use super::stream::StreamCopy;
use super::{Job, Message};
use crate::query::queues::Queue;
use crate::query::{Author, Database, content};

const PAGE: i64 = 10_000;

pub(super) struct Outbox<'a> {
    pub job: &'a Job<'a>,
    pub database: &'a Database,
    pub queue: &'a Queue,
}

impl Outbox<'_> {
    /// Returns how many messages were erased. Afterwards the relay has none of them in memory, and will publish none.
    pub async fn erase(&self) -> anyhow::Result<u64> {
        let query = |sql| self.job.aggregates.query(sql, self.queue.id);
        let Some(Author { actor, reason }) = self.job.author else {
            let count = query("select count(*) from outbox.messages_of($1, $2, $3) where not is_erased");
            return Ok(self.database.value::<i64>(count).await?.unsigned_abs());
        };
        let through: i64 = self.database.with_retries(|| query("select outbox.begin_erasure($1, $2, $3)")).await?;
        let mut total = 0;
        loop {
            let unerased = query(
                "select array(select position from outbox.messages_of($1, $2, $3)
                              where position <= $4 and not is_erased and not is_scheduled limit $5)",
            );
            let positions: Vec<i64> = self.database.value(unerased.bind(through).bind(PAGE)).await?;
            if positions.is_empty() {
                return Ok(total);
            }
            let mut fingerprints = Vec::new();
            content::for_each(self.database, self.queue, &positions, |one| fingerprints.push(one.fingerprint()))
                .await?;
            let sql = "select outbox.erase($1, $2, $3, $4, $5)";
            let step = || sql!(sql, self.queue.id, &positions, &fingerprints, actor, reason);
            let erased = u64::from(self.database.with_retries::<i32>(step).await?.unsigned_abs());
            total += erased;
            (self.job.progress)(erased);
        }
    }

    /// Whether an erasure has deleted copies of one of the aggregates from the stream since this time.
    pub async fn has_deleted_copies_since(&self, time: DateTime<Utc>) -> anyhow::Result<bool> {
        let sql = "select exists (select from outbox.history, unnest($2, $3) a (type, id)
             where owner_id = $1 and action = 'erase' and acted_at > $4 and old_value -> 'streamCopies' is not null
                 and old_value ->> 'aggregate' = a.type || ':' || a.id)";
        self.database.value(self.job.aggregates.query(sql, self.queue.id).bind(time)).await
    }

    /// The next page of the aggregates' erased messages, including those of earlier runs. In a dry run, it is all of
    /// their messages.
    pub async fn erased_after(&self, position: i64) -> anyhow::Result<Vec<Message>> {
        let sql = "select * from outbox.messages_of($1, $2, $3) where position > $4 and (is_erased or $5) order by position limit $6";
        let query = self.job.aggregates.query(sql, self.queue.id).bind(position).bind(self.job.author.is_none());
        Ok(self.database.sql.all(query.bind(PAGE)).await?)
    }

    /// For each message: `None` if the outbox does not keep it, and otherwise whether it is erased. One that is kept
    /// and not erased was enqueued after the erasure began, and must be left alone.
    pub async fn keeps(&self, messages: impl Iterator<Item = &Message>) -> anyhow::Result<Vec<Option<bool>>> {
        let (ids, aggregates): (Vec<_>, Vec<_>) = messages.map(|one| (&one.message_id, one.aggregate())).unzip();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let sql = "select (select erased_at is not null or $4 from outbox.message_status m
                     where m.message_id = asked.id and m.queue_id + 0 = $1
                         and m.aggregate_type || ':' || m.aggregate_id = asked.aggregate)
             from unnest($2, $3) with ordinality asked (id, aggregate, n) order by n";
        self.database.column(sql!(sql, self.queue.id, ids, aggregates, self.job.author.is_none())).await
    }

    /// The namespaces that the queue has been moved out of, each with the time of the latest such move.
    pub async fn former_namespaces(&self) -> anyhow::Result<Vec<(String, DateTime<Utc>)>> {
        let sql = "select old_value ->> 'namespace', max(acted_at) from outbox.history
             where owner_id = $1 and action = 'move' and old_value ->> 'namespace' <> $2 group by 1";
        Ok(self.database.sql.all(sql!(sql, self.queue.id, &self.queue.namespace)).await?)
    }

    pub async fn expect_holes(&self, copies: &[StreamCopy]) -> anyhow::Result<()> {
        let Some(Author { actor, reason }) = self.job.author.filter(|_| !copies.is_empty()) else { return Ok(()) };
        let (sequences, aggregates): (Vec<_>, Vec<_>) =
            copies.iter().map(|copy| (copy.sequence.cast_signed(), copy.message.aggregate())).unzip();
        let sql = "select outbox.expect_holes($1, $2, $3, $4, $5)";
        self.database.with_retries(|| sql!(sql, self.queue.id, &sequences, &aggregates, actor, reason)).await
    }
}
