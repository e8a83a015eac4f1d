/// An amount of messages in memory, or a limit on that. A limit is reached by either of the two counts.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Size {
    pub messages: usize,
    pub bytes: usize,
}

impl Size {
    pub fn add_message(&mut self, bytes: usize) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + bytes);
    }

    /// Neither count goes below zero.
    pub fn minus(self, other: Self) -> Self {
        Self { messages: self.messages.saturating_sub(other.messages), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    pub fn fills(self, limit: Self) -> bool {
        self.messages >= limit.messages || self.bytes >= limit.bytes
    }

    pub fn is_over_half_of(self, limit: Self) -> bool {
        self.messages > limit.messages / 2 || self.bytes > limit.bytes / 2
    }
}
