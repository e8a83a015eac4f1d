//! The two ends of the stream, looked up once for all of an instance's partitions.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stream, StreamLabel, StreamState};
use jetbox_runtime::trouble::Work;

use crate::inbound::Mark;

const TICK: Duration = Duration::from_millis(500);
/// How far the broker's clock may be behind the producer's. A start time is by the second, and is found by the first.
pub(super) const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);

#[derive(Debug, Clone)]
pub(crate) struct Ends {
    pub asked_at: Instant,
    pub label: StreamLabel,
    /// The stream has dropped everything up to here.
    pub gone_through: u64,
    pub last: Mark,
    retention_seconds: u64,
    state: StreamState,
}

impl Ends {
    /// The last message may be large, so it is fetched only if the stream has changed since the ends `before`.
    pub async fn ask(stream: &Stream, before: Option<Self>) -> Result<Self, BrokerError> {
        let asked_at = Instant::now();
        let info = stream.info().await?;
        let Some((label, info)) = info.and_then(|info| Some((info.config.label()?, info))) else {
            return Err(BrokerError::Unavailable(format!(
                "stream {} is gone; a relay will make it again",
                stream.name
            )));
        };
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

    /// After a message's first publication, given when the stream's first one was enqueued. `None` if the stream keeps
    /// messages for ever.
    pub fn copies_can_come_for(&self, first_enqueued: Option<DateTime<Utc>>) -> Option<Duration> {
        // A broker whose clock has been ahead keeps messages for longer than it says.
        let kept_for = first_enqueued.and_then(|time| (Utc::now() - time).to_std().ok()).unwrap_or_default();
        let time =
            self.label.copies_can_come_for(self.retention_seconds.max(kept_for.as_secs()), self.gone_through + 1);
        (time.as_secs() < u64::MAX).then_some(time)
    }

    /// The stream has every message after this sequence. The broker counts its holes, and does not say where they are.
    pub(super) fn may_lack_through(&self) -> u64 {
        let has_holes = self.gone_through + self.state.messages < self.state.last_seq;
        if has_holes { self.state.last_seq } else { self.gone_through }
    }

    pub(super) fn grown_from(&self, count: u16) -> Option<u16> {
        Some(self.label.partitions).filter(|now| *now > count && self.label.counts().any(|former| former == count))
    }
}

impl Mark {
    pub(super) fn stored_at(self) -> Option<DateTime<Utc>> {
        self.stored_at_nanos.map(DateTime::from_timestamp_nanos)
    }

    pub(super) async fn at(stream: &Stream, sequence: u64) -> Result<Self, BrokerError> {
        let message = if sequence > 0 { stream.message(sequence).await? } else { None };
        Ok(Self { sequence, stored_at_nanos: message.and_then(|message| message.time.timestamp_nanos_opt()) })
    }

    /// Whether the stream still has the history that this mark was taken in. An expired message is no mismatch.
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

/// The latest answer. `None` while the stream cannot be reached.
#[derive(Clone, Default)]
pub(crate) struct LatestEnds(Arc<Mutex<Option<Ends>>>);

impl LatestEnds {
    pub fn get(&self) -> Option<Ends> {
        self.0.lock().unwrap().clone()
    }

    pub(super) fn may_lack_through(&self) -> u64 {
        self.0.lock().unwrap().as_ref().map_or(0, Ends::may_lack_through)
    }

    /// The queue's partition count, if it has grown from this one.
    pub fn grown_from(&self, count: u16) -> Option<u16> {
        self.0.lock().unwrap().as_ref()?.grown_from(count)
    }

    /// This is the instance's test of contact with the broker: a server that is cut off still answers pings.
    pub async fn watch(self, stream: Stream, work: Work) {
        loop {
            let ends = Ends::ask(&stream, self.get()).await;
            ends.as_ref().map_or_else(|error| work.broker_failed(error), |_| work.succeeded());
            *self.0.lock().unwrap() = ends.ok();
            tokio::time::sleep(TICK).await;
        }
    }
}
