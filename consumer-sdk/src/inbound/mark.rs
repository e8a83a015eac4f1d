/// A place in the stream, with proof of which history it belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    pub sequence: u64,
    /// When the broker stored the message there. `None` where there was none: before the first, or after an expiry.
    pub stored_at_nanos: Option<i64>,
}
