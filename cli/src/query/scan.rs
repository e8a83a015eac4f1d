//! Walks through a queue's kept messages a page at a time, with what each consumer's inbox says of them.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};

use super::Database;
use super::consumers::{Consumer, Inbox};
use super::queues::Queue;

const PAGE: i64 = 5000;
/// Positions follow enqueue times unless the clock is set back, so the search for a time allows for this much of that.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);

/// The default is everything that the outbox keeps.
#[derive(Default)]
pub struct Selection {
    /// Message ids or aggregate ids.
    pub ids: Vec<String>,
    pub since: Option<DateTime<Utc>>,
    pub until: Option<DateTime<Utc>>,
}

#[derive(sqlx::FromRow)]
pub struct Kept {
    pub position: i64,
    pub message_id: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    pub status: String,
    pub stream_sequence: Option<i64>,
    pub published_at: Option<DateTime<Utc>>,
    pub erased_at: Option<DateTime<Utc>>,
}

pub struct Scan<'a> {
    outbox: &'a Database,
    queue: &'a Queue,
    selection: &'a Selection,
    after: i64,
    /// Fixed at the start, so that the walk ends even while producers go on.
    last: i64,
}

impl<'a> Scan<'a> {
    pub async fn new(outbox: &'a Database, queue: &'a Queue, selection: &'a Selection) -> anyhow::Result<Self> {
        let ends = sqlx::query(
            "select coalesce(min(position) - 1, 0), coalesce(max(position), 0) from outbox.message
             where queue_id = $1 and position > 0",
        );
        let (after, last) = outbox.sql.one(ends.bind(queue.id)).await?;
        let mut scan = Self { outbox, queue, selection, after, last };
        if let Some(since) = selection.since {
            scan.after = scan.last_before(since - CLOCK_MARGIN).await?;
        }
        if let Some(until) = selection.until {
            scan.last = scan.last_before(until + CLOCK_MARGIN).await?;
        }
        Ok(scan)
    }

    /// By bisection, because an index on the time would cost every enqueue.
    async fn last_before(&self, time: DateTime<Utc>) -> anyhow::Result<i64> {
        let (mut before, mut after) = (self.after, self.last + 1);
        while after - before > 1 {
            let middle = i64::midpoint(before, after);
            let query = sqlx::query(
                "select enqueued_at < $3 from outbox.message
                 where queue_id = $1 and position >= $2 order by position limit 1",
            );
            match self.outbox.sql.optional(query.bind(self.queue.id).bind(middle).bind(time)).await? {
                Some((true,)) => before = middle,
                _ => after = middle,
            }
        }
        Ok(before)
    }

    /// `None` at the end. A page may be empty.
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Kept>>> {
        if self.after >= self.last {
            return Ok(None);
        }
        // Row by row: as a plain join, each page would merge with the receipts from their very first.
        macro_rules! page {
            ($filter:literal) => {
                concat!(
                    "select s.* from (
                         select position from outbox.message where queue_id = $1 and position > $2 and position <= $3",
                    $filter,
                    " order by position limit $4
                     ) page cross join lateral (
                         select position, message_id, enqueued_at, status, stream_sequence, published_at, erased_at,
                             case when stream_sequence is null then outbox.legible(aggregate_type)
                                 else aggregate_type end as aggregate_type,
                             case when stream_sequence is null then outbox.legible(aggregate_id)
                                 else aggregate_id end as aggregate_id
                         from outbox.message_status where queue_id = $1 and position = page.position offset 0
                     ) s order by page.position"
                )
            };
        }
        let query = match self.selection.ids.is_empty() {
            true => sqlx::query(page!("")),
            false => sqlx::query(page!(" and (message_id = any($5) or aggregate_id = any($5))")),
        };
        // Planned anew for each page, whose bounds decide which index is best.
        let query = query.persistent(false).bind(self.queue.id).bind(self.after).bind(self.last).bind(PAGE);
        let mut page: Vec<Kept> = self.outbox.sql.all(query.bind(&self.selection.ids)).await?;
        self.after = page.last().filter(|_| page.len() as i64 == PAGE).map_or(self.last, |kept| kept.position);
        let Selection { since, until, .. } = self.selection;
        page.retain(|kept| {
            since.is_none_or(|since| kept.enqueued_at >= since) && until.is_none_or(|until| kept.enqueued_at < until)
        });
        Ok(Some(page))
    }
}

/// The status of each of these messages that the consumer has a row for.
pub async fn statuses(consumer: &Consumer, page: &[Kept]) -> anyhow::Result<HashMap<String, String>> {
    let Some(inbox) = &consumer.inbox else { return Ok(HashMap::new()) };
    statuses_in(inbox, page.iter().map(|kept| kept.message_id.as_str()).collect()).await
}

pub async fn statuses_in(inbox: &Inbox, ids: Vec<&str>) -> anyhow::Result<HashMap<String, String>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let query = sqlx::query(
        "select message_id, status from inbox.message_status where consumer_id = $1 and message_id = any($2)",
    );
    Ok(inbox
        .database
        .sql
        .all::<(String, String)>(query.persistent(false).bind(inbox.id).bind(ids))
        .await?
        .into_iter()
        .collect())
}
