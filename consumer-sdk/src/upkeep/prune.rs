//! Deletes outcomes once no copy of their message can still come.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::internal::Stream;

use crate::inbound::Report;
use crate::schedule::Partitions;
use crate::source::LatestEnds;
use crate::store::Queries;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

pub(crate) async fn prune(
    queries: Queries,
    partitions: Arc<Partitions>,
    stream: Stream,
    ends: LatestEnds,
    retention: Duration,
    report: Arc<Report>,
) {
    loop {
        tokio::time::sleep(BETWEEN_SWEEPS).await;
        // One instance is enough, and exactly one owns partition 0.
        let is_ours = || partitions.active().first().is_some_and(|partition| partition.number == 0);
        while is_ours()
            && let Ok(first_enqueued) = stream.next_enqueued(0, ">").await
            && let Some(copies) = ends.get().and_then(|ends| ends.copies_can_come_for(first_enqueued))
        {
            let more = queries.prune(retention.max(copies)).await;
            if !more.inspect_err(|error| report.trouble("could not prune the inbox", error)).unwrap_or(false) {
                break;
            }
            tokio::time::sleep(BETWEEN_BATCHES).await;
        }
    }
}
