//! Measures what waits in this instance's partitions, for the lag and age gauges.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;

use crate::source::Context;

const TICK: Duration = Duration::from_secs(2);

pub(crate) async fn measure_backlog(context: Arc<Context>) {
    let Context { instance, store, partitions, scheduler, .. } = &*context;
    loop {
        tokio::time::sleep(TICK).await;
        let active = partitions.active();
        let numbers: Vec<i32> = active.iter().map(|partition| partition.number.into()).collect();
        // Other tasks report an outage. Until it is over, the gauges keep their last values.
        let Ok(mut oldest) = store.oldest_parked(&numbers).await else { continue };
        // The stream need not be asked: what is still there came later than what is in the lanes.
        scheduler.inspect(|_, lane| oldest = oldest.into_iter().chain([lane.jobs[0].message.enqueued_at]).min());
        let age = oldest.and_then(|oldest| (Utc::now() - oldest).to_std().ok());
        instance.report.backlog(active.iter().map(|partition| partition.lag()).sum(), age.unwrap_or_default());
    }
}
