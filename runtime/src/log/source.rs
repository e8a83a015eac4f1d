//! Finds the last message that a relay has put on a stream. If the outbox never had that message, its database is a
//! copy.

use chrono::{DateTime, Utc};
use jetbox_core::{Envelope, wire};

use super::numbering::Stamp;
use crate::broker::BrokerError;
use crate::nats::{Stream, StreamState};

/// The search steps back over at most this many deleted messages, or messages of other publishers.
const MOST_STEPS: usize = 200;

/// The last message that a relay has put on a stream.
#[derive(Debug)]
pub struct Tail {
    pub number: i64,
    pub stored_at: DateTime<Utc>,
    pub(crate) envelope: Envelope,
    /// When the first message past the outbox's anchor was stored.
    pub(crate) unrecorded_since: DateTime<Utc>,
}

impl Tail {
    pub async fn find(stream: &Stream, state: &StreamState, anchor: Option<i64>) -> Result<Option<Self>, BrokerError> {
        for sequence in (state.first_seq.max(1)..=state.last_seq).rev().take(MOST_STEPS) {
            let found = stream.message(sequence).await?;
            if let Some(last) = found.filter(|found| found.headers.get(wire::POSITION_HEADER).is_some())
                && let Ok(envelope) = Envelope::from_slice(&last.payload)
            {
                let after = anchor.unwrap_or(0).unsigned_abs();
                let first = if after < sequence { stream.next_message(after + 1, ">").await? } else { None };
                return Ok(Some(Self {
                    number: Stamp::read(&last.headers).map_or(0, |stamp| stamp.number),
                    stored_at: last.time,
                    unrecorded_since: first.map_or(last.time, |first| first.time),
                    envelope,
                }));
            }
        }
        Ok(None)
    }
}
