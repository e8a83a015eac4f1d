//! The stream that a round publishes to.

use jetbox_runtime::nats::{Stream, StreamLabel};

/// An upper bound on what JetStream stores beside a body: the record's frame, the subject and Jetbox's headers.
const RECORD_OVERHEAD: usize = 600;

/// A stream as it was when the round checked it. The round ends if its settings or the connection change.
pub(crate) struct Target<'a> {
    pub stream: &'a Stream,
    pub label: StreamLabel,
    /// The NATS connection on which it was checked.
    pub connection: Option<u64>,
    /// The queue's `stream_max_bytes`. Zero means no limit.
    pub max_bytes: i64,
    pub last_sequence: u64,
}

impl Target<'_> {
    /// Whether a message of this size would fit if the stream were empty.
    pub fn could_hold(&self, bytes: usize) -> bool {
        self.max_bytes <= 0 || bytes + RECORD_OVERHEAD < self.max_bytes.unsigned_abs() as usize
    }
}
