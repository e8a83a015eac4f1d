//! One dead letter or failed publish: what it is, and retrying or discarding it.

use chrono::{DateTime, Utc};
use jetbox_consumer::{Attempt, DeadLetter, DeadLetterFilter, Inbox};
use jetbox_relay::{FailedPublish, FailedPublishes};
use serde::Serialize;

use super::{Action, hash};
use crate::query::{Author, Database};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// `deadLetter`, `retrying` or `failedPublish`.
    pub kind: &'static str,
    pub queue: String,
    /// Null for a failed publish.
    pub consumer: Option<String>,
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub error: String,
    pub failed_at: DateTime<Utc>,
    pub held: i64,
    #[serde(skip)]
    pub database: Database,
    /// A hash that stays the same when it fails again, and that no other message has.
    #[serde(skip)]
    pub(super) key: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub entry: Entry,
    pub attempts: Vec<Attempt>,
    /// The ids of the first twenty messages that it holds.
    pub followers: Vec<String>,
    /// The whole message for a dead letter, and the payload for a failed publish. Bytes that are not UTF-8 are lost.
    pub body: String,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Entry {
    pub(super) fn of_letter(letter: DeadLetter, database: &Database) -> Self {
        let key = hash((&database.label, "inbox", letter.cursor, &letter.message_id));
        let DeadLetter {
            queue,
            consumer,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            ..
        } = letter;
        let (kind, consumer, database) =
            (if letter.retrying { "retrying" } else { "deadLetter" }, Some(consumer), database.clone());
        Self {
            kind,
            queue,
            consumer,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            database,
            key,
        }
    }

    pub(super) fn of_publish(publish: FailedPublish, database: &Database) -> Self {
        let key = hash((&database.label, "outbox", publish.cursor, &publish.message_id));
        let FailedPublish { queue, message_id, error, failed_at, held, .. } = publish;
        let (event_type, aggregate_type, aggregate_id) =
            (Some(publish.event_type), Some(publish.aggregate_type), Some(publish.aggregate_id));
        let (kind, database) = ("failedPublish", database.clone());
        Self {
            kind,
            queue,
            consumer: None,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            database,
            key,
        }
    }

    /// The inbox applies the filter itself; failed publishes are few, and are filtered here.
    pub(super) fn fits(&self, filter: &DeadLetterFilter) -> bool {
        let is = |wanted: &String, value: &Option<String>| {
            value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        filter.queue.as_ref().is_none_or(|queue| *queue == self.queue)
            && (filter.ids.is_empty()
                || filter.ids.iter().any(|id| *id == self.message_id || Some(id) == self.aggregate_id.as_ref()))
            && filter.event_type.as_ref().is_none_or(|wanted| is(wanted, &self.event_type))
            && filter
                .error_contains
                .as_ref()
                .is_none_or(|text| self.error.to_lowercase().contains(&text.to_lowercase()))
            && filter.since.is_none_or(|since| self.failed_at >= since)
            && filter.until.is_none_or(|until| self.failed_at < until)
    }

    /// False if it has been resolved meanwhile.
    pub(super) async fn act(&self, action: Action, Author { actor, reason }: &Author) -> anyhow::Result<bool> {
        let Self { queue, message_id: id, database, .. } = self;
        let (inbox, outbox) = (Inbox::new(database.pool.clone()), FailedPublishes::new(database.pool.clone()));
        match (&self.consumer, action) {
            (Some(consumer), Action::Retry) => database.in_time(inbox.retry(consumer, queue, id, actor, reason)).await,
            (Some(consumer), Action::Discard) => {
                database.in_time(inbox.discard(consumer, queue, id, actor, reason)).await
            }
            (None, Action::Retry) => database.in_time(outbox.retry(queue, id, actor, reason)).await,
            (None, Action::Discard) => database.in_time(outbox.discard(queue, id, actor, reason)).await,
        }
    }

    pub async fn detail(self) -> anyhow::Result<Detail> {
        let Self { queue, message_id: id, database, .. } = &self;
        let (attempts, bytes, followers) = if let Some(consumer) = &self.consumer {
            let inbox = Inbox::new(database.pool.clone());
            let followers = sqlx::query(
                "select h.message_id::text from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
                 join inbox.parked h using (consumer_id, aggregate_id, aggregate_type)
                 where c.queue = $1 and p.message_id = $2 and c.name = $3
                     and p.holds and not h.dead and (h.rank, h.arrival) > (p.rank, p.arrival)
                 order by h.rank, h.arrival limit 20",
            );
            let attempts = database.in_time(inbox.attempts(consumer, queue, id)).await?;
            (
                attempts,
                database.in_time(inbox.body(consumer, queue, id)).await?,
                followers.bind(queue).bind(id).bind(consumer),
            )
        } else {
            let payload = sqlx::query(
                "select convert_to(outbox.legible(payload), 'UTF8') from outbox.message
                 where queue_id = (select outbox.queue_id($1)) and message_id = $2",
            );
            let payload: Option<(Option<Vec<u8>>,)> = database.sql.optional(payload.bind(queue).bind(id)).await?;
            let followers = sqlx::query(
                "select message_id::text from outbox.message_status
                 where queue = $1 and aggregate_id = $2 and aggregate_type = $3 and status = 'held'
                 order by position limit 20",
            );
            (
                Vec::new(),
                payload.and_then(|(payload,)| payload),
                followers.bind(queue).bind(&self.aggregate_id).bind(&self.aggregate_type),
            )
        };
        let followers = database.sql.all::<(String,)>(followers).await?.into_iter().map(|(id,)| id).collect();
        let bytes = bytes.unwrap_or_default();
        Ok(Detail { attempts, followers, body: String::from_utf8_lossy(&bytes).into_owned(), bytes, entry: self })
    }
}
