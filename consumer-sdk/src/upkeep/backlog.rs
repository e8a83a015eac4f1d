//! Measures what waits in this instance's partitions, for the lag and age gauges.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use crate::inbound::Report;
use crate::schedule::{Partitions, Scheduler};
use crate::store::Queries;

const TICK: Duration = Duration::from_secs(2);

pub(crate) async fn measure_backlog(
    queries: Queries,
    partitions: Arc<Partitions>,
    scheduler: Arc<Scheduler>,
    report: Arc<Report>,
) {
    loop {
        tokio::time::sleep(TICK).await;
        let active = partitions.active();
        let numbers: Vec<i32> = active.iter().map(|partition| partition.number.into()).collect();
        // Other tasks report an outage; until it is over, the gauges keep their last values.
        let Ok(mut oldest) = queries.oldest_parked(&numbers).await else { continue };
        // What is still on the stream came later than what is in the lanes.
        scheduler.inspect(|_, lane| oldest = oldest.into_iter().chain([lane.jobs[0].message.enqueued_at]).min());
        let age = oldest.and_then(|oldest| (Utc::now() - oldest).to_std().ok());
        report.backlog(active.iter().map(|partition| partition.lag()).sum(), age.unwrap_or_default());
    }
}
