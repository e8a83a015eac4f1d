use jetbox_core::wire::Namespace;
use jetbox_runtime::nats::StreamLabel;

/// More than JetStream adds to a body: its record's frame, the subject and our headers.
const RECORD_OVERHEAD: usize = 600;

/// A stream that has been checked, for one round.
pub(crate) struct Target {
    pub namespace: Namespace,
    pub queue: String,
    pub label: StreamLabel,
    pub connection: Option<u64>,
    pub max_bytes: i64,
    /// When the round began.
    pub last_sequence: u64,
}

impl Target {
    pub fn could_hold(&self, bytes: usize) -> bool {
        self.max_bytes <= 0 || bytes + RECORD_OVERHEAD < self.max_bytes.unsigned_abs() as usize
    }
}
