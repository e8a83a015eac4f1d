//! Which message runs next.
//!
//! A *job* is a message in memory. Each aggregate's jobs wait in order in a *lane*. Lanes wait for a worker in *lines*,
//! one for each handler and status of a lane's first job. A *turn* is one worker's time with a job or a batch of them.
//! A lane that may not run yet stays in its line, so no worker waits for it while another lane could run.
//!
//! Each tenant has its own lines, and turns go round the tenants. A lane belongs to the tenant of its first job. A consumer
//! that names no tenant header has one tenant.

mod admission;
mod breaker;
mod breakers;
mod job;
mod lanes;
mod lines;
mod partition;
mod recent;
mod runs;
mod scheduler;
mod shares;
mod turns;

pub(crate) use breaker::Breaker;
pub(crate) use breakers::Breakers;
pub(crate) use job::{Job, Origin, lane_of};
pub(crate) use lanes::LaneKey;
pub(crate) use partition::{OwnedPartition, Partitions};
pub(crate) use runs::Runs;
pub(crate) use scheduler::{LaneLoad, Scheduler};
pub(crate) use shares::{PASSING_FOR, largest_share};
pub(crate) use turns::{Ending, Turn, Turns};
