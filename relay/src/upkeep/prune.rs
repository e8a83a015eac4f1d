//! Deletes the messages that are past the queue's retention and that no consumer needs, in small batches.

use std::time::Duration;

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
        let (store, mut searched) = (&self.queue.store, 0);
        loop {
            self.retry("prune", || store.seal()).await?;
            while self.retry("prune", || self.prune_batch()).await? {
                tokio::time::sleep(BETWEEN_BATCHES).await;
            }
            // Held messages are never pruned, so they can fill the first batch for ever. Each sweep therefore goes on
            // from where the last one stopped.
            let found = self.retry("prune", || store.search_under_floor(searched)).await?;
            if found.stray.is_some() {
                return Ok(found.stray);
            }
            searched = found.next.unwrap_or(0);
            self.queue.activity.pause(BETWEEN_SWEEPS).await;
        }
    }

    /// Returns whether there may be more to prune.
    async fn prune_batch(&self) -> sqlx::Result<bool> {
        let queue = self.queue;
        let through = queue.store.oldest_kept().await?.and_then(|(retention, rows)| retention.prunable_through(rows));
        let pruned = queue.store.prune(through).await?;
        counter!("jetbox_relay_pruned_total", &queue.labels).increment(pruned.messages.unsigned_abs());
        queue.report_lost(pruned.lost);
        Ok(through.is_some() || pruned.messages > 0 || pruned.forgotten > 0)
    }
}
