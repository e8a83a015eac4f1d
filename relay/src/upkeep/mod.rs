//! A leader's background tasks: the heartbeat, the metrics, delayed messages and pruning.

mod measure;
mod prune;
mod survey;
mod tasks;
mod watch;

pub(crate) use survey::Survey;
pub(crate) use tasks::Upkeep;
