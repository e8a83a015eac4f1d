//! Deletes messages whose receipt is older than the queue's retention, in small batches.

use std::time::Duration;

use metrics::counter;

use super::chores::Chores;
use crate::interruption::Interruption;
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
        let mut next = Some(0);
        while let Some(after) = next {
            let batch = chores.insist("prune", || store.prune(after)).await?;
            counter!("jetbox_relay_pruned_total", "queue" => queue.to_owned()).increment(batch.deleted.unsigned_abs());
            next = batch.next;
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
