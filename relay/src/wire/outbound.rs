//! A message in its wire form.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName, HeaderValue, Subject};
use bytes::{Bytes, BytesMut};
use chrono::{DateTime, Utc};
use jetbox_core::{Fields, wire};
use jetbox_runtime::log::Stamp;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::target::Target;

const SHARED_BUFFER: usize = 32 << 10;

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
    pub headers: Option<&'a str>,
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
    /// The hash that gives the aggregate's partition.
    pub hash: u32,
    pub tag: i32,
    pub is_replay: bool,
    pub id: String,
    pub subject: Subject,
    pub body: Bytes,
    /// Why it can never be sent, if its row cannot be read.
    pub unreadable: Option<Box<str>>,
    pub traceparent: Option<Box<str>>,
    /// The message's own headers, as the JSON within `body`.
    own_headers: Bytes,
}

/// The tag is new for each repair and replay, or the broker would swallow those copies as duplicates.
pub(crate) fn nats_message_id(tag: i32, message_id: &str) -> String {
    let mut id = String::with_capacity(9 + message_id.len());
    let _ = write!(id, "{tag:08x}:");
    id + message_id
}

/// From 1 up. It differs with the position too, for an id may be used again within the broker's duplicate window.
fn tag_of(generation: i32, position: i64) -> i32 {
    (position.wrapping_add(generation.into()).rem_euclid(i32::MAX.into()) + 1) as i32
}

fn hash(aggregate: (&[u8], &[u8])) -> u64 {
    let mut hasher = DefaultHasher::new();
    aggregate.hash(&mut hasher);
    hasher.finish()
}

fn safe_headers(json: &[u8]) -> Option<BTreeMap<&str, String>> {
    let headers: BTreeMap<&str, String> = serde_json::from_slice(json).ok()?;
    wire::are_safe_headers(&headers).then_some(headers)
}

impl Stored<'_> {
    /// The first column that `outbox.enqueue` would have refused. A producer can write a row without those checks, and
    /// its text must not reach a subject, a header or the envelope's JSON.
    pub fn first_invalid(&self) -> Option<&'static str> {
        let fields = Fields {
            event_type: self.event_type,
            event_version: self.event_version,
            aggregate_type: self.aggregate_type,
            aggregate_id: self.aggregate_id,
            message_id: Some(self.message_id),
            occurred_at: Some(self.occurred_at),
            correlation_id: self.correlation_id,
            causation_id: self.causation_id,
            traceparent: self.traceparent,
        };
        let has_json = self.payload.is_none_or(|payload| serde_json::from_str::<IgnoredAny>(payload).is_ok());
        let has_safe_headers = self.headers.is_none_or(|headers| safe_headers(headers.as_bytes()).is_some());
        fields.first_invalid().or((!has_json).then_some("payload")).or((!has_safe_headers).then_some("headers"))
    }
}

impl Outbound {
    /// It takes its turn in its aggregate, and fails there.
    pub fn unreadable(position: i64, aggregate: (&[u8], &[u8]), replay_tag: Option<i32>, why: String) -> Self {
        Self {
            position,
            aggregate: hash(aggregate),
            hash: 0,
            tag: 0,
            is_replay: replay_tag.is_some(),
            id: String::new(),
            subject: Subject::from_static(""),
            body: Bytes::new(),
            unreadable: Some(why.into()),
            traceparent: None,
            own_headers: Bytes::new(),
        }
    }

    pub fn partition(&self, partitions: u16) -> u16 {
        (self.hash % u32::from(partitions)) as u16
    }

    /// Made at the last moment, because a page's worth of them would be most of the relay's allocations.
    pub fn headers(&self, stamp: Stamp) -> HeaderMap {
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(&self.id));
        headers.insert(HeaderName::from_static(wire::POSITION_HEADER), HeaderValue::from(self.position));
        stamp.write(&mut headers);
        if let Some(traceparent) = &self.traceparent {
            headers.insert(HeaderName::from_static(wire::TRACEPARENT_HEADER), HeaderValue::from_lossy(traceparent));
        }
        if !self.own_headers.is_empty() {
            for (name, value) in safe_headers(&self.own_headers).expect("they were checked when it was made") {
                headers.insert(name, HeaderValue::from_lossy(&value));
            }
        }
        headers
    }

    /// Of its body and its own headers, which the broker stores twice.
    pub fn size(&self) -> usize {
        self.body.len() + self.own_headers.len()
    }
}

/// Makes the messages of one page, which share their buffers and subjects.
pub(crate) struct Encoder<'a> {
    /// `None` for messages that go to a consumer directly, and need no subject.
    target: Option<&'a Target>,
    scratch: Vec<u8>,
    bodies: BytesMut,
    subjects: HashMap<(u16, &'a str), Subject>,
}

impl<'a> Encoder<'a> {
    pub fn new(target: Option<&'a Target>) -> Self {
        Self { target, scratch: Vec::new(), bodies: BytesMut::new(), subjects: HashMap::new() }
    }

    /// `left` is about how many more there will be. No column may be [invalid](Stored::first_invalid).
    pub fn encode(&mut self, stored: &Stored<'a>, left: usize) -> Outbound {
        let Self { target, scratch, bodies, subjects } = self;
        scratch.clear();
        serde_json::to_writer(&mut *scratch, stored).expect("strings, numbers and times are always JSON");
        let mut own_headers = 0..0;
        if let Some(headers) = stored.headers.map(str::as_bytes) {
            scratch.pop();
            scratch.extend_from_slice(b",\"headers\":");
            own_headers = scratch.len()..scratch.len() + headers.len();
            scratch.extend_from_slice(headers);
            scratch.push(b'}');
        }
        // Spliced in, because it must arrive byte for byte.
        let parts: [&[u8]; 4] = match stored.payload {
            Some(payload) => [&scratch[..scratch.len() - 1], b",\"payload\":", payload.as_bytes(), b"}"],
            None => [scratch, b"", b"", b""],
        };
        let length = parts.iter().map(|part| part.len()).sum();
        if bodies.capacity() < length {
            *bodies = BytesMut::with_capacity((length * (left + 1)).min(SHARED_BUFFER).max(length));
        }
        parts.iter().for_each(|part| bodies.extend_from_slice(part));

        // A replay's tag changes with the generation too: the broker may remember the id of a copy that it has lost.
        let tag = tag_of(target.map_or(0, |target| target.label.generation) ^ stored.tag.unwrap_or(0), stored.position);
        let crc = wire::aggregate_hash(stored.aggregate_type, stored.aggregate_id);
        let subject = target.map_or(Subject::from_static(""), |target| {
            let partition = (crc % u32::from(target.label.partitions)) as u16;
            let subject = || target.namespace.subject(&target.queue, partition, stored.event_type).into();
            subjects.entry((partition, stored.event_type)).or_insert_with(subject).clone()
        });
        let body = bodies.split().freeze();
        Outbound {
            position: stored.position,
            aggregate: hash((stored.aggregate_type.as_bytes(), stored.aggregate_id.as_bytes())),
            id: nats_message_id(tag, stored.message_id),
            hash: crc,
            subject,
            own_headers: body.slice(own_headers),
            body,
            unreadable: None,
            traceparent: stored.traceparent.filter(|text| !jetbox_core::trace_context::is_void(text)).map(Into::into),
            is_replay: stored.tag.is_some(),
            tag,
        }
    }
}
