//! Which message runs next. Each aggregate has a lane, and the lanes wait in lines for a worker.
//!
//! A lane that may not run yet stays in its line, so no worker waits for it while another lane could run.

mod breaker;
mod job;
mod lanes;
mod partition;
mod runs;
mod scheduler;
mod turns;

pub(crate) use breaker::Breakers;
pub(crate) use job::{Job, Origin, lane_of};
pub(crate) use lanes::{Lane, LaneKey};
pub(crate) use partition::{OwnedPartition, Partitions};
pub(crate) use runs::{Run, Runs, Size};
pub(crate) use scheduler::Scheduler;
pub(crate) use turns::{Ending, Turn, Turns};
