//! Tells the database and the metrics that this relay leads a queue, and how much waits for it.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jetbox_runtime::recovery::process_name;
use metrics::gauge;

use crate::rest::Rest;
use crate::store::Store;

pub(super) const TICK: Duration = Duration::from_secs(1);

/// The gauges say that the queue is led until this is dropped.
pub(crate) struct Heartbeat {
    store: Store,
    relay: String,
    labels: [(&'static str, String); 1],
    is_idle: AtomicBool,
}

impl Heartbeat {
    pub fn new(store: Store, queue: &str) -> Self {
        let heartbeat =
            Self { store, relay: process_name(), labels: [("queue", queue.to_owned())], is_idle: false.into() };
        heartbeat.set_gauges(1, 0, 0.0);
        heartbeat
    }

    /// Like [`beat`](Self::beat), but leaves the last error in place.
    pub async fn arrive(&self) -> sqlx::Result<()> {
        self.store.arrive(&self.relay).await
    }

    pub async fn beat(&self, error: Option<&str>) -> sqlx::Result<()> {
        self.store.heartbeat(&self.relay, error).await
    }

    /// Whether nothing waited to be published at the last look.
    pub fn is_idle(&self) -> bool {
        self.is_idle.load(Ordering::Relaxed)
    }

    /// The rounds meet and report whatever makes this fail.
    pub async fn keep_measuring(&self, rest: &Rest) -> Infallible {
        loop {
            let backlog = self.store.backlog().await;
            self.is_idle.store(matches!(backlog, Ok((0, _))), Ordering::Relaxed);
            if let Ok((pending, oldest_age)) = backlog {
                self.set_gauges(1, pending, oldest_age);
            }
            rest.pause(TICK).await;
        }
    }

    /// Stores each consumer's backlog, and returns whether any has one.
    pub async fn measure_consumers(&self) -> sqlx::Result<bool> {
        let (backlog, kept) = self.store.measure_consumers().await?;
        self.set_kept(kept);
        Ok(backlog > 0)
    }

    fn set_kept(&self, messages: i64) {
        gauge!("jetbox_outbox_kept_messages", &self.labels).set(messages as f64);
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
        self.set_kept(0);
    }
}
