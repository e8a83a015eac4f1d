//! The background tasks that an instance runs beside reading and handling messages.

mod backlog;
mod growth;
mod prune;
mod revival;

pub(crate) use backlog::measure_backlog;
pub(crate) use growth::follow_growth;
pub(crate) use prune::prune;
pub(crate) use revival::revive;
