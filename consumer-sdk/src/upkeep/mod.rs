//! The background tasks that an instance runs beside reading and handling messages.

mod backlog;
mod growth;
mod labels;
mod prune;
mod revival;

pub(crate) use backlog::measure_backlog;
pub(crate) use growth::follow_growth;
pub(crate) use labels::label_parked;
pub(crate) use prune::prune;
pub(crate) use revival::{revive, revive_for_tenants};
