//! Deletes the messages that are past the queue's retention and that no consumer needs, in small batches.

use std::time::Duration;

use metrics::counter;

use super::chores::Chores;
use crate::interruption::Interruption;
use crate::repair;
use crate::rest::Rest;
use crate::store::Store;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
/// Leaves the session free for receipts most of the time.
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

/// Returns only with the position of a pending message under the floor, where no read would find it.
pub(crate) async fn prune(
    store: &Store,
    chores: &Chores,
    rest: &Rest,
    queue: &str,
) -> Result<Option<i64>, Interruption> {
    let mut searched = 0;
    loop {
        chores.insist("prune", || store.seal()).await?;
        while chores.insist("prune", || pass(store, queue)).await? {
            tokio::time::sleep(BETWEEN_BATCHES).await;
        }
        // Held messages stay at the front for as long as an operator leaves them. One batch a sweep looks past them.
        let found = chores.insist("prune", || store.search_under_floor(searched)).await?;
        if found.stray.is_some() {
            return Ok(found.stray);
        }
        searched = found.next.unwrap_or(0);
        rest.pause(BETWEEN_SWEEPS).await;
    }
}

/// Returns whether there may be more.
async fn pass(store: &Store, queue: &str) -> sqlx::Result<bool> {
    let through = store.oldest_kept().await?.and_then(|(retention, rows)| retention.prunable_through(rows));
    let pruned = store.prune(through).await?;
    counter!("jetbox_relay_pruned_total", "queue" => queue.to_owned()).increment(pruned.messages.unsigned_abs());
    repair::report_lost(queue, pruned.lost);
    Ok(through.is_some() || pruned.messages > 0 || pruned.forgotten > 0)
}
