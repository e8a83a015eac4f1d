//! Deletes messages whose receipt is older than the queue's retention, in small batches.

use std::time::Duration;

use metrics::counter;

use super::chores::Chores;
use crate::interruption::Interruption;
use crate::store::Store;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
/// Leaves the session free for receipts most of the time.
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

/// Returns only with the position of a pending message under the floor, where no read would find it.
pub(crate) async fn prune(store: &Store, chores: &Chores, queue: &str) -> Result<Option<i64>, Interruption> {
    let mut after = 0;
    loop {
        let batch = chores.insist("prune", || store.prune(after)).await?;
        counter!("jetbox_relay_pruned_total", "queue" => queue.to_owned()).increment(batch.deleted.unsigned_abs());
        if batch.stray.is_some() {
            return Ok(batch.stray);
        }
        // Failed and held messages stay at the front for as long as an operator leaves them; look past them.
        let more = batch.full && (batch.deleted > 0 || batch.settled == 0);
        after = if more { batch.last.unwrap_or(0) } else { 0 };
        tokio::time::sleep(if more { BETWEEN_BATCHES } else { BETWEEN_SWEEPS }).await;
    }
}
