//! The names that Jetbox uses on the broker.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

/// The header with a message's position in its outbox queue. A reader must do without it.
pub const POSITION_HEADER: &str = "Outbox-Position";
/// The header with the producer's W3C trace context, if it gave one.
pub const TRACEPARENT_HEADER: &str = "traceparent";
/// The header with that trace's `tracestate`. It is one of the message's own headers, in the envelope.
pub const TRACESTATE_HEADER: &str = "tracestate";
pub(crate) const MOST_HEADERS: usize = 32;
/// For all of a message's header names and values together.
pub(crate) const MOST_HEADER_BYTES: usize = 8192;

/// Whether a message's own header can go to NATS, and not be taken for one of Jetbox's or NATS's. `outbox.enqueue`
/// has the same rules.
///
/// Many NATS versions look for their own headers by searching all of the text, so `Nats-` may stand nowhere in it. Clients
/// take a message with `Status` for a notice from the server.
#[doc(hidden)]
pub fn is_safe_header(name: &str, value: &str) -> bool {
    let lower = name.to_ascii_lowercase();
    fits(&lower, 64, b"_.-")
        && !["nats-", "outbox-", "jetbox-"].iter().any(|prefix| lower.starts_with(prefix))
        && !matches!(&*lower, "status" | "description" | TRACEPARENT_HEADER)
        && !name.contains("Nats-")
        && !value.contains("Nats-")
        && !value.bytes().any(|byte| byte.is_ascii_control())
}

/// Whether a message may have these headers: each is safe, and they are within the limits.
#[doc(hidden)]
pub fn are_safe_headers(headers: &BTreeMap<impl AsRef<str>, String>) -> bool {
    let pairs = || headers.iter().map(|(name, value)| (name.as_ref(), value));
    headers.len() <= MOST_HEADERS
        && pairs().map(|(name, value)| name.len() + value.len()).sum::<usize>() <= MOST_HEADER_BYTES
        && pairs().all(|(name, value)| is_safe_header(name, value))
}

/// The partition of an aggregate: the CRC-32 of `<type>:<id>`, modulo the count.
///
/// ```
/// assert_eq!(jetbox_event::wire::partition("Order", "ord-1001", 16), 10);
/// ```
pub fn partition(aggregate_type: &str, aggregate_id: &str, partitions: u16) -> u16 {
    (aggregate_hash(aggregate_type, aggregate_id) % u32::from(partitions)) as u16
}

/// The hash from which [`partition`] is computed.
#[doc(hidden)]
pub fn aggregate_hash(aggregate_type: &str, aggregate_id: &str) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    crc.update(aggregate_type.as_bytes());
    crc.update(b":");
    crc.update(aggregate_id.as_bytes());
    crc.finalize()
}

/// A name that would not be safe in a subject.
#[derive(Debug, thiserror::Error)]
#[error("{what} must be {rule}, but is {name:?}")]
pub struct InvalidName {
    what: &'static str,
    rule: &'static str,
    name: String,
}

/// Checks the name of a queue or a consumer: 1 to 64 of `a-z 0-9 _ -`. `what` names it in the error.
#[doc(hidden)]
pub fn check_name(what: &'static str, name: &str) -> Result<(), InvalidName> {
    if fits(name, 64, b"_-") {
        return Ok(());
    }
    Err(InvalidName { what, rule: "1 to 64 of a-z 0-9 _ -", name: name.to_owned() })
}

/// What stands for a *foreign* stream, one that Jetbox does not feed, wherever a queue's name does. No queue has a colon
/// in its name.
#[doc(hidden)]
pub fn foreign_queue(stream: &str) -> String {
    format!("stream:{stream}")
}

/// The stream's name, if `queue` is from [`foreign_queue`].
#[doc(hidden)]
pub fn foreign_stream(queue: &str) -> Option<&str> {
    queue.strip_prefix("stream:")
}

/// Whether `filter` matches every subject that `subject` does. Both may have wildcards.
#[doc(hidden)]
pub fn subject_covers(filter: &str, subject: &str) -> bool {
    let differs = |(own, other): &(&str, &str)| *other == ">" || (own != other && *own != "*");
    match filter.split('.').zip(subject.split('.')).find(differs) {
        Some((own, _)) => own == ">",
        None => filter.split('.').count() == subject.split('.').count(),
    }
}

/// Whether any subject matches both filters.
#[doc(hidden)]
pub fn subjects_overlap(one: &str, other: &str) -> bool {
    let differs = |words: &[&str; 2]| words.contains(&">") || (words[0] != words[1] && !words.contains(&"*"));
    match one.split('.').zip(other.split('.')).map(Into::into).find(differs) {
        Some(words) => words.contains(&">"),
        None => one.split('.').count() == other.split('.').count(),
    }
}

fn fits(name: &str, limit: usize, punctuation: &[u8]) -> bool {
    (1..=limit).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || punctuation.contains(&byte))
}

/// The first part of every stream's name and subject, which keeps environments apart. By default `outbox`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Namespace(String);

impl Namespace {
    /// `<namespace>_<queue>`
    pub fn stream(&self, queue: &str) -> String {
        format!("{}_{queue}", self.0)
    }

    /// `<namespace>.<queue>.<partition>.<eventType>`
    pub fn subject(&self, queue: &str, partition: u16, event_type: &str) -> String {
        format!("{}.{queue}.{partition}.{event_type}", self.0)
    }

    /// The filter for everything in one partition.
    pub fn partition_subjects(&self, queue: &str, partition: u16) -> String {
        self.subject(queue, partition, ">")
    }

    /// The filter for everything in a queue.
    pub fn queue_subjects(&self, queue: &str) -> String {
        format!("{}.{queue}.>", self.0)
    }

    /// The name itself.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Default for Namespace {
    fn default() -> Self {
        Self("outbox".to_owned())
    }
}

impl FromStr for Namespace {
    type Err = InvalidName;

    fn from_str(name: &str) -> Result<Self, InvalidName> {
        // No underscore, or `a_b` with queue `c` would share a stream with `a` and queue `b_c`.
        if fits(name, 32, b"-") {
            return Ok(Self(name.to_owned()));
        }
        Err(InvalidName { what: "namespace", rule: "1 to 32 of a-z 0-9 -", name: name.to_owned() })
    }
}

impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
