//! Turns a row of the outbox into the body, subject and headers that the broker gets.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName, HeaderValue, Subject};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::{Bytes, BytesMut};
use chrono::{DateTime, SecondsFormat, Utc};
use jetbox_core::{Fields, content_type, wire};
use jetbox_runtime::log::Stamp;
use serde::de::IgnoredAny;
use serde::{Serialize, Serializer};

use super::target::Target;

/// The bodies of a page share buffers of this size, which saves an allocation for each message.
const SHARED_BUFFER: usize = 32 << 10;

/// A row of `outbox.message`, borrowed from the database's answer. It serializes as the envelope, without the payload
/// and the headers.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Stored<'a> {
    pub message_id: &'a str,
    pub event_type: &'a str,
    pub event_version: i32,
    pub aggregate_type: &'a str,
    pub aggregate_id: &'a str,
    #[serde(serialize_with = "rfc3339")]
    pub occurred_at: DateTime<Utc>,
    #[serde(serialize_with = "rfc3339")]
    pub enqueued_at: DateTime<Utc>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<&'a str>,
    /// Set if the payload is binary, and so in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content_type: Option<&'a str>,
    #[serde(skip)]
    pub traceparent: Option<&'a str>,
    #[serde(skip)]
    pub payload: Option<&'a str>,
    #[serde(skip)]
    pub headers: Option<&'a str>,
    #[serde(skip)]
    pub position: i64,
    /// The tag of the replay request, if this is a replay.
    #[serde(skip)]
    pub tag: Option<i32>,
}

/// A message that is ready to be sent.
#[derive(Default)]
pub(crate) struct Outbound {
    pub position: i64,
    /// The aggregate's hash, which gives its partition and its lane. Two aggregates with the same hash merely wait for
    /// each other.
    pub hash: u32,
    /// The prefix of `id`.
    pub tag: i32,
    pub is_replay: bool,
    /// The `Nats-Msg-Id`.
    pub id: String,
    /// `None` if the message is unreadable, or goes to a consumer directly.
    pub subject: Option<Subject>,
    pub body: Bytes,
    /// Why the message can never be sent, if its row is invalid.
    pub unreadable: Option<Box<str>>,
    pub traceparent: Option<Box<str>>,
    /// The message's own headers, as the JSON within `body`.
    own_headers: Bytes,
}

/// The tag changes with each repair and replay, or the broker would drop those copies as duplicates.
pub(crate) fn nats_message_id(tag: i32, message_id: &str) -> String {
    let mut id = String::with_capacity(9 + message_id.len());
    let _ = write!(id, "{tag:08x}:");
    id + message_id
}

/// A tag is at least 1, since a receipt's tag 0 means that there is no copy. It depends on the position too, because a
/// message id may be used again within the broker's duplicate window.
fn tag_of(generation: i32, position: i64) -> i32 {
    (position.wrapping_add(generation.into()).rem_euclid(i32::MAX.into()) + 1) as i32
}

/// Writes the same text as chrono's `Serialize`, but several times faster: that one hands each character to the JSON
/// writer separately.
fn rfc3339<S: Serializer>(time: &DateTime<Utc>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&time.to_rfc3339_opts(SecondsFormat::AutoSi, true))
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
        let has_payload = match self.content_type {
            None => self.payload.is_none_or(|payload| serde_json::from_str::<IgnoredAny>(payload).is_ok()),
            Some(_) => self.payload.is_some_and(|payload| BASE64_STANDARD.decode(payload).is_ok()),
        };
        let checks = [
            ("content_type", self.content_type.is_none_or(content_type::is_valid)),
            ("payload", has_payload),
            ("headers", self.headers.is_none_or(|headers| safe_headers(headers.as_bytes()).is_some())),
        ];
        fields.first_invalid().or(checks.into_iter().find_map(|(name, is_valid)| (!is_valid).then_some(name)))
    }
}

impl Outbound {
    /// Stands in for an invalid row. It waits in its aggregate's lane like any message, so the earlier ones are sent
    /// before it fails.
    pub fn unreadable(position: i64, aggregate: [&[u8]; 2], is_replay: bool, why: String) -> Self {
        let [kind, id] = aggregate.map(String::from_utf8_lossy);
        Self {
            position,
            hash: wire::aggregate_hash(&kind, &id),
            is_replay,
            unreadable: Some(why.into()),
            ..Self::default()
        }
    }

    pub fn partition(&self, partitions: u16) -> u16 {
        (self.hash % u32::from(partitions)) as u16
    }

    /// These are built only at the send, because holding them for whole pages would be most of the relay's allocations.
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

    /// The bytes that the broker stores for it. Its own headers count twice, since they are also in the body.
    pub fn size(&self) -> usize {
        self.body.len() + self.own_headers.len()
    }
}

/// Encodes the messages of one page, which share buffers and subjects.
pub(crate) struct Encoder<'a> {
    /// `None` for messages that go to a consumer directly, and need no subject.
    target: Option<&'a Target<'a>>,
    /// How many messages the page has at most.
    rows: usize,
    scratch: Vec<u8>,
    bodies: BytesMut,
    subjects: HashMap<(u16, &'a str), Subject>,
}

impl<'a> Encoder<'a> {
    pub fn new(target: Option<&'a Target<'a>>, rows: usize) -> Self {
        Self { target, rows, scratch: Vec::new(), bodies: BytesMut::new(), subjects: HashMap::new() }
    }

    /// No column of `stored` may be [invalid](Stored::first_invalid).
    pub fn encode(&mut self, stored: &Stored<'a>) -> Outbound {
        let Self { target, rows, scratch, bodies, subjects } = self;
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
        // The payload is spliced in and not serialized again, because it must arrive byte for byte.
        let parts: [&[u8]; 4] = match stored.payload {
            Some(base64) if stored.content_type.is_some() => {
                [&scratch[..scratch.len() - 1], b",\"payloadBase64\":\"", base64.as_bytes(), b"\"}"]
            }
            Some(payload) => [&scratch[..scratch.len() - 1], b",\"payload\":", payload.as_bytes(), b"}"],
            None => [scratch, b"", b"", b""],
        };
        let length = parts.iter().map(|part| part.len()).sum();
        if bodies.capacity() < length {
            *bodies = BytesMut::with_capacity((length * *rows).min(SHARED_BUFFER).max(length));
        }
        parts.iter().for_each(|part| bodies.extend_from_slice(part));

        // A replay's tag changes with the generation too: the broker may remember the id of a copy that it has lost.
        let tag = tag_of(target.map_or(0, |target| target.label.generation) ^ stored.tag.unwrap_or(0), stored.position);
        let crc = wire::aggregate_hash(stored.aggregate_type, stored.aggregate_id);
        let subject = target.map(|Target { stream, label, .. }| {
            let partition = (crc % u32::from(label.partitions)) as u16;
            let subject = || stream.jetstream.namespace.subject(&stream.queue, partition, stored.event_type).into();
            subjects.entry((partition, stored.event_type)).or_insert_with(subject).clone()
        });
        let body = bodies.split().freeze();
        Outbound {
            position: stored.position,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_written_as_chrono_serializes_it() {
        for micros in [0, 1_782_781_200_000_000, 1_782_781_200_120_000, 1_782_781_200_000_001, -30_000_000_000_000_001]
        {
            let time = DateTime::from_timestamp_micros(micros).unwrap();
            assert_eq!(rfc3339(&time, serde_json::value::Serializer).unwrap(), serde_json::json!(time));
        }
    }
}
