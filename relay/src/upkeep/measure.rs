//! Measures how much waits for the relay and for each consumer.

use std::convert::Infallible;
use std::sync::atomic::Ordering;

use jetbox_runtime::trouble::Interruption;
use metrics::gauge;

use super::tasks::{TICK, Upkeep};

impl Upkeep<'_> {
    /// Ignores errors, because the rounds meet the same ones and report them.
    pub async fn keep_measuring_backlog(&self) -> Infallible {
        loop {
            let backlog = self.queue.store.backlog().await;
            self.is_drained.store(matches!(backlog, Ok((0, _))), Ordering::Relaxed);
            if let Ok((pending, oldest_age)) = backlog {
                self.set_gauges(true, pending, oldest_age);
            }
            self.queue.activity.pause(TICK).await;
        }
    }

    pub async fn keep_measuring_consumers(&self) -> Result<(), Interruption> {
        loop {
            // A consumer's backlog keeps the queue active, because back-pressure must see its messages grow older.
            if self.retry("record the consumers' lag", || self.measure_consumers()).await? {
                self.queue.activity.note();
            }
            self.queue.activity.pause(TICK).await;
        }
    }

    /// Stores each consumer's backlog, by which producers are asked to slow down. Returns whether any consumer has one.
    pub async fn measure_consumers(&self) -> sqlx::Result<bool> {
        let (backlog, kept) = self.queue.store.measure_consumers().await?;
        gauge!("jetbox_outbox_kept_messages", &self.queue.labels).set(kept as f64);
        Ok(backlog > 0)
    }

    pub(super) fn set_gauges(&self, is_leading: bool, pending: i64, oldest_age: f64) {
        gauge!("jetbox_relay_leader", &self.queue.labels).set(u8::from(is_leading));
        gauge!("jetbox_outbox_pending_messages", &self.queue.labels).set(pending as f64);
        gauge!("jetbox_outbox_oldest_message_age_seconds", &self.queue.labels).set(oldest_age);
    }
}

impl Drop for Upkeep<'_> {
    fn drop(&mut self) {
        self.set_gauges(false, 0, 0.0);
        gauge!("jetbox_outbox_kept_messages", &self.queue.labels).set(0);
    }
}
