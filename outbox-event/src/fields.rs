//! The limits on a message's fields. `outbox.enqueue` checks the same ones, and supplies the error messages.

use std::ops::Range;

use chrono::{DateTime, Utc};

use crate::trace_context;

/// The years 1 to 9999, in microseconds since 1970.
const TIMES: Range<i64> = -62_135_596_800_000_000..253_402_300_800_000_000;

/// All of a message but its payload and headers. It is for `jetbox-core` and the relay, and is no public interface.
#[doc(hidden)]
pub struct Fields<'a> {
    pub event_type: &'a str,
    pub event_version: i32,
    pub aggregate_type: &'a str,
    pub aggregate_id: &'a str,
    pub message_id: Option<&'a str>,
    pub occurred_at: Option<DateTime<Utc>>,
    pub correlation_id: Option<&'a str>,
    pub causation_id: Option<&'a str>,
    pub traceparent: Option<&'a str>,
}

impl Fields<'_> {
    /// The name of the first field that is outside its limits.
    pub fn first_invalid(&self) -> Option<&'static str> {
        let checks = [
            ("event_type", is_event_type(self.event_type)),
            ("aggregate_type", is_short_text(self.aggregate_type)),
            ("aggregate_id", is_short_text(self.aggregate_id)),
            ("event_version", self.event_version >= 1),
            ("message_id", self.message_id.is_none_or(is_message_id)),
            ("occurred_at", self.occurred_at.is_none_or(|time| TIMES.contains(&time.timestamp_micros()))),
            ("correlation_id", self.correlation_id.is_none_or(is_short_text)),
            ("causation_id", self.causation_id.is_none_or(is_short_text)),
            ("traceparent", self.traceparent.is_none_or(trace_context::is_well_formed)),
        ];
        checks.into_iter().find_map(|(name, is_valid)| (!is_valid).then_some(name))
    }
}

fn is_event_type(name: &str) -> bool {
    let is_word =
        |word: &[u8]| !word.is_empty() && word.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
    name.len() <= 128 && name.as_bytes().split(|byte| *byte == b'.').all(is_word)
}

fn is_short_text(text: &str) -> bool {
    !text.is_empty() && (text.len() <= 255 || text.chars().count() <= 255)
}

fn is_message_id(id: &str) -> bool {
    (1..=100).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
}
