//! Whether this relay may publish a queue and answer for it.
//!
//! The queue's lock is not enough for that, because a copy of the database grants the same lock to another relay. So
//! the lead begins only once the relay has checked that its database is the stream's source.

use std::time::{Duration, Instant};

use jetbox_runtime::log::Heads;
use tokio::sync::watch;
use uuid::Uuid;

/// What a leader knows while its lead lasts.
#[derive(Clone)]
pub(crate) struct Status {
    /// The queue's random id, which the stream's label and every request carry.
    pub source: Uuid,
    pub heads: Heads,
    pub since: Instant,
    /// The NATS connection on which the check was made. After a reconnect it must be made again.
    pub connection: Option<u64>,
    /// The number of the stream's last message when the check was made.
    pub on_stream: i64,
}

#[derive(Default)]
pub(crate) struct Lead(watch::Sender<Option<Status>>);

impl Lead {
    pub fn status(&self) -> Option<Status> {
        self.0.borrow().clone()
    }

    pub fn begin(&self, status: Status) {
        self.0.send_replace(Some(status));
    }

    /// Ends the current round, and stops the answers to requests. The next round checks the source again.
    pub fn give_up(&self) {
        self.0.send_replace(None);
    }

    pub async fn given_up(&self) {
        let _ = self.0.subscribe().wait_for(Option::is_none).await;
    }

    /// Call this only after the database has committed the numbers, because consumers will fetch up to them.
    pub fn set_heads(&self, heads: Heads) {
        self.0.send_modify(|status| {
            if let Some(status) = status {
                status.heads = heads;
            }
        });
    }

    /// Waits until every send up to `number` is recorded or abandoned, and returns the highest number for which that
    /// holds. `None` if the lead ends or `patience` runs out first.
    pub async fn settled(&self, number: i64, patience: Duration) -> Option<i64> {
        let mut changes = self.0.subscribe();
        let wait = changes.wait_for(|status| status.as_ref().is_none_or(|status| status.heads.settled >= number));
        tokio::time::timeout(patience, wait).await.ok()?.ok()?.as_ref().map(|status| status.heads.settled)
    }
}
