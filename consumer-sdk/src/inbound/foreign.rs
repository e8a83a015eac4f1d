//! Puts a message of a foreign stream, one that Jetbox does not feed, into an envelope. From there on it is handled like
//! any other.
//!
//! Inboxes know a message by its envelope's id and hash, so the envelope of a given message must never change.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jetbox_core::{Envelope, content_type};
use jetbox_runtime::nats::Stored;
use serde::de::IgnoredAny;
use serde_json::json;
use sha2::{Digest, Sha256};

const CONTENT_TYPE: &str = "Content-Type";

/// The envelope's JSON. Its event type is the subject, and its aggregate is the key within the stream.
pub fn enveloped(stream: &str, key_header: Option<&str>, message: &Stored) -> Vec<u8> {
    let Stored { sequence, time, subject, headers, payload, .. } = message;
    let header = |name: &str| {
        let found = headers.iter().find(|(other, _)| other.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str()).filter(|value| !value.is_empty())
    };
    // A sequence comes again in a stream that was made anew or has lost its end, but never with the same time.
    let place = || format!("{sequence}@{}", time.timestamp_nanos_opt().unwrap_or(0));
    let id = header("Nats-Msg-Id").map_or_else(place, |id| shortened(id, 100));
    let (aggregate_type, aggregate_id) = match key_header.map(header) {
        None => (stream, "(all)".to_owned()),
        Some(Some(key)) => (stream, shortened(key, 255)),
        // An aggregate of its own, so that its dead letter holds no other message.
        Some(None) => ("(no key)", id.clone()),
    };
    let is_json = || str::from_utf8(payload).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let content_type = match header(CONTENT_TYPE) {
        Some(given) if is_content_type(given) => given,
        None if is_json() => content_type::JSON,
        _ => content_type::UNKNOWN,
    };
    let envelope = json!({
        "messageId": id,
        "eventType": if subject.is_empty() { "(blank)".to_owned() } else { shortened(subject, 128) },
        "eventVersion": 1,
        "aggregateType": aggregate_type,
        "aggregateId": aggregate_id,
        "occurredAt": time,
        "enqueuedAt": time,
        "subject": subject,
        "headers": headers,
        "contentType": content_type,
        "payloadBase64": BASE64_STANDARD.encode(payload),
    });
    serde_json::to_vec(&envelope).expect("it is plain data")
}

/// Why the message must not reach a handler.
pub(super) fn fault(envelope: &Envelope, key_header: Option<&str>) -> Option<String> {
    let header = |name| envelope.header(name).filter(|value| !value.is_empty());
    if let Some(name) = key_header.filter(|name| header(name).is_none()) {
        return Some(format!(
            "it has no header {name}, which is the consumer's key; discard it, and publish it anew with one"
        ));
    }
    // A correction of the payload can give it a content type, which then counts.
    let given = header(CONTENT_TYPE).filter(|_| envelope.payload_type() == content_type::UNKNOWN);
    let given = given.filter(|given| !is_content_type(given))?;
    Some(format!(
        "its {CONTENT_TYPE} is {given:.100?}, which is no content type such as application/json; \
         retry it with --payload and --content-type"
    ))
}

/// Whether it is `type/subtype`, with any parameters, and fits an HTTP header.
fn is_content_type(text: &str) -> bool {
    let is_token = |word: &str| {
        !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
    };
    let essence = text.split(';').next().unwrap_or_default().trim_end();
    essence.split_once('/').is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

/// Text of at most `limit` characters, for an index. A longer one ends in a hash of the whole, so that it stays distinct.
fn shortened(text: &str, limit: usize) -> String {
    if text.chars().count() <= limit {
        return text.to_owned();
    }
    let hash = u128::from_be_bytes(*Sha256::digest(text).first_chunk().expect("a hash has 32 bytes"));
    format!("{}~{hash:032x}", String::from_iter(text.chars().take(limit - 33)))
}
