//! A message in its wire form.

use std::hash::{DefaultHasher, Hash, Hasher};

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName, HeaderValue, Subject};
use bytes::Bytes;
use chrono::{DateTime, Utc};
use jetbox_core::wire;
use serde::Serialize;

use crate::stream::Target;

/// A row of `outbox.message`, borrowed from the database's answer.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stored<'a> {
    pub message_id: &'a str,
    pub event_type: &'a str,
    pub event_version: i32,
    pub aggregate_type: &'a str,
    pub aggregate_id: &'a str,
    pub occurred_at: DateTime<Utc>,
    pub enqueued_at: DateTime<Utc>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<&'a str>,
    #[serde(skip)]
    pub traceparent: Option<&'a str>,
    #[serde(skip)]
    pub payload: Option<&'a str>,
    #[serde(skip)]
    pub position: i64,
    /// Set for a replay.
    #[serde(skip)]
    pub tag: Option<i32>,
}

pub(crate) struct Outbound {
    pub position: i64,
    /// A hash: two aggregates that share one merely wait for each other.
    pub aggregate: u64,
    pub tag: i32,
    pub id: String,
    pub subject: Subject,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// The tag is new for each repair and replay, or the broker would swallow those copies as duplicates.
pub(crate) fn nats_message_id(tag: i32, message_id: &str) -> String {
    format!("{tag:08x}:{message_id}")
}

impl Outbound {
    pub fn new(stored: &Stored, target: &Target) -> Self {
        let mut body = Vec::with_capacity(384 + stored.payload.map_or(0, str::len));
        serde_json::to_writer(&mut body, stored).expect("strings, numbers and times are always JSON");
        // Spliced in, not parsed: enqueue has checked it, and it must arrive byte for byte.
        if let Some(payload) = stored.payload {
            body.pop();
            body.extend_from_slice(b",\"payload\":");
            body.extend_from_slice(payload.as_bytes());
            body.push(b'}');
        }

        let tag = stored.tag.unwrap_or(target.label.generation);
        let id = nats_message_id(tag, stored.message_id);
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(&id));
        headers.insert(HeaderName::from_static(wire::POSITION_HEADER), HeaderValue::from(stored.position));
        if let Some(traceparent) = stored.traceparent {
            headers.insert(HeaderName::from_static(wire::TRACEPARENT_HEADER), HeaderValue::from_lossy(traceparent));
        }

        let mut aggregate = DefaultHasher::new();
        (stored.aggregate_type, stored.aggregate_id).hash(&mut aggregate);
        let partition = wire::partition(stored.aggregate_type, stored.aggregate_id, target.label.partitions);
        Self {
            position: stored.position,
            aggregate: aggregate.finish(),
            subject: target.namespace.subject(&target.queue, partition, stored.event_type).into(),
            body: body.into(),
            tag,
            id,
            headers,
        }
    }
}
