//! What the two databases hold about some messages.

use chrono::{DateTime, Utc};
use sqlx::FromRow;

use super::Correction;
use crate::query::Database;
use crate::query::consumers::Consumer;
use crate::query::queues::Queue;
use crate::query::scan::Kept;

const ATTEMPTS_SHOWN: i64 = 20;

#[derive(FromRow)]
pub(super) struct OutboxRow {
    #[sqlx(flatten)]
    pub kept: Kept,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    /// A JSON object.
    pub headers: Option<String>,
    pub content_type: Option<String>,
    pub cancelled_at: Option<DateTime<Utc>>,
    pub last_error: Option<String>,
    pub blocker: Option<String>,
}

#[derive(FromRow)]
pub(super) struct InboxRow {
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub correlation_id: Option<String>,
    pub status: String,
    pub attempts: i32,
    /// 0 if it was never delivered: its id was imported, or it was erased first.
    pub stream_sequence: i64,
    pub last_error: Option<String>,
    pub enqueued_at: DateTime<Utc>,
    pub delivered_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    pub due_at: Option<DateTime<Utc>>,
    pub blocker: Option<String>,
    pub blocker_has_failed: bool,
    /// The error that the application answered, if it claimed the message and then failed.
    pub failed_claim: Option<String>,
}

/// An attempt, or an operator's action.
#[derive(FromRow)]
pub(super) struct Event {
    pub message_id: String,
    pub at: DateTime<Utc>,
    pub what: String,
    pub detail: String,
    pub failed: bool,
}

pub(super) async fn outbox_side(
    outbox: &Database,
    queue: &Queue,
    ids: &[&str],
) -> anyhow::Result<(Vec<OutboxRow>, Vec<Event>)> {
    let messages = "select * from outbox.message_report where queue_id = $1 and message_id = any($2)";
    let actions = "select message_id, acted_at as at, action as what, format('by %s: %s', actor, reason) as detail,
             false as failed
         from outbox.history where owner_id = $1 and message_id = any($2) order by id limit 1000";
    let ask = |sql: &'static str| sql!(sql, queue.id, ids);
    Ok(tokio::try_join!(outbox.sql.all(ask(messages)), outbox.sql.all(ask(actions)))?)
}

pub(super) async fn inbox_side(
    consumer: &Consumer,
    ids: &[&str],
) -> anyhow::Result<(Vec<InboxRow>, Vec<Event>, Vec<Correction>)> {
    let Some(inbox) = &consumer.inbox else { return Ok(Default::default()) };
    let messages = "select * from inbox.message_report where consumer_id = $1 and message_id = any($2)";
    let events = "select e.* from unnest($2) wanted (id) cross join lateral (
             (select message_id, started_at as at, 'attempt ' || number as what,
                  coalesce('failed: ' || error, 'succeeded: ' || answer, 'succeeded') as detail,
                  error is not null as failed
              from inbox.attempt_report where consumer_id = $1 and message_id = wanted.id order by number desc limit $3)
             union all
             (select message_id, acted_at, action, format('by %s: %s', actor, reason), false
              from inbox.history a where owner_id = $1 and message_id = wanted.id order by a.id desc limit $3)
         ) e order by at";
    let corrections = "select c.* from unnest($2) wanted (id) cross join lateral (
             select message_id, acted_at as at, old_value as original, new_value as corrected from inbox.history a
             where owner_id = $1 and message_id = wanted.id and has_payloads order by a.id desc limit 3
         ) c order by at";
    let (sql, ask) = (&inbox.database.sql, |sql: &'static str| sql!(sql, inbox.id, ids));
    Ok(tokio::try_join!(sql.all(ask(messages)), sql.all(ask(events).bind(ATTEMPTS_SHOWN)), sql.all(ask(corrections)))?)
}
