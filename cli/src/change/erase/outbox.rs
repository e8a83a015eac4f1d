//! An erasure's part in one queue of the producer's database.

use super::stream::StreamCopy;
use super::{Job, Message};
use crate::change::patiently;
use crate::query::queues::Queue;
use crate::query::{Author, Database};

const PAGE: usize = 10_000;

pub(super) struct Outbox<'a> {
    pub job: &'a Job<'a>,
    pub database: &'a Database,
    pub queue: &'a Queue,
}

#[derive(sqlx::FromRow)]
struct Row {
    position: i64,
    #[sqlx(flatten)]
    message: Message,
}

/// The aggregates' messages, as `m`.
macro_rules! messages {
    () => {
        " from unnest($2, $3) a (type, id) cross join lateral (
             select * from outbox.message m
             where (m.aggregate_id, m.aggregate_type) = (a.id, a.type) and m.queue_id + 0 = $1 offset 0) m "
    };
}

impl Outbox<'_> {
    /// Returns how many messages. Afterwards the relay has none of them in its memory, and will publish none.
    pub async fn erase(&self) -> anyhow::Result<u64> {
        let query = |sql| self.job.aggregates.query(sql, self.queue.id);
        let Some(Author { actor, reason }) = self.job.author else {
            let count = query(concat!("select count(*)", messages!(), "where erased_at is null"));
            return Ok(self.database.sql.one::<(i64,)>(count).await?.0.unsigned_abs());
        };
        let (mut through, mut total) = (None::<i64>, 0);
        loop {
            let step =
                || query("select * from outbox.erase($1, $2, $3, $4, $5, $6)").bind(actor).bind(reason).bind(through);
            let erased: i32;
            (through, erased) = patiently(self.database, step).await?;
            if erased == 0 {
                return Ok(total);
            }
            total += u64::from(erased.unsigned_abs());
            (self.job.progress)(erased.unsigned_abs().into());
        }
    }

    /// A page of the erased messages, those of earlier runs too, and the position to go on after.
    pub async fn erased_after(&self, position: i64) -> anyhow::Result<(Vec<Message>, Option<i64>)> {
        let sql = concat!(
            "select position, message_id, event_type, m.aggregate_type, m.aggregate_id, enqueued_at",
            messages!(),
            "where position > $4 and (erased_at is not null or $5) order by position limit $6"
        );
        let query = self.job.aggregates.query(sql, self.queue.id).bind(position).bind(self.job.author.is_none());
        let rows: Vec<Row> = self.database.sql.all(query.bind(PAGE as i64)).await?;
        let next = rows.last().filter(|_| rows.len() == PAGE).map(|last| last.position);
        Ok((rows.into_iter().map(|row| row.message).collect(), next))
    }

    /// For each message that the outbox keeps, whether it is erased. One that is not has come since, and is left alone.
    pub async fn keeps(&self, messages: impl Iterator<Item = &Message>) -> anyhow::Result<Vec<Option<bool>>> {
        let (ids, aggregates): (Vec<_>, Vec<_>) = messages.map(|one| (&one.message_id, one.aggregate())).unzip();
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let query = sqlx::query(
            "select (select erased_at is not null or $4 from outbox.message m
                     where m.message_id = asked.id and m.queue_id + 0 = $1
                         and m.aggregate_type || ':' || m.aggregate_id = asked.aggregate)
             from unnest($2, $3) with ordinality asked (id, aggregate, n) order by n",
        );
        let query = query.bind(self.queue.id).bind(ids).bind(aggregates).bind(self.job.author.is_none());
        Ok(self.database.sql.all(query).await?.into_iter().map(|(is_erased,)| is_erased).collect())
    }

    pub async fn forgotten_consumers(&self) -> anyhow::Result<Vec<String>> {
        let query = sqlx::query(
            "select name from (
                 select distinct on (1) substr(action, 8) as name, new_value from outbox.action
                 where queue_id = $1 and action like 'forget %' order by 1, id desc) latest
             where new_value ->> 'inbox' is distinct from 'deleted'",
        );
        Ok(self.database.sql.all(query.bind(self.queue.id)).await?.into_iter().map(|(name,)| name).collect())
    }

    pub async fn expect_holes(&self, copies: &[StreamCopy]) -> anyhow::Result<()> {
        let Some(Author { actor, reason }) = self.job.author.filter(|_| !copies.is_empty()) else { return Ok(()) };
        let (sequences, aggregates): (Vec<_>, Vec<_>) =
            copies.iter().map(|copy| (copy.sequence.cast_signed(), copy.message.aggregate())).unzip();
        let query = || {
            let query = sqlx::query("select outbox.expect_holes($1, $2, $3, $4, $5)").bind(self.queue.id);
            query.bind(&sequences).bind(&aggregates).bind(actor).bind(reason)
        };
        patiently::<((),)>(self.database, query).await.map(drop)
    }
}
