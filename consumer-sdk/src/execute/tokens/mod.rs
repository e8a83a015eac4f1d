//! Makes and checks tokens cheaply: `batcher` serves many turns with one statement, and `lookahead` decides how many
//! turns get their tokens ahead of time.

mod batcher;
mod lookahead;

pub(crate) use batcher::Tokens;
pub(super) use lookahead::Lookahead;
pub(crate) use lookahead::MOST_AHEAD;
