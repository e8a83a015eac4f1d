//! Where jobs come from: each partition's reader on the stream, and the parked messages that are due.

mod parked;
mod stream;

pub(crate) use parked::ParkedSource;
pub(crate) use stream::{Checkpoints, Ends, Intake, LatestEnds, Overflow, Polls, Reader};
