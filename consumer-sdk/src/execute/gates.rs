//! The limits that a handler waits for just before it runs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, RwLock, Semaphore};
use tokio::time::{Interval, MissedTickBehavior};

/// The limits that apply to all consumers that run together in a process.
pub(crate) struct SharedLimits {
    /// One permit for each handler that may run at once.
    pub(super) slots: Semaphore,
    /// Every handler holds this for reading. A message that is suspected of killing the process holds it for writing,
    /// so that it runs alone and a crash can be blamed on it.
    pub(super) exclusive: RwLock<()>,
}

/// One consumer's limits, which all of its workers share.
pub(crate) struct Gates {
    pub(super) shared: Arc<SharedLimits>,
    /// The rate limit of outside calls. The scheduler has already spaced their turns, but a slow claim could bunch the
    /// calls up again.
    pub(super) calls: Option<Mutex<Interval>>,
}

impl SharedLimits {
    pub fn new(handlers: usize) -> Arc<Self> {
        Arc::new(Self { slots: Semaphore::new(handlers), exclusive: RwLock::new(()) })
    }
}

impl Gates {
    pub fn new(shared: &Arc<SharedLimits>, between_calls: Option<Duration>) -> Self {
        let calls = between_calls.map(|period| {
            let mut interval = tokio::time::interval(period);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(interval)
        });
        Self { shared: shared.clone(), calls }
    }
}
