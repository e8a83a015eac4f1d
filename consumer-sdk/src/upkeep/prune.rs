//! Deletes outcomes once no copy of their message can still come.

use std::sync::Arc;
use std::time::Duration;

use crate::inbound::Report;
use crate::schedule::Partitions;
use crate::source::LatestEnds;
use crate::store::Queries;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

pub(crate) async fn prune(
    queries: Queries,
    partitions: Arc<Partitions>,
    ends: LatestEnds,
    retention: Duration,
    report: Arc<Report>,
) {
    loop {
        // One instance is enough, and exactly one owns partition 0.
        let is_ours = partitions.active().first().is_some_and(|partition| partition.number == 0);
        let more = match ends.get().and_then(|ends| ends.copies_can_come_for) {
            Some(copies) if is_ours => queries.prune(retention.max(copies)).await,
            _ => Ok(false),
        };
        let more = more.inspect_err(|error| report.trouble("could not prune the inbox", error)).unwrap_or(false);
        tokio::time::sleep(if more { BETWEEN_BATCHES } else { BETWEEN_SWEEPS }).await;
    }
}
