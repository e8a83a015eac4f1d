//! A message with its envelope read and its handler found. It is *fresh* if it has come straight from the broker or the
//! relay, and *parked* if it has been loaded from `inbox.parked`.

use std::sync::Arc;
use std::time::Instant;

use async_nats::HeaderMap;
use bytes::Bytes;
use chrono::{DateTime, Datelike, Utc};
use jetbox_core::{Envelope, wire};
use sha2::{Digest, Sha256};

use super::fingerprint::fingerprint;
use super::routes::{BoundHandler, Route, Routes};
use super::tenant::Tenant;
use crate::decide::History;

pub(crate) struct Received {
    /// The message id, or a hash of bytes that are no envelope.
    pub id: String,
    pub envelope: Option<Arc<Envelope>>,
    /// A hash of the event, which tells it from another event with the same id.
    pub fingerprint: Option<i64>,
    pub route: Route,
    pub tenant: Tenant,
    pub body: Bytes,
    /// Its position in the outbox. Only a fresh message from a relay has one.
    pub position: Option<i64>,
    pub sequence: i64,
    pub enqueued_at: DateTime<Utc>,
    pub delivered_at: DateTime<Utc>,
    /// `None` for a fresh message.
    pub parked: Option<ParkedRow>,
}

/// Tells one delivery of a message from any other.
#[derive(PartialEq)]
pub(crate) struct Delivery(i64, DateTime<Utc>);

/// A message's row in `inbox.parked`, as it was when it was read.
pub(crate) struct ParkedRow {
    /// The row's `updated_at`. The claim fails if that has changed, as after an operator has discarded the message.
    pub version: DateTime<Utc>,
    pub history: History,
    /// When its last attempt failed, if it has had one.
    pub failed_at: Option<Instant>,
    /// Set if a different event had used its id before.
    pub is_reused: bool,
}

impl Received {
    /// For a message from the stream, with its NATS headers.
    pub fn delivered(
        routes: &Routes,
        headers: Option<&HeaderMap>,
        body: Bytes,
        sequence: u64,
        stored_at: DateTime<Utc>,
    ) -> Self {
        let header = |name| Some(headers?.get(name)?.as_str());
        let position = header(wire::POSITION_HEADER).and_then(|position| position.parse().ok());
        let traceparent = Self::traceparent_in(header(wire::TRACEPARENT_HEADER));
        Self { position, ..Self::new(routes, body, traceparent, sequence.cast_signed(), stored_at) }
    }

    /// The value of a `traceparent` header, if it is fit for a log and for another header.
    pub fn traceparent_in(header: Option<&str>) -> Option<String> {
        header.filter(|text| text.len() <= 128 && text.bytes().all(|byte| byte.is_ascii_graphic())).map(str::to_owned)
    }

    /// `stored_at` is used as the enqueue time if the envelope has none.
    pub fn new(
        routes: &Routes,
        body: Bytes,
        traceparent: Option<String>,
        sequence: i64,
        stored_at: DateTime<Utc>,
    ) -> Self {
        let (id, envelope, route) = match Envelope::from_slice(&body) {
            Ok(mut envelope) => {
                envelope.traceparent = traceparent.filter(|text| !jetbox_core::trace_context::is_void(text));
                let envelope = Arc::new(envelope);
                (envelope.message_id.clone(), Some(envelope.clone()), routes.route(&envelope))
            }
            Err(error) => (hash(&body), None, Route::Unreadable(error.to_string())),
        };
        let enqueued_at = envelope.as_ref().and_then(|envelope| envelope.enqueued_at);
        // chrono reads years that PostgreSQL cannot store, and such a message could not even be parked.
        let enqueued_at = enqueued_at.filter(|time| (1..=9999).contains(&time.year())).map_or(stored_at, Into::into);
        Self {
            id,
            fingerprint: envelope.as_deref().map(fingerprint),
            tenant: Tenant::of(envelope.as_deref(), routes.tenant_header.as_deref()),
            envelope,
            route,
            body,
            position: None,
            sequence,
            enqueued_at,
            delivered_at: Utc::now(),
            parked: None,
        }
    }

    pub fn delivery(&self) -> Delivery {
        Delivery(self.sequence, self.delivered_at)
    }

    /// The event's hash, if its id alone would give it the idempotency key of a different event: the id was used before,
    /// or an operator has corrected the payload.
    pub fn distinction(&self) -> Option<i64> {
        let (row, present) = (self.parked.as_ref()?, fingerprint(self.envelope.as_ref()?));
        (row.is_reused || self.fingerprint.is_some_and(|original| original != present)).then_some(present)
    }

    pub fn history(&self) -> History {
        self.parked.as_ref().map(|row| row.history).unwrap_or_default()
    }

    /// The number of the attempt that comes next, from 1.
    pub fn attempt(&self) -> u32 {
        self.history().attempts.saturating_add(1)
    }

    pub fn failed_at(&self) -> Option<Instant> {
        self.parked.as_ref()?.failed_at
    }

    pub fn handler(&self) -> Option<&BoundHandler> {
        match &self.route {
            Route::Handle(handler) => Some(handler),
            _ => None,
        }
    }

    /// The aggregate's type and id.
    pub fn aggregate(&self) -> Option<(&str, &str)> {
        self.aggregate_type().zip(self.aggregate_id())
    }

    pub fn traceparent(&self) -> Option<&str> {
        self.envelope.as_ref()?.traceparent.as_deref()
    }

    pub fn event_type(&self) -> Option<&str> {
        Some(&self.envelope.as_ref()?.event_type)
    }

    pub fn aggregate_type(&self) -> Option<&str> {
        Some(&self.envelope.as_ref()?.aggregate_type)
    }

    pub fn aggregate_id(&self) -> Option<&str> {
        Some(&self.envelope.as_ref()?.aggregate_id)
    }

    pub fn correlation_id(&self) -> Option<&str> {
        self.envelope.as_ref()?.correlation_id.as_deref()
    }
}

fn hash(body: &[u8]) -> String {
    format!("sha256:{}", String::from_iter(Sha256::digest(body).iter().map(|byte| format!("{byte:02x}"))))
}
