use std::time::Instant;

/// When a line may have its next turn.
#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Now,
    /// Only if no other line may go.
    Last,
    At(Instant),
    /// Not before another turn has ended.
    Later,
}
