//! Reading a *foreign* stream, one that Jetbox does not feed, as a consumer's only partition.
//!
//! No relay numbers its messages or can send one again, so all that is known of a loss comes from the stream's sequences.
//!
//! - `reader` runs one pass after another, and stops at a gap.
//! - `place` keeps the checkpoint, and finds it again on a stream that has changed.
//! - `pass` reads from there until it has any doubt, and decides nothing.
//! - `loss` says whether sequences that were never delivered are a loss.

mod loss;
mod pass;
mod place;
mod reader;

pub(super) use reader::Foreign;
