use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use chrono::{DateTime, FixedOffset};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::content_type;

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
    /// The whole subject of a message from a stream that Jetbox does not feed. `None` for a queue's message.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "text")]
    pub subject: Option<String>,
    /// What the producer gave as headers. [`header`](Self::header) finds one in any letter case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "text_fields")]
    pub headers: BTreeMap<String, String>,
    /// The JSON that was enqueued, byte for byte. `None` if the payload is binary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub payload: Option<Box<RawValue>>,
    /// What a binary payload is, such as `application/protobuf`. `None` if the payload is JSON.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "text")]
    pub content_type: Option<String>,
    /// The bytes that were enqueued in place of JSON. On the wire they are `payloadBase64`.
    #[serde(rename = "payloadBase64", default, skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub binary_payload: Option<Vec<u8>>,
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

/// Keeps only text, for the same reason.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(serde_json::Value::deserialize(deserializer)?.as_str().map(str::to_owned))
}

fn to_base64<S: Serializer>(bytes: &Option<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    bytes.as_ref().map(|bytes| BASE64_STANDARD.encode(bytes)).serialize(serializer)
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    let bytes = Option::<String>::deserialize(deserializer)?.map(|text| BASE64_STANDARD.decode(text));
    bytes.transpose().map_err(|error| D::Error::custom(format!("payloadBase64 is not base64 ({error})")))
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
        match (&envelope.payload, &envelope.binary_payload) {
            (Some(_), Some(_)) => return Err(InvalidEnvelope("it has both payload and payloadBase64".to_owned())),
            (_, Some(_)) => _ = envelope.content_type.get_or_insert_with(|| content_type::UNKNOWN.to_owned()),
            (_, None) => envelope.content_type = None,
        }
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

    /// Whether it has this event type. For a message with a subject, the type may be a filter with wildcards.
    pub fn is_of_type(&self, event_type: &str) -> bool {
        self.event_type == event_type
            || self.subject.iter().any(|subject| crate::wire::subject_covers(event_type, subject))
    }

    /// The value of a header, whose name may be in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// The binary payload, or else the JSON's own bytes, which are `null` if there is no payload.
    pub fn payload_bytes(&self) -> &[u8] {
        let json = || self.payload.as_deref().map_or("null", RawValue::get).as_bytes();
        self.binary_payload.as_deref().unwrap_or_else(json)
    }

    /// The content type of [`payload_bytes`](Self::payload_bytes), which is `application/json` unless they are binary.
    pub fn payload_type(&self) -> &str {
        match self.binary_payload {
            Some(_) => self.content_type.as_deref().unwrap_or(content_type::UNKNOWN),
            None => content_type::JSON,
        }
    }

    /// Reads the payload as `T`. A missing payload fits a unit struct, and a struct that requires no field.
    ///
    /// A binary payload is read only if its content type is JSON: `application/json`, or one that ends in `+json`.
    pub fn payload_as<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        match (&self.payload, &self.binary_payload) {
            (_, Some(bytes)) if content_type::is_json(self.payload_type()) => serde_json::from_slice(bytes),
            (_, Some(_)) => Err(Error::custom(format!("its content type is {:?}, not JSON", self.payload_type()))),
            (Some(payload), None) => serde_json::from_str(payload.get()),
            (None, None) => serde_json::from_str("null").or_else(|_| serde_json::from_str("{}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(fields: &str) -> Result<Envelope, InvalidEnvelope> {
        let facts = r#""messageId":"m","eventType":"T","eventVersion":1,"aggregateType":"A","aggregateId":"1""#;
        Envelope::from_slice(format!(r#"{{{facts},"occurredAt":"2026-01-01T00:00:00Z",{fields}}}"#).as_bytes())
    }

    #[test]
    fn bytes_are_read_and_written_as_base64() {
        for bytes in [Vec::from_iter(0..=255), Vec::new()] {
            let fields = format!(r#""contentType":"a/b","payloadBase64":"{}""#, BASE64_STANDARD.encode(&bytes));
            // PHP escapes each slash.
            let envelope = with(&fields.replace('/', "\\/")).unwrap();
            assert_eq!((envelope.payload_bytes(), envelope.payload_type()), (&*bytes, "a/b"));
            assert!(serde_json::to_string(&envelope).unwrap().ends_with(&format!("Z\",{fields}}}")));
        }
        assert_eq!(with(r#""payloadBase64":"AA==""#).unwrap().content_type.unwrap(), "application/octet-stream");
        assert!(with(r#""payloadBase64":"?""#).unwrap_err().to_string().contains("payloadBase64 is not base64"));
        assert!(with(r#""payload":1,"payloadBase64":"""#).unwrap_err().to_string().contains("both"));
    }

    #[test]
    fn json_has_no_content_type_whatever_another_publisher_calls_so() {
        for value in ["7", r#""article""#] {
            let envelope = with(&format!(r#""contentType":{value},"payload":[1, 2]"#)).unwrap();
            assert_eq!((envelope.payload_bytes(), envelope.payload_type()), (&b"[1, 2]"[..], "application/json"));
            assert!(serde_json::to_string(&envelope).unwrap().ends_with(r#"Z","payload":[1, 2]}"#));
        }
    }

    #[test]
    fn bytes_are_read_as_json_only_if_their_content_type_says_so() {
        let read =
            |kind| with(&format!(r#""contentType":"{kind}","payloadBase64":"NDI=""#)).unwrap().payload_as::<u8>();
        for kind in ["application/json", "Application/JSON ; charset=utf-8", "application/cloudevents+json"] {
            assert_eq!(read(kind).unwrap(), 42);
        }
        for kind in ["application/protobuf", "application/json-seq", "text/plain; a=b+json"] {
            assert_eq!(read(kind).unwrap_err().to_string(), format!("its content type is {kind:?}, not JSON"));
        }
    }
}
