//! What an instance does beside handling messages.

mod backlog;
mod prune;

pub(crate) use backlog::measure_backlog;
pub(crate) use prune::prune;
