//! What an instance does beside handling messages.

mod backlog;
mod growth;
mod prune;

pub(crate) use backlog::measure_backlog;
pub(crate) use growth::follow_growth;
pub(crate) use prune::prune;
