//! The two ends of the stream, looked up once for all of an instance's partitions.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::{Stream, Work};

use crate::inbound::Mark;

const TICK: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub(crate) struct Ends {
    pub asked_at: Instant,
    pub generation: i32,
    pub partitions: u16,
    /// Everything up to here has expired.
    pub gone_through: u64,
    pub last: Mark,
    /// The outbox's retention plus the stream's. `None` if the stream keeps messages for ever.
    pub copies_can_come_for: Option<Duration>,
}

impl Ends {
    pub async fn ask(stream: &Stream) -> Result<Self, BrokerError> {
        let asked_at = Instant::now();
        let info = stream.info().await?;
        let Some((label, info)) = info.and_then(|info| Some((info.config.label()?, info))) else {
            return Err(BrokerError::Unavailable(format!(
                "stream {} is gone; a relay will make it again",
                stream.name
            )));
        };
        let stream_retention = u64::try_from(info.config.max_age).ok().filter(|nanos| *nanos > 0);
        let outbox_retention = Duration::from_secs(label.outbox_retention_seconds);
        Ok(Self {
            asked_at,
            generation: label.generation,
            partitions: label.partitions,
            gone_through: info.state.first_seq.saturating_sub(1),
            last: Mark::at(stream, info.state.last_seq).await?,
            copies_can_come_for: stream_retention
                .map(|nanos| outbox_retention.saturating_add(Duration::from_nanos(nanos))),
        })
    }
}

impl Mark {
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

    /// This is the instance's test of contact with the broker: a server that is cut off still answers pings.
    pub async fn watch(self, stream: Stream, work: Work) {
        loop {
            let ends = Ends::ask(&stream).await;
            ends.as_ref().map_or_else(|error| work.broker_failed(error), |_| work.succeeded());
            *self.0.lock().unwrap() = ends.ok();
            tokio::time::sleep(TICK).await;
        }
    }
}
