//! One message's place in a lane.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::Order;
use crate::arrival::Arrival;
use crate::due::Queued;
use crate::lanes::LaneKey;
use crate::partition::{Owned, Ticket};
use crate::routes::{Bound, Route};

pub(crate) struct Job {
    pub owned: Arc<Owned>,
    pub lane: LaneKey,
    pub source: Source,
    /// The partition is handed over only once all of these are gone.
    _unfinished: TaskTrackerToken,
}

pub(crate) enum Source {
    Fresh(Box<Fresh>),
    /// Only the id: the body is read when its turn comes, so memory does not grow with the backlog.
    Parked(Queued),
}

pub(crate) struct Fresh {
    pub arrival: Arrival,
    pub ticket: Ticket,
}

impl Job {
    pub fn new(owned: &Arc<Owned>, lane: LaneKey, source: Source) -> Arc<Self> {
        Arc::new(Self { owned: owned.clone(), lane, source, _unfinished: owned.jobs.token() })
    }

    pub fn fresh(&self) -> Option<&Fresh> {
        match &self.source {
            Source::Fresh(fresh) => Some(fresh),
            Source::Parked(_) => None,
        }
    }

    /// Its handler, if it can share a transaction with other messages.
    pub fn batch_handler(&self) -> Option<&Arc<Bound>> {
        match &self.fresh()?.arrival.route {
            Route::Handle(handler, _) if handler.batch_size() > 1 && !self.owned.is_wary() => Some(handler),
            _ => None,
        }
    }
}

/// Without order, or without an aggregate, only copies of one message share a lane.
pub(crate) fn lane(order: Order, partition: u16, aggregate: Option<(&str, &str)>, message_id: &str) -> LaneKey {
    let key = aggregate.filter(|_| order != Order::None).unwrap_or(("", message_id));
    LaneKey { partition, aggregate: hash(key) }
}

pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
