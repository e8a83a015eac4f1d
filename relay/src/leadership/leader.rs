//! The leader of one queue. It runs one round after another, until it hands the queue over.

use std::time::{Duration, Instant};

use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::{Cause, Interruption, STEP_DOWN_AFTER};
use metrics::counter;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::round;
use super::source::{self, Source};
use crate::answers::Server;
use crate::pipeline::Pace;
use crate::queue::Queue;
use crate::store::QueueRow;
use crate::upkeep::Upkeep;

/// How often a leader checks whether an operator's change has finished.
const LOCK_RETRY: Duration = Duration::from_millis(50);

struct Leader<'a> {
    queue: &'a Queue,
    resign: &'a CancellationToken,
    /// Whether it holds the round lock. An erasure waits for that lock, so that it never runs while the leader has
    /// messages in memory.
    has_round_lock: bool,
}

/// Leads until `resign`, or until the queue is deleted or moves to another namespace.
///
/// Returns true if it stepped down earlier, because its rounds kept failing and a standby may do better.
pub(super) async fn lead(queue: &Queue, pace: &Pace, resign: &CancellationToken) -> bool {
    tracing::info!(queue = queue.name, "leading");
    start_counters(queue);
    let (term, upkeep) = (Uuid::new_v4(), Upkeep::new(queue));
    let (subscriptions, next_subscription) = mpsc::channel(1);
    let mut source = Source { queue, term, subscriptions, rival: None };
    let mut leader = Leader { queue, resign, has_round_lock: false };
    let steps_down = tokio::select! {
        steps_down = leader.run_rounds(&mut source, &upkeep, pace) => steps_down,
        () = Server::new(queue, term).run(next_subscription) => unreachable!("`source` keeps the channel open"),
        never = source::watch_for_rivals(queue, term) => match never {},
        never = upkeep.keep_measuring_backlog() => match never {},
    };
    if let Err(error) = leader.release_round_lock().await.and(queue.store.leave().await) {
        tracing::debug!(queue = queue.name, %error, "could not record the handover");
    }
    tracing::info!(queue = queue.name, steps_down, "no longer leading");
    steps_down
}

/// Prometheus computes a rate from two samples, so it would miss the first event of a counter that begins at one.
fn start_counters(queue: &Queue) {
    for kind in ["passing", "permanent"] {
        counter!("jetbox_relay_publish_failures_total", "queue" => queue.name.clone(), "kind" => kind).increment(0);
    }
    for name in ["published", "repairs", "lost_messages", "interruptions", "background_errors"] {
        counter!(format!("jetbox_relay_{name}_total"), &queue.labels).increment(0);
    }
}

impl Leader<'_> {
    /// Returns whether it ended because the rounds kept failing.
    async fn run_rounds(&mut self, source: &mut Source<'_>, upkeep: &Upkeep<'_>, pace: &Pace) -> bool {
        let (queue, mut backoff, began) = (self.queue, Backoff::default(), Instant::now());
        loop {
            let result = match self.next_row().await {
                Ok(Some(row)) if row.is_open_to(&queue.stream.jetstream.namespace) => {
                    round::run(source, upkeep, pace, &row, self.resign).await
                }
                Ok(_) => return false,
                Err(error) => Err(error.into()),
            };
            queue.activity.note();
            if let Err(interruption) = result {
                self.report(&interruption).await;
                // A standby uses the same database, so stepping down would not help a copy.
                let is_copy = matches!(interruption, Interruption::Refused(Cause::Copy, _));
                if queue.work.lasted(began) >= STEP_DOWN_AFTER && !is_copy {
                    return true;
                }
                self.resign.run_until_cancelled(backoff.wait()).await;
            }
        }
    }

    /// Lets any operator's change that waits go first, and then reads the queue's row with the round lock held.
    /// `None` if the queue is gone, or after `resign`.
    async fn next_row(&mut self) -> sqlx::Result<Option<QueueRow>> {
        while !self.resign.is_cancelled() {
            self.queue.pulse.beat();
            self.has_round_lock = self.has_round_lock || self.queue.store.try_round_lock().await?;
            if self.has_round_lock {
                match self.queue.store.queue().await? {
                    Some(row) if row.is_asked_to_hold => self.release_round_lock().await?,
                    row => return Ok(row),
                }
            }
            tokio::time::sleep(LOCK_RETRY).await;
        }
        Ok(None)
    }

    async fn release_round_lock(&mut self) -> sqlx::Result<()> {
        if self.has_round_lock {
            self.queue.store.release_round_lock().await?;
            self.has_round_lock = false;
        }
        Ok(())
    }

    async fn report(&self, interruption: &Interruption) {
        let (queue, error) = (&self.queue.name, interruption.to_string());
        interruption.charge_to(&self.queue.work);
        match interruption {
            Interruption::Refused(..) => tracing::error!(queue, error, "refusing to publish"),
            _ => tracing::warn!(queue, error, "publishing is interrupted; trying again"),
        }
        counter!("jetbox_relay_interruptions_total", &self.queue.labels).increment(1);
        if let Err(error) = self.queue.store.heartbeat(Some(&error)).await {
            tracing::debug!(queue, %error, "could not record the error");
        }
    }
}
