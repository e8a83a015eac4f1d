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
    pub event_type: String,
    pub correlation_id: Option<String>,
    pub causation_id: Option<String>,
    /// A JSON object.
    pub headers: Option<String>,
    pub deliver_at: Option<DateTime<Utc>>,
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
    let messages = sqlx::query(
        "select position, message_id, event_type, enqueued_at, status, stream_sequence, published_at, deliver_at,
             cancelled_at, erased_at, last_error, outbox.legible(aggregate_type) as aggregate_type,
             outbox.legible(aggregate_id) as aggregate_id, outbox.legible(correlation_id) as correlation_id,
             (select outbox.legible(causation_id) from outbox.message m
              where m.queue_id = $1 and m.position = s.position) as causation_id,
             (select outbox.legible(headers) from outbox.message m
              where m.queue_id = $1 and m.position = s.position) as headers,
             (select m.message_id from outbox.failure f join outbox.message m using (queue_id, position)
              where f.queue_id = $1
                  and (f.aggregate_id, f.aggregate_type) = (s.aggregate_id, s.aggregate_type)) as blocker
         from outbox.message_status s where queue_id = $1 and message_id = any($2)",
    );
    let actions = sqlx::query(
        "select message_id, acted_at as at, action as what, format('by %s: %s', actor, reason) as detail,
             false as failed
         from outbox.action where queue_id = $1 and message_id = any($2) order by id limit 1000",
    );
    let (messages, actions) = (messages.bind(queue.id).bind(ids), actions.bind(queue.id).bind(ids));
    Ok(tokio::try_join!(outbox.sql.all(messages), outbox.sql.all(actions))?)
}

pub(super) async fn inbox_side(
    consumer: &Consumer,
    ids: &[&str],
) -> anyhow::Result<(Vec<InboxRow>, Vec<Event>, Vec<Correction>)> {
    let Some(inbox) = &consumer.inbox else { return Ok(Default::default()) };
    let messages = sqlx::query(
        "select s.*, b.message_id as blocker, b.last_error is not null as blocker_has_failed,
             (select answer from inbox.failed_claim f where f.consumer_id = $1 and f.message_id = s.message_id) as failed_claim
         from inbox.message_status s
         left join lateral (
             select message_id, last_error from inbox.parked p
             where s.status = 'held' and p.holds
                 and (p.aggregate_id, p.aggregate_type, p.consumer_id) = (s.aggregate_id, s.aggregate_type, $1)
             order by rank, arrival limit 1) b on true
         where s.consumer_id = $1 and s.message_id = any($2)",
    );
    let events = sqlx::query(
        "select e.* from unnest($2) wanted (id) cross join lateral (
             (select message_id, started_at as at, 'attempt ' || number as what,
                  coalesce('failed: ' || error, 'succeeded: ' || answer, 'succeeded') as detail,
                  error is not null as failed
              from inbox.attempt where consumer_id = $1 and message_id = wanted.id order by number desc limit $3)
             union all
             (select message_id, acted_at, action, format('by %s: %s', actor, reason), false
              from inbox.action a where consumer_id = $1 and message_id = wanted.id order by a.id desc limit $3)
         ) e order by at",
    );
    let (messages, events) = (messages.bind(inbox.id).bind(ids), events.bind(inbox.id).bind(ids).bind(ATTEMPTS_SHOWN));
    let corrections = sqlx::query(
        "select c.* from unnest($2) wanted (id) cross join lateral (
             select message_id, acted_at as at, old_value as original, new_value as corrected from inbox.action a
             where consumer_id = $1 and message_id = wanted.id and aggregate_id is not null order by a.id desc limit 3
         ) c order by at",
    );
    let sql = &inbox.database.sql;
    Ok(tokio::try_join!(sql.all(messages), sql.all(events), sql.all(corrections.bind(inbox.id).bind(ids)))?)
}
