//! What a leader's background tasks share, how they retry, and the smallest of them, which releases delayed messages.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use jetbox_runtime::postgres::is_connection_lost;
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::Interruption;
use metrics::counter;

use crate::queue::Queue;

/// The interval of the heartbeat and of the measurements.
pub(super) const TICK: Duration = Duration::from_secs(1);
/// The longest pause between two checks for due messages. A message that is scheduled for sooner than the next check is
/// late by up to this much.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Leaves the session free for receipts, even while a due message is locked by an open transaction.
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);

/// What one leader's background tasks share. The metrics show the queue as led until this is dropped.
pub(crate) struct Upkeep<'a> {
    pub(super) queue: &'a Queue,
    /// Whether the latest measurement found no message waiting to be published.
    pub(super) is_drained: AtomicBool,
    /// The latest error of each task that is failing. The heartbeat shows one of them.
    pub(super) errors: Mutex<BTreeMap<&'static str, String>>,
}

impl<'a> Upkeep<'a> {
    pub fn new(queue: &'a Queue) -> Self {
        let upkeep = Self { queue, is_drained: AtomicBool::new(false), errors: Mutex::default() };
        upkeep.set_gauges(true, 0, 0.0);
        upkeep
    }

    /// Repeats `step` until it succeeds. Fails only if the connection is lost.
    ///
    /// Publishing does not depend on these statements. If their errors ended the round, a statement that always fails
    /// would leave publishing only the moments between one failure and the next.
    pub async fn retry<T, F>(&self, task: &'static str, step: impl Fn() -> F) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let mut backoff = Backoff::default();
        loop {
            match step().await {
                Err(error) if !is_connection_lost(&error) => {
                    tracing::warn!(queue = self.queue.name, %error, "cannot {task}; publishing goes on");
                    counter!("jetbox_relay_background_errors_total", &self.queue.labels).increment(1);
                    self.errors.lock().unwrap().insert(task, format!("cannot {task}: {error}"));
                }
                result => {
                    self.errors.lock().unwrap().remove(task);
                    return result;
                }
            }
            backoff.wait().await;
        }
    }

    /// Moves delayed messages into the queue as they fall due.
    pub async fn keep_releasing_delayed(&self) -> Result<(), Interruption> {
        loop {
            let next_due = self.retry("release delayed messages", || self.queue.store.release_due()).await?;
            self.queue.activity.pause(next_due.unwrap_or(LONGEST_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        }
    }
}
