//! How much disk a load fills, by the time that pruning keeps each place level.

use serde::Serialize;

use super::queues::Queue;

/// The bytes for each message, with indexes, as `scripts/bench speed bytes` measures them. The first two leave out the payload.
const IN_OUTBOX: f64 = 354.0;
const ON_STREAM: f64 = 483.0;
const IN_INBOX: f64 = 233.0;
const DAY: f64 = 86_400.0;

/// For how many seconds each place keeps a message.
pub struct Retentions {
    outbox: f64,
    stream: f64,
    inbox: f64,
}

impl Retentions {
    /// Those of a queue and of one of its consumers, or else the defaults.
    pub fn of(queue: Option<&Queue>, inbox: Option<f64>) -> Self {
        let (outbox, stream) = queue
            .map_or((3.0 * DAY, 7.0 * DAY), |queue| (queue.outbox_retention_seconds, queue.stream_retention_seconds));
        // An outcome is kept for as long as a copy of its message can come.
        Self { outbox, stream, inbox: inbox.unwrap_or(30.0 * DAY).max(outbox + stream) }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    pub messages_per_second: f64,
    pub payload_bytes: f64,
    pub outbox: Place,
    /// For each replica.
    pub stream: Place,
    /// For each consumer.
    pub inbox: Place,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    pub retention_seconds: f64,
    pub bytes: u64,
}

pub fn needed(messages_per_second: f64, payload_bytes: f64, retentions: &Retentions) -> Disk {
    let place = |retention_seconds: f64, each: f64| Place {
        retention_seconds,
        bytes: (messages_per_second * retention_seconds * each) as u64,
    };
    Disk {
        messages_per_second,
        payload_bytes,
        outbox: place(retentions.outbox, IN_OUTBOX + payload_bytes),
        stream: place(retentions.stream, ON_STREAM + payload_bytes),
        inbox: place(retentions.inbox, IN_INBOX),
    }
}
