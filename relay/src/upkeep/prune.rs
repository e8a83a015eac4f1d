//! Deletes the messages that are past the queue's retention and that no consumer needs, in small batches.

use std::time::Duration;

use jetbox_runtime::timing::Rescan;
use jetbox_runtime::trouble::Interruption;
use metrics::counter;

use super::tasks::Upkeep;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
/// Leaves the session free for receipts most of the time.
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

impl Upkeep<'_> {
    /// Returns only if it finds a pending message under the floor, where the reader never looks. The result is that
    /// message's position, and the caller must lower the floor.
    pub async fn keep_pruning(&self) -> Result<Option<i64>, Interruption> {
        let (store, mut searched, mut is_past_held, mut rescan) = (&self.queue.store, 0, false, Rescan::default());
        loop {
            self.retry("prune", || store.seal()).await?;
            while self.retry("prune", || self.prune_batch()).await? {
                tokio::time::sleep(BETWEEN_BATCHES).await;
            }
            while self.retry("prune", || self.forget_batch()).await? {
                tokio::time::sleep(BETWEEN_BATCHES).await;
            }
            // Held messages are never pruned, so they can fill the first batch for ever. Each sweep therefore goes on
            // from where the last one stopped, and only starts over once it is past them.
            let search = |after| self.retry("prune", move || store.search_under_floor(after));
            let found = match is_past_held {
                true => search(searched).await?,
                false => rescan.run(|is_due| search(if is_due { 0 } else { searched })).await?,
            };
            if found.stray.is_some() {
                return Ok(found.stray);
            }
            (searched, is_past_held) = (found.next.unwrap_or(searched), found.is_past_batch);
            self.queue.activity.pause(BETWEEN_SWEEPS).await;
        }
    }

    /// Returns whether there may be more to prune.
    async fn prune_batch(&self) -> sqlx::Result<bool> {
        let queue = self.queue;
        let through = queue.store.oldest_kept().await?.and_then(|(retention, rows)| retention.prunable_through(rows));
        let messages = queue.store.prune(through).await?;
        counter!("jetbox_relay_pruned_total", &queue.labels).increment(messages.unsigned_abs());
        Ok(through.is_some() || messages > 0)
    }

    /// Returns whether there may be more to forget.
    async fn forget_batch(&self) -> sqlx::Result<bool> {
        let (has_more, lost) = self.queue.store.forget_pruned().await?;
        self.queue.report_lost(lost);
        Ok(has_more)
    }
}
