//! Tells the database and the metrics that this relay leads a queue, and how much waits for it.

use std::time::Duration;

use jetbox_runtime::internal::process_name;
use metrics::gauge;

use crate::store::Store;

pub(super) const TICK: Duration = Duration::from_secs(1);

/// The gauges say that the queue is led until this is dropped.
pub(crate) struct Heartbeat {
    store: Store,
    relay: String,
    labels: [(&'static str, String); 1],
}

impl Heartbeat {
    pub fn new(store: Store, queue: &str) -> Self {
        let heartbeat = Self { store, relay: process_name(), labels: [("queue", queue.to_owned())] };
        heartbeat.set_gauges(1, 0, 0.0);
        heartbeat
    }

    /// Like [`beat`](Self::beat), but leaves the last error in place.
    pub async fn arrive(&self) -> sqlx::Result<()> {
        self.store.arrive(&self.relay).await
    }

    pub async fn beat(&self, error: Option<&str>) -> sqlx::Result<()> {
        let (pending, oldest_age) = self.store.heartbeat(&self.relay, error).await?;
        self.set_gauges(1, pending, oldest_age);
        Ok(())
    }

    /// Beats, with no error, until that fails.
    pub async fn keep_beating(&self) -> sqlx::Error {
        loop {
            tokio::time::sleep(TICK).await;
            if let Err(error) = self.beat(None).await {
                return error;
            }
        }
    }

    fn set_gauges(&self, leading: u8, pending: i64, oldest_age: f64) {
        gauge!("jetbox_relay_leader", &self.labels).set(leading);
        gauge!("jetbox_outbox_pending_messages", &self.labels).set(pending as f64);
        gauge!("jetbox_outbox_oldest_message_age_seconds", &self.labels).set(oldest_age);
    }
}

impl Drop for Heartbeat {
    fn drop(&mut self) {
        self.set_gauges(0, 0, 0.0);
    }
}
