//! The first sign that a database is a copy: the stream has messages that its outbox never had.

use chrono::{DateTime, Utc};
use jetbox_core::{Envelope, wire};

use super::numbering::Stamp;
use crate::BrokerError;
use crate::nats::{Stream, StreamState};
use crate::postgres::Connections;

/// How many deleted messages, and messages of other publishers, are stepped over at the stream's end.
const MOST_STEPS: usize = 200;

/// The last message that a relay has put on a stream.
#[derive(Debug)]
pub struct Tail {
    pub number: i64,
    pub stored_at: DateTime<Utc>,
    envelope: Envelope,
    /// When the first message past the outbox's anchor was stored.
    unrecorded_since: DateTime<Utc>,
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

/// Whether the database lacks more of the stream than a failover explains, and no operator has adopted that.
pub async fn is_behind(outbox: &Connections, queue_id: i32, tail: &Tail) -> sqlx::Result<bool> {
    let query = sqlx::query("select outbox.is_behind($1, $2, $3, $4, $4 - $5)").bind(queue_id);
    let query = query.bind(&tail.envelope.message_id).bind(tail.envelope.enqueued_at).bind(tail.stored_at);
    outbox.one(query.bind(tail.unrecorded_since)).await.map(|(is_behind,)| is_behind)
}
