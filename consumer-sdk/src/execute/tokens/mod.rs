//! The steps of a turn whose messages another process claims, in a transaction of its own.
//!
//! The worker makes a token for each message, and the executor hands the tokens over. A claim uses them up. Afterwards
//! the worker revokes them, and so learns whether a claim has committed: the database decides, not the answer. While a
//! message has a token that could still be claimed, no failure counts against it and its lane does not move on.
//!
//! If the answer and the database disagree, work may be lost or may be done already, and only an operator can tell.
//! An error with a committed claim is recorded for `jetbox consumer rerun`. A success with an unused token makes a dead
//! letter, which is not sent again.

mod batcher;
mod lookahead;
mod steps;

pub(crate) use batcher::Tokens;
pub(crate) use lookahead::MOST_AHEAD;
