//! Where jobs come from: each partition's reader on the stream, and the parked messages that are due.
//!
//! Two more tasks serve all readers: one watches the stream's `ends`, and one `polls` the relay.

mod context;
mod ends;
mod parked;
mod poll_state;
mod polls;
mod stream;

pub(crate) use context::{Context, watch_stream};
pub(crate) use parked::load_due;
pub(crate) use polls::{poll_before_leaving, poll_relay};
pub(crate) use stream::read_partition;
