//! The turn of a message that the application claims: make a token, send it, revoke it, and see what came of it.
//!
//! The database decides, not the answer. Nothing is recorded as a failure that counts, and the lane does not go on,
//! while the message has a token that could still be claimed.
//!
//! Where the two disagree, work may be lost or done already, and only an operator can tell. An error with a committed claim
//! is put on record for `jetbox consumer rerun`. A success with an unused token is a dead letter, and is not sent again.

mod desk;
mod lookahead;
mod turn;

pub(crate) use lookahead::MOST_AHEAD;
pub(crate) use turn::Push;
