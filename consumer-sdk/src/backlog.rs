//! Measures what waits in this instance's partitions, for the lag and age gauges.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use crate::term::Term;

const TICK: Duration = Duration::from_secs(2);

pub(crate) async fn run(term: Arc<Term>) {
    loop {
        tokio::time::sleep(TICK).await;
        let owned = term.owned();
        let partitions: Vec<i32> = owned.iter().map(|owned| owned.partition.into()).collect();
        // The term reports an outage; until it is over, the gauges keep their last values.
        let Ok(parked) = term.store.oldest_parked(&partitions).await else { continue };
        // What is still on the stream came later than what is in the lanes.
        let fetched = term.scheduler.with(|lanes| {
            let lanes = owned.iter().flat_map(|owned| lanes.of_partition(owned.partition));
            lanes.filter_map(|(_, lane)| lane.jobs.iter().find_map(|job| Some(job.fresh()?.arrival.enqueued_at))).min()
        });
        let age = parked.into_iter().chain(fetched).min().and_then(|oldest| (Utc::now() - oldest).to_std().ok());
        term.instance.report.backlog(owned.iter().map(|owned| owned.lag()).sum(), age.unwrap_or_default());
    }
}
