/// A place in the stream. A broker that has lost messages gives their sequences to new ones, so the time is kept too: it
/// tells the message that was read there from any that has replaced it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mark {
    pub sequence: u64,
    /// When the broker stored the message there. `None` if there was no message: at sequence 0, or after an expiry.
    pub stored_at_nanos: Option<i64>,
}
