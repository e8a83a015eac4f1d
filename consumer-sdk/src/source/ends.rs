//! The first and last message of the stream, and its label. One task looks them up for all of an instance's partitions.

use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamLabel, StreamState};

use crate::inbound::Mark;

/// How far the broker's clock may be behind the producer's.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);

/// The earliest time at which the broker may have stored a message that was enqueued at `time`. A consumer's start is
/// by the producer's clock, but the stream can only be searched by the broker's.
pub(super) fn with_clock_margin(time: Option<DateTime<Utc>>) -> Option<DateTime<Utc>> {
    time?.checked_sub_signed(CLOCK_MARGIN)
}

#[derive(Debug, Clone)]
pub(crate) struct Ends {
    pub asked_at: Instant,
    pub label: StreamLabel,
    /// The stream has dropped every message up to this sequence.
    pub gone_through: u64,
    pub last: Mark,
    retention_seconds: u64,
    state: StreamState,
}

impl Ends {
    /// The last message may be large, so it is fetched only if the stream has changed since the answer `before`.
    pub async fn ask(stream: &Stream, before: Option<Self>) -> Result<Self, BrokerError> {
        let asked_at = Instant::now();
        let gone = || BrokerError::Unavailable(format!("stream {} is gone; a relay will make it again", stream.name));
        let info = stream.info().await?.ok_or_else(gone)?;
        let label = info.config.label().ok_or_else(gone)?;
        let last = match before.filter(|before| before.state == info.state && before.last.stored_at_nanos.is_some()) {
            Some(before) => before.last,
            None => Mark::at(stream, info.state.last_seq).await?,
        };
        Ok(Self {
            asked_at,
            label,
            gone_through: info.state.first_seq.saturating_sub(1),
            last,
            retention_seconds: info.config.retention_seconds(),
            state: info.state,
        })
    }

    /// For how long after a message's first publication a copy of it can still arrive, or `None` if the stream keeps
    /// messages for ever. `first_enqueued` is when the stream's oldest message was enqueued.
    pub fn copies_can_come_for(&self, first_enqueued: Option<DateTime<Utc>>) -> Option<Duration> {
        // A broker whose clock has been ahead keeps messages for longer than it says.
        let kept_for = first_enqueued.and_then(|time| (Utc::now() - time).to_std().ok()).unwrap_or_default();
        let time =
            self.label.copies_can_come_for(self.retention_seconds.max(kept_for.as_secs()), self.gone_through + 1);
        (time.as_secs() < u64::MAX).then_some(time)
    }

    /// The stream has every message after this sequence. The broker only says how many messages it has, so if there are
    /// holes, they may be anywhere.
    pub(super) fn may_lack_through(&self) -> u64 {
        let has_holes = self.gone_through + self.state.messages < self.state.last_seq;
        if has_holes { self.state.last_seq } else { self.gone_through }
    }

    /// The queue's partition count, if it once was `count` and is higher now.
    pub(super) fn grown_from(&self, count: u16) -> Option<u16> {
        Some(self.label.partitions).filter(|now| *now > count && self.label.counts().any(|former| former == count))
    }
}

impl Mark {
    pub(super) fn stored_at(self) -> Option<DateTime<Utc>> {
        self.stored_at_nanos.map(DateTime::from_timestamp_nanos)
    }

    /// The mark of the message that the stream has at `sequence` now.
    pub(super) async fn at(stream: &Stream, sequence: u64) -> Result<Self, BrokerError> {
        let message = if sequence > 0 { stream.stored(sequence).await? } else { None };
        Ok(Self { sequence, stored_at_nanos: message.and_then(|message| message.time.timestamp_nanos_opt()) })
    }

    /// Whether the stream still has the message that this mark was taken at. A message that has merely expired counts
    /// as still there; one that was lost, or replaced by another, does not.
    pub(super) async fn holds(self, stream: &Stream) -> Result<bool, BrokerError> {
        let found = Self::at(stream, self.sequence).await?;
        if found.stored_at_nanos.is_some() {
            return Ok(found == self);
        }
        let Some(info) = stream.info().await? else { return Ok(false) };
        let was_empty_there = self.stored_at_nanos.is_none() && self.sequence <= info.state.last_seq;
        Ok(was_empty_there || self.sequence < info.state.first_seq)
    }
}
