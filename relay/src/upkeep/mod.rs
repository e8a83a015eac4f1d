//! What a leader does beside the pipeline.

mod chores;
mod consumers;
mod delayed;
mod heartbeat;
mod prune;
mod survey;
mod watch;

pub(crate) use chores::Chores;
pub(crate) use consumers::measure_consumers;
pub(crate) use delayed::enqueue_due;
pub(crate) use heartbeat::Heartbeat;
pub(crate) use prune::prune;
pub(crate) use survey::Survey;
pub(crate) use watch::Watch;
