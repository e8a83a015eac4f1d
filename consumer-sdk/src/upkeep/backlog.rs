//! Measures what waits in this instance's partitions, for the lag and age gauges, and the tenants' parked backlog, for
//! back-pressure.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;

use crate::source::Context;
use crate::store::ParkedBacklog;

const TICK: Duration = Duration::from_secs(2);

pub(crate) async fn measure_backlog(context: Arc<Context>) {
    let Context { instance, store, partitions, scheduler, polls, .. } = &*context;
    let (mut parked, mut next_count) = (ParkedBacklog::default(), Instant::now());
    let (mut oldest_parked, mut next_look) = (None, Instant::now());
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let began = ticks.tick().await.into_std();
        let active = partitions.active();
        let numbers: Vec<i32> = active.iter().map(|partition| partition.number.into()).collect();
        if instance.settings.tenant_header.is_some() && began >= next_count {
            parked = store.parked_backlog(&numbers).await.unwrap_or(parked);
            polls.set_parked(parked);
            // The count reads every parked row, so it runs less often when it is slow.
            next_count = began + began.elapsed() * 10;
        }
        // Other tasks report an outage. Until it is over, the gauges keep their last values.
        if began >= next_look {
            let Ok(found) = store.oldest_parked(&numbers).await else { continue };
            // Beside an old transaction, this steps over every message that has been parked since.
            (oldest_parked, next_look) = (found, began + began.elapsed() * 20);
        }
        let mut oldest = oldest_parked;
        // The stream need not be asked: what is still there came later than what is in the lanes.
        scheduler.inspect(|_, lane| oldest = oldest.into_iter().chain([lane.jobs[0].message.enqueued_at]).min());
        let age = oldest.and_then(|oldest| (Utc::now() - oldest).to_std().ok());
        let lag: u64 = active.iter().map(|partition| partition.lag()).sum();
        instance.report.backlog(lag + parked.in_partitions.unsigned_abs(), age.unwrap_or_default());
    }
}
