//! What has become of one message for one consumer. `trace`, `audit`, `tail` and `replay` all use this, so that they
//! agree.

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use jetbox_core::wire;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

use super::consumers::Consumer;
use super::finding::word;
use super::queues::Queue;
use super::scan::{Kept, statuses_in};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    Processed,
    Ignored,
    Discarded,
    /// Its content was erased before it was processed.
    Erased,
    Retrying,
    Held,
    Dead,
    /// It was enqueued before the time that the consumer starts at.
    BeforeStart,
    /// It is still waiting in the outbox, or was discarded there.
    NotPublished,
    /// The consumer has not reached it yet, and will get it from the stream or else from the outbox.
    InFlight,
    /// It is older than the outcomes that the inbox keeps, so nothing is known.
    Pruned,
    /// The consumer has no record of it, and will not get it.
    Lost,
    NotChecked,
}

impl Fate {
    /// The fate that a status in `inbox.message_status` stands for. The two have the same names.
    pub fn from_status(status: &str) -> Self {
        Self::deserialize(StrDeserializer::<Error>::new(status)).unwrap_or(Self::NotChecked)
    }
}

impl std::fmt::Display for Fate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::BeforeStart => f.write_str("before its start"),
            Self::NotPublished => f.write_str("not published"),
            Self::InFlight => f.write_str("in flight"),
            Self::Pruned => f.write_str("outcome pruned"),
            Self::NotChecked => f.write_str("not checked"),
            one_word => f.write_str(&word(one_word)),
        }
    }
}

impl Kept {
    pub fn partition(&self, queue: &Queue) -> u16 {
        wire::partition(&self.aggregate_type, &self.aggregate_id, queue.partitions as u16)
    }
}

/// For each message, its fate for each consumer.
pub async fn of_page(queue: &Queue, consumers: &[Consumer], page: &[Kept]) -> anyhow::Result<Vec<Vec<Fate>>> {
    let ask = async |consumer: &Consumer| match &consumer.inbox {
        Some(inbox) => statuses_in(inbox, page.iter().map(|kept| kept.message_id.as_str()).collect()).await,
        None => Ok(Default::default()),
    };
    let statuses = try_join_all(Vec::from_iter(consumers.iter().map(ask))).await?;
    let fates = |kept: &Kept| {
        let each = consumers.iter().zip(&statuses);
        each.map(|(consumer, known)| judge(queue, consumer, kept, known.get(&kept.message_id).map(String::as_str)))
            .collect()
    };
    Ok(page.iter().map(fates).collect())
}

pub fn judge(queue: &Queue, consumer: &Consumer, kept: &Kept, status: Option<&str>) -> Fate {
    let Some(inbox) = &consumer.inbox else { return Fate::NotChecked };
    let is_before = |time: Option<DateTime<Utc>>| time.is_some_and(|time| kept.enqueued_at < time);
    let has_passed = |sequence| inbox.has_passed(kept.partition(queue), sequence, kept.published_at);
    match (status, kept.stream_sequence) {
        (Some(status), _) => Fate::from_status(status),
        _ if is_before(inbox.start_at) => Fate::BeforeStart,
        (None, Some(_)) if is_before(inbox.pruned_before) => Fate::Pruned,
        _ if kept.erased_at.is_some() => Fate::Erased,
        (None, None) => Fate::NotPublished,
        (None, Some(sequence)) if has_passed(sequence.unsigned_abs()) => Fate::Lost,
        (None, Some(_)) => Fate::InFlight,
    }
}
