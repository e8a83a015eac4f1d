//! One message's place in a lane, whether it is fresh or parked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::lanes::{LaneKey, Queued};
use super::partition::OwnedPartition;
use super::runs::Run;
use super::turns::{Line, Status};
use crate::ack::Ticket;
use crate::api::Order;
use crate::decide::Ran;
use crate::inbound::{BoundHandler, Received, TenantKey};
use crate::store::Committed;

pub(crate) struct Job {
    pub partition: Arc<OwnedPartition>,
    pub lane: LaneKey,
    pub message: Received,
    origin: Origin,
    notes: Mutex<Notes>,
    _unfinished: TaskTrackerToken,
}

pub(crate) enum Origin {
    Stream(Ticket),
    Parked(Arc<Run>),
}

/// What a worker notes about a job, for the worker that gets it next if it goes back into its lane.
#[derive(Default)]
pub(crate) struct Notes {
    is_finished: bool,
    /// Set when a batch with this job has failed, to half of that batch's size. It is 1 after a failure in a group.
    pub batch_limit: Option<usize>,
    /// Set when an outage has interrupted the job. The token lets the workers know whether any such job is left.
    pub interrupted: Option<TaskTrackerToken>,
    /// How often its handler has lost its connection.
    pub losses: u32,
    /// Set once a fresh message has a row in `inbox.parked`, which it gets to record its attempt beforehand.
    pub has_row: bool,
    /// The result of an outside call that could not be recorded yet, so that the call is not made again.
    pub unrecorded: Option<Ran>,
}

impl Job {
    pub fn new(partition: &Arc<OwnedPartition>, lane: LaneKey, message: Received, origin: Origin) -> Arc<Self> {
        let (partition, _unfinished) = (partition.clone(), partition.jobs.token());
        Arc::new(Self { partition, lane, message, origin, notes: Mutex::default(), _unfinished })
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap()
    }

    pub fn is_fresh(&self) -> bool {
        matches!(self.origin, Origin::Stream(_))
    }

    /// Whether it is in `inbox.parked`.
    pub fn has_row(&self) -> bool {
        !self.is_fresh() || self.notes().has_row
    }

    /// Tells the broker that the database has the message now.
    pub fn ack(&self, proof: &Committed) {
        if let Origin::Stream(ticket) = &self.origin {
            ticket.ack(proof);
        }
    }

    /// Acknowledges the job and takes it out of its lane, now that it has an outcome or is parked for later.
    pub fn finish(&self, proof: &Committed) {
        self.ack(proof);
        self.notes().is_finished = true;
    }

    /// Keeps the parked messages that were loaded behind this one from running now.
    pub fn cancel_run(&self) {
        if let Origin::Parked(run) = &self.origin {
            run.cancel();
        }
    }

    /// Like [`cancel_run`](Self::cancel_run), and keeps messages of its kind from being loaded again at once.
    pub(super) fn set_run_aside(&self) {
        if let Origin::Parked(run) = &self.origin {
            run.set_aside();
        }
    }

    /// Whether the job should leave its lane. If it has no outcome, the stream or the database will supply it again.
    pub fn is_over(&self) -> bool {
        let is_cancelled = matches!(&self.origin, Origin::Parked(run) if run.is_cancelled());
        is_cancelled || self.notes().is_finished || self.partition.is_stopping()
    }
}

impl Queued for Arc<Job> {
    type Line = Line;

    fn line(&self) -> Line {
        let status = match self.message.failed_at() {
            _ if self.notes().interrupted.is_some() => Status::Interrupted,
            _ if self.is_fresh() => Status::Fresh,
            None => Status::Untried,
            Some(_) => Status::Retried,
        };
        Line { handler: self.message.handler().map(|handler| handler.index), status }
    }

    fn tenant(&self) -> TenantKey {
        self.message.tenant.key
    }

    fn batch_limit(&self) -> usize {
        let history = self.message.history();
        // A message that may kill the process runs alone, so that a crash can be charged to it.
        let is_watched = history.unfinished.is_some() || history.crashes > 0 || self.partition.records_attempts_first();
        let size = self.message.handler().filter(|_| !is_watched).map_or(1, BoundHandler::batch_size);
        self.notes().batch_limit.unwrap_or(size).min(size)
    }

    fn goes_with(&self, first: &Self) -> bool {
        self.line().handler == first.line().handler && self.is_fresh() == first.is_fresh()
    }

    fn is_over(&self) -> bool {
        Job::is_over(self)
    }
}

/// A message's lane. If the consumer keeps no order, or the message has no aggregate, it shares one only with its copies.
pub(crate) fn lane_of(order: Order, partition: u16, aggregate: Option<(&str, &str)>, message_id: &str) -> LaneKey {
    let mut hasher = DefaultHasher::new();
    aggregate.filter(|_| order != Order::None).unwrap_or(("", message_id)).hash(&mut hasher);
    LaneKey { partition, aggregate: hasher.finish() }
}
