//! Tells a copy of an event from another event with the same id, as `outbox.enqueue` does.
//!
//! Inboxes store the result, so it must never change for any event.

use std::collections::BTreeMap;

use jetbox_core::Envelope;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

/// Each level of nesting parses its text again, so the depth is limited. Deeper JSON is hashed as it is written.
const DEEPEST: u32 = 16;

/// A hash of the event's type, version, aggregate and payload. Payloads that are equal as `jsonb` hash alike. A binary
/// payload counts byte for byte, with its content type.
pub fn fingerprint(envelope: &Envelope) -> i64 {
    let mut hash = Sha256::new();
    hash.update(envelope.event_version.to_be_bytes());
    for text in [&envelope.event_type, &envelope.aggregate_type, &envelope.aggregate_id] {
        add(&mut hash, b's', text);
    }
    match &envelope.binary_payload {
        Some(bytes) => {
            add(&mut hash, b'b', envelope.payload_type());
            hash.update(bytes);
        }
        None => add_json(&mut hash, envelope.payload.as_deref().map_or("null", RawValue::get), 0),
    }
    i64::from_be_bytes(*hash.finalize().first_chunk().expect("a hash has 32 bytes"))
}

fn add(hash: &mut Sha256, kind: u8, text: &str) {
    hash.update([kind]);
    hash.update((text.len() as u32).to_be_bytes());
    hash.update(text);
}

fn add_json(hash: &mut Sha256, json: &str, depth: u32) {
    let first = json.bytes().next().filter(|_| depth < DEEPEST);
    if let Some(b'{') = first
        && let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(json)
    {
        hash.update("{");
        for (key, value) in fields {
            add(hash, b's', &key);
            add_json(hash, value.get(), depth + 1);
        }
        hash.update("}");
    } else if let Some(b'[') = first
        && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json)
    {
        hash.update("[");
        items.iter().for_each(|item| add_json(hash, item.get(), depth + 1));
        hash.update("]");
    } else if let Some(b'"') = first
        && let Ok(text) = serde_json::from_str::<String>(json)
    {
        add(hash, b's', &text);
    } else if let Some(b'-' | b'0'..=b'9') = first
        && let Some(number) = plain_number(json)
    {
        add(hash, b'n', &number);
    } else {
        add(hash, b'r', json);
    }
}

/// A canonical spelling of a JSON number. It works on the text, because a float would lose digits.
fn plain_number(json: &str) -> Option<String> {
    let (sign, json) = json.strip_prefix('-').map_or(("", json), |rest| ("-", rest));
    let (decimal, exponent) = json.split_once(['e', 'E']).unwrap_or((json, "0"));
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_end_matches('0');
    let exponent = exponent.parse::<i64>().ok()?.checked_add(whole.len() as i64 - significant.len() as i64)?;
    Some(match significant.trim_start_matches('0') {
        "" => "0".to_owned(),
        significant => format!("{sign}{significant}e{exponent}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(payload: &str) -> i64 {
        with(&format!(r#""payload": {payload}"#))
    }

    fn of_bytes(content_type: &str, base64: &str) -> i64 {
        with(&format!(r#""contentType": "{content_type}", "payloadBase64": "{base64}""#))
    }

    fn with(fields: &str) -> i64 {
        let body = format!(
            r#"{{"messageId":"m","eventType":"T","eventVersion":1,"aggregateType":"A","aggregateId":"1",
                 "occurredAt":"2026-01-01T00:00:00Z",{fields} }}"#
        );
        fingerprint(&Envelope::from_slice(body.as_bytes()).unwrap())
    }

    #[test]
    fn spelling_makes_no_difference_and_every_value_does() {
        let groups: [&[&str]; 12] = [
            &[r#"{"a":[1,"é"],"b":null}"#, r#"{ "b": 7, "b": null, "\u0061": [1.0, "\u00e9"] }"#],
            &["120", "1.2e2", "120.00", "1200E-1", "0.012e+4"],
            &["0", "-0", "0.0e9"],
            &["-120"],
            &["12"],
            &[r#""120""#],
            &["123456789012345678901234567890"],
            &["123456789012345678901234567891"],
            &["[[1],2]"],
            &["[[1,2]]"],
            &[r#""\ud800""#],
            &["1e99999999999999999999"],
        ];
        let mut seen = std::collections::HashSet::new();
        for group in groups {
            assert!(group.iter().all(|payload| of(payload) == of(group[0])), "{group:?}");
            assert!(seen.insert(of(group[0])), "{group:?}");
        }
        assert!(seen.insert(of(&format!("{}1{}", "[".repeat(100_000), "]".repeat(100_000)))));
    }

    #[test]
    fn each_byte_and_the_content_type_make_a_difference() {
        let binary = [("a/b", ""), ("a/b", "AA=="), ("a/b", "Yw=="), ("a/bc", ""), ("application/json", "bnVsbA==")];
        let all = binary.iter().map(|(content_type, base64)| of_bytes(content_type, base64)).chain([of("null")]);
        assert_eq!(std::collections::HashSet::<i64>::from_iter(all).len(), 6);
    }

    #[test]
    fn the_stored_value_never_changes() {
        assert_eq!(of(r#"{"a":[1.50,"x",true]}"#), 5_771_685_760_488_357_061);
        assert_eq!(of_bytes("a/b", "AP8="), -9_160_334_361_946_248_607);
    }
}
