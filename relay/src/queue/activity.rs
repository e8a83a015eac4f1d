//! Whether a queue is idle.
//!
//! A relay may lead hundreds of queues, and most have nothing to do. So the periodic tasks of an idle queue stop, and
//! one statement, the survey, watches all queues for them. Any task that finds work makes the queue active again.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::watch;

/// Long enough for each of a leader's periodic tasks to run once, and so to find any work that waits.
const IDLE_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Activity {
    /// Locked while `is_idle` changes, so that going idle cannot overwrite newer activity.
    active_at: Mutex<Instant>,
    is_idle: watch::Sender<bool>,
}

impl Activity {
    pub fn new() -> Self {
        Self { active_at: Instant::now().into(), is_idle: watch::Sender::new(false) }
    }

    /// Notes that the queue has work. That resumes its tasks, and keeps it active for at least [`IDLE_AFTER`].
    pub fn note(&self) {
        let mut active_at = self.active_at.lock().unwrap();
        *active_at = Instant::now();
        self.is_idle.send_if_modified(std::mem::take);
    }

    /// Makes the queue idle, if its last activity was at least [`IDLE_AFTER`] before `checked_at`.
    pub fn go_idle_if_quiet(&self, checked_at: Instant) {
        let active_at = self.active_at.lock().unwrap();
        if checked_at.saturating_duration_since(*active_at) >= IDLE_AFTER {
            self.is_idle.send_replace(true);
        }
    }

    pub fn is_idle(&self) -> bool {
        *self.is_idle.borrow()
    }

    pub async fn until_active(&self) {
        let _ = self.is_idle.subscribe().wait_for(|is_idle| !is_idle).await;
    }

    /// The pause between two passes of a periodic task. It lasts for `time`, and then for as long as the queue is idle.
    pub async fn pause(&self, time: Duration) {
        tokio::time::sleep(time).await;
        self.until_active().await;
    }
}
