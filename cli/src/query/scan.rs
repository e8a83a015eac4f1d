//! Walks through a queue's kept messages a page at a time, with what each consumer's inbox says of them.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};

use super::Database;
use super::consumers::Inbox;
use super::queues::Queue;

pub const PAGE: usize = 5000;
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
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    pub status: String,
    pub stream_sequence: Option<i64>,
    pub published_at: Option<DateTime<Utc>>,
    pub erased_at: Option<DateTime<Utc>>,
    pub deliver_at: Option<DateTime<Utc>>,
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
            "select coalesce(outbox.position_before($1, $2), 0),
                 coalesce(outbox.position_before($1, $3), outbox.position_from_end($1, 0), 0)",
        );
        let (since, until) =
            (selection.since.map(|time| time - CLOCK_MARGIN), selection.until.map(|time| time + CLOCK_MARGIN));
        let (after, last) = outbox.sql.one(ends.bind(queue.id).bind(since).bind(until)).await?;
        Ok(Self { outbox, queue, selection, after, last })
    }

    /// `None` at the end. A page may be empty.
    pub async fn next(&mut self) -> anyhow::Result<Option<Vec<Kept>>> {
        if self.after >= self.last {
            return Ok(None);
        }
        let positions = page(self.outbox, self.queue, (self.after, self.last), &self.selection.ids).await?;
        self.after = positions.get(PAGE - 1).copied().unwrap_or(self.last);
        let mut page = at(self.outbox, self.queue, &positions).await?;
        let Selection { since, until, .. } = self.selection;
        page.retain(|kept| {
            since.is_none_or(|since| kept.enqueued_at >= since) && until.is_none_or(|until| kept.enqueued_at < until)
        });
        Ok(Some(page))
    }
}

/// The next positions after the first of `range`, up to its second. With ids, only those of such messages or aggregates.
pub async fn page(outbox: &Database, queue: &Queue, range: (i64, i64), ids: &[String]) -> sqlx::Result<Vec<i64>> {
    let query = sqlx::query("select outbox.page($1, $2, $3, $4, $5)").bind(queue.id).bind(range.0).bind(range.1);
    Ok(outbox.sql.one::<(Vec<i64>,)>(query.bind(ids).bind(PAGE as i32)).await?.0)
}

/// Those of the positions that have a message.
pub async fn at(outbox: &Database, queue: &Queue, positions: &[i64]) -> sqlx::Result<Vec<Kept>> {
    outbox.sql.all(sqlx::query("select * from outbox.messages_at($1, $2)").bind(queue.id).bind(positions)).await
}

/// The status of each of these messages that the consumer has a row for.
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
