//! Walks through a queue's kept messages a page at a time, with what each consumer's inbox says of them.

use std::collections::HashMap;

use anyhow::ensure;
use chrono::{DateTime, TimeDelta, Utc};

use super::Database;
use super::consumers::Inbox;
use super::queues::Queue;
use crate::output::moment;
use crate::typed;

pub const PAGE: usize = 5000;
/// Positions are in the order of enqueue times unless the clock is set back. The search for a time allows for a step
/// back of this size.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);

// A range of enqueue times, by default all that the outbox keeps. These are also flags of `audit` and `replay`, whose
// help a doc comment here would replace.
#[derive(Clone, Copy, clap::Args)]
pub struct Period {
    /// Enqueued since then: 2h, a date, or RFC 3339 [default: all that the outbox keeps]
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub since: Option<DateTime<Utc>>,
    /// Enqueued before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub until: Option<DateTime<Utc>>,
}

impl Period {
    pub fn check(&self) -> anyhow::Result<()> {
        let (Some(since), end) = (self.since, self.until.unwrap_or_else(Utc::now)) else { return Ok(()) };
        ensure!(since < end, "the period is empty: --since is {}, which is not before {}", moment(since), moment(end));
        Ok(())
    }
}

/// A message that the outbox keeps, without its content. `jetbox tail --json` prints the fields that are serialized.
#[derive(serde::Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Kept {
    #[serde(skip)]
    pub position: i64,
    pub message_id: String,
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    #[serde(rename = "outboxStatus")]
    pub status: String,
    #[serde(skip)]
    pub stream_sequence: Option<i64>,
    #[serde(skip)]
    pub published_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub erased_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub deliver_at: Option<DateTime<Utc>>,
}

/// Calls `visit` with each page of the period's messages, in order. If there are `ids`, it takes only the messages and
/// aggregates with those ids. A page may be empty.
pub async fn each_page(
    outbox: &Database,
    queue: &Queue,
    (ids, &Period { since, until }): (&[String], &Period),
    mut visit: impl AsyncFnMut(Vec<Kept>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    // The last position is fixed at the start, so that the scan ends even while producers go on.
    let ends = "select coalesce(outbox.position_before($1, $2), 0),
        coalesce(outbox.position_before($1, $3), outbox.position_from_end($1, 0), 0)";
    let ends = sql!(ends, queue.id, since.map(|time| time - CLOCK_MARGIN), until.map(|time| time + CLOCK_MARGIN));
    let (mut after, last) = outbox.sql.one(ends).await?;
    while after < last {
        let positions = page(outbox, queue, (after, last), ids).await?;
        after = positions.get(PAGE - 1).copied().unwrap_or(last);
        let mut page = at(outbox, queue, &positions).await?;
        page.retain(|kept| since <= Some(kept.enqueued_at) && until.is_none_or(|until| kept.enqueued_at < until));
        visit(page).await?;
    }
    Ok(())
}

/// The next page of positions in `range`, which excludes its start and includes its end. With `ids`, it has only the
/// messages and aggregates with those ids.
pub async fn page(outbox: &Database, queue: &Queue, range: (i64, i64), ids: &[String]) -> sqlx::Result<Vec<i64>> {
    let query = sql!("select outbox.page($1, $2, $3, $4, $5)", queue.id, range.0, range.1, ids, PAGE as i32);
    Ok(outbox.sql.one::<(Vec<i64>,)>(query).await?.0)
}

/// The messages at these positions. A position with no message is left out.
pub async fn at(outbox: &Database, queue: &Queue, positions: &[i64]) -> sqlx::Result<Vec<Kept>> {
    outbox.sql.all(sql!("select * from outbox.messages_at($1, $2)", queue.id, positions)).await
}

/// The status of each of these messages that the consumer has a row for.
pub async fn statuses_in(inbox: &Inbox, ids: Vec<&str>) -> anyhow::Result<HashMap<String, String>> {
    if ids.is_empty() {
        return Ok(HashMap::new());
    }
    let sql = "select message_id, status from inbox.message_status where consumer_id = $1 and message_id = any($2)";
    Ok(HashMap::from_iter(inbox.database.sql.all(sql!(sql, inbox.id, ids).persistent(false)).await?))
}
