//! One message's place in a lane, whether it is fresh or parked.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::task::task_tracker::TaskTrackerToken;

use super::lanes::{LaneKey, Queued};
use super::partition::OwnedPartition;
use super::runs::Run;
use super::turns::{Line, Standing};
use crate::ack::Ticket;
use crate::api::Order;
use crate::decide::Ran;
use crate::inbound::{BoundHandler, Received};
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

/// What one worker leaves for the next, if it puts the job back.
#[derive(Default)]
pub(crate) struct Notes {
    is_finished: bool,
    /// Set when a batch with this job has failed, to half of that batch's size. 1 if it has failed in a group.
    pub batch_limit: Option<usize>,
    /// Set when an outage has interrupted it. The token counts such jobs while they exist.
    pub interrupted: Option<TaskTrackerToken>,
    /// How often its handler has lost its connection.
    pub losses: u32,
    /// Set when a fresh message is parked, to record its attempt before that begins.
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

    /// It has an outcome, or is parked for later.
    pub fn finish(&self, proof: &Committed) {
        self.ack(proof);
        self.notes().is_finished = true;
    }

    /// The parked messages behind it in its lane may not run now.
    pub fn cancel_run(&self) {
        if let Origin::Parked(run) = &self.origin {
            run.cancel();
        }
    }

    /// Whether it should leave its lane. If it has no outcome, it will come again from where it came.
    pub fn is_over(&self) -> bool {
        let is_cancelled = matches!(&self.origin, Origin::Parked(run) if run.is_cancelled());
        is_cancelled || self.notes().is_finished || self.partition.is_stopping()
    }
}

impl Queued for Arc<Job> {
    type Line = Line;

    fn line(&self) -> Line {
        let standing = match self.message.failed_at() {
            _ if self.notes().interrupted.is_some() => Standing::Interrupted,
            _ if self.is_fresh() => Standing::Fresh,
            None => Standing::Untried,
            Some(_) => Standing::Retried,
        };
        Line { handler: self.message.handler().map(|handler| handler.index), standing }
    }

    fn batch_limit(&self) -> usize {
        let history = self.message.history();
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

/// Without order, or without an aggregate, only copies of one message share a lane.
pub(crate) fn lane_of(order: Order, partition: u16, aggregate: Option<(&str, &str)>, message_id: &str) -> LaneKey {
    let mut hasher = DefaultHasher::new();
    aggregate.filter(|_| order != Order::None).unwrap_or(("", message_id)).hash(&mut hasher);
    LaneKey { partition, aggregate: hasher.finish() }
}
