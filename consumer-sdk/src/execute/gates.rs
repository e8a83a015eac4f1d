use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, RwLock, Semaphore};
use tokio::time::{Interval, MissedTickBehavior};

/// What the handlers of all consumers that run together share.
pub(crate) struct Room {
    /// One for each handler that may run at once.
    pub(super) slots: Semaphore,
    /// Handlers share this. One whose message is suspected of killing the process takes it alone.
    pub(super) company: RwLock<()>,
}

/// The last things that a handler waits for. All of a consumer's workers share them.
pub(crate) struct Gates {
    pub(super) room: Arc<Room>,
    /// The scheduler has spaced the turns of outside calls already. This keeps a slow claim from bunching them up.
    pub(super) calls: Option<Mutex<Interval>>,
}

impl Room {
    pub fn new(handlers: usize) -> Arc<Self> {
        Arc::new(Self { slots: Semaphore::new(handlers), company: RwLock::new(()) })
    }
}

impl Gates {
    pub fn new(room: &Arc<Room>, between_calls: Option<Duration>) -> Self {
        let calls = between_calls.map(|period| {
            let mut interval = tokio::time::interval(period);
            interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
            Mutex::new(interval)
        });
        Self { room: room.clone(), calls }
    }
}
