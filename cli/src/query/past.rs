//! How far back a new or reset consumer reaches: as far as the outbox or the stream does.

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::nats::StreamInfo;

use super::Deployment;
use super::queues::Queue;
use super::stream::StreamView;

pub struct Past {
    /// When the oldest published message was enqueued.
    pub oldest: Option<DateTime<Utc>>,
    /// How many messages the outbox or the stream has, whichever has more.
    pub messages: u64,
    /// Messages that were enqueued up to this time may be gone from both. `None` if none is.
    pub gone_through: Option<DateTime<Utc>>,
}

impl Past {
    /// For a consumer of a foreign stream, which has run since `first_start`.
    pub fn of_foreign(StreamInfo { state, created, .. }: &StreamInfo, first_start: DateTime<Utc>) -> Self {
        let oldest = (state.messages > 0).then_some(state.first_ts);
        let gone_through = match oldest {
            // The broker does not say when the messages in its holes were stored.
            _ if state.holes() > 0 => Some(state.last_ts),
            Some(oldest) if state.first_seq > 1 => Some(oldest - TimeDelta::microseconds(1)),
            None if state.last_seq > 0 => Some(Utc::now()),
            _ => created.filter(|created| *created > first_start),
        };
        Self { oldest, messages: state.messages, gone_through }
    }

    pub async fn of(deployment: &Deployment, queue: &Queue, view: &StreamView) -> anyhow::Result<Self> {
        let sql = "select messages, first_enqueued_at from outbox.backlog($1, array[$2], 'infinity')";
        let query = sql!(sql, queue.id, queue.pruned_number.max(0));
        let (kept, in_outbox): (i64, Option<DateTime<Utc>>) = deployment.outbox()?.sql.one(query).await?;
        let on_stream = view.stream.next_enqueued(0, ">").await?;
        let oldest = on_stream.into_iter().chain(in_outbox).min();
        // A message that the outbox has pruned exists only on the stream, which may have dropped it since the relay
        // last checked.
        let state = view.info.as_ref().map(|info| &info.state);
        let before_oldest = oldest.map_or(queue.pruned_through, |oldest| Some(oldest - TimeDelta::microseconds(1)));
        let dropped = queue.pruned_through.min(before_oldest).filter(|_| state.is_none_or(|state| state.first_seq > 1));
        let messages = kept.unsigned_abs().max(state.map_or(0, |state| state.messages));
        Ok(Self { oldest, messages, gone_through: dropped.max(queue.forgotten_at.min(queue.pruned_through)) })
    }
}
