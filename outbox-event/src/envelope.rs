use std::collections::BTreeMap;

use chrono::{DateTime, FixedOffset};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

/// A message as it is on the stream: the payload, and the facts around it.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Envelope {
    /// Unique within its queue, and the same in every copy.
    pub message_id: String,
    /// See [`Event::TYPE`](crate::Event::TYPE).
    pub event_type: String,
    /// See [`Event::VERSION`](crate::Event::VERSION).
    pub event_version: i32,
    /// See [`Event::AGGREGATE`](crate::Event::AGGREGATE).
    pub aggregate_type: String,
    /// The id of the aggregate that the event is about.
    pub aggregate_id: String,
    /// When it happened, as the producer says.
    pub occurred_at: DateTime<FixedOffset>,
    /// When it entered the outbox, by the clock of the producer's database.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enqueued_at: Option<DateTime<FixedOffset>>,
    /// Shared by all messages that stem from one request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correlation_id: Option<String>,
    /// The message or command that led to this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub causation_id: Option<String>,
    /// What the producer gave as headers. [`header`](Self::header) finds one in any letter case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "text_fields")]
    pub headers: BTreeMap<String, String>,
    /// The JSON that was enqueued, byte for byte.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Box<RawValue>>,
    /// The producer's W3C trace context. It travels in a header, so [`from_slice`](Self::from_slice) leaves it out.
    #[serde(skip)]
    pub traceparent: Option<String>,
}

/// Keeps only an object's text values. Another publisher may use `headers` for something else, and that must not make its
/// message unreadable.
fn text_fields<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let fields = serde_json::Value::deserialize(deserializer)?;
    let fields = fields.as_object().into_iter().flatten();
    Ok(fields.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect())
}

/// Why some bytes are not an [`Envelope`].
#[derive(Debug, thiserror::Error)]
#[error("not a Jetbox envelope: {0}")]
pub struct InvalidEnvelope(String);

impl Envelope {
    /// Reads a message's body. Unknown fields are skipped.
    pub fn from_slice(body: &[u8]) -> Result<Self, InvalidEnvelope> {
        let mut envelope: Self = serde_json::from_slice(body).map_err(|error| InvalidEnvelope(error.to_string()))?;
        envelope.correlation_id.take_if(|id| id.is_empty());
        envelope.causation_id.take_if(|id| id.is_empty());
        // These become index keys in the inbox, which can hold neither a NUL nor text of any length.
        for (name, value, limit) in [
            ("messageId", Some(&envelope.message_id), 100),
            ("eventType", Some(&envelope.event_type), 128),
            ("aggregateType", Some(&envelope.aggregate_type), 255),
            ("aggregateId", Some(&envelope.aggregate_id), 255),
            ("correlationId", envelope.correlation_id.as_ref(), 255),
        ] {
            if value.is_some_and(|text| text.is_empty() || text.contains('\0') || text.chars().count() > limit) {
                return Err(InvalidEnvelope(format!("{name} must be 1 to {limit} characters, none of them NUL")));
            }
        }
        Ok(envelope)
    }

    /// The value of a header, whose name may be in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Reads the payload as `T`. A missing payload fits a unit struct, and a struct that requires no field.
    pub fn payload_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        match &self.payload {
            Some(payload) => serde_json::from_str(payload.get()),
            None => serde_json::from_str("null").or_else(|_| serde_json::from_str("{}")),
        }
    }
}
