//! Lets an operator's change, such as an erasure, come between two rounds, when the leader has no message in memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jetbox_runtime::recovery::Pulse;
use tokio_util::sync::CancellationToken;

use crate::store::{QueueRow, Store};

const TICK: Duration = Duration::from_millis(50);

pub(super) struct Turn {
    store: Store,
    is_ours: AtomicBool,
}

impl Turn {
    pub fn new(store: Store) -> Self {
        Self { store, is_ours: false.into() }
    }

    /// Waits for any such change, and then reads the queue. `None` if it is gone, or after `resign`.
    pub async fn next_row(&self, pulse: &Pulse, resign: &CancellationToken) -> sqlx::Result<Option<QueueRow>> {
        while !resign.is_cancelled() {
            if self.is_ours.load(Ordering::Relaxed) || self.store.begin_rounds().await? {
                self.is_ours.store(true, Ordering::Relaxed);
                match self.store.queue().await? {
                    Some(row) if row.is_asked_to_hold => self.give_up().await?,
                    row => return Ok(row),
                }
            }
            pulse.beat();
            tokio::time::sleep(TICK).await;
        }
        Ok(None)
    }

    pub async fn give_up(&self) -> sqlx::Result<()> {
        if self.is_ours.load(Ordering::Relaxed) {
            self.store.end_rounds().await?;
            self.is_ours.store(false, Ordering::Relaxed);
        }
        Ok(())
    }
}
