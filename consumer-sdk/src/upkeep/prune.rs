//! Deletes outcomes once no copy of their message can still come.

use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::nats::Stream;

use crate::inbound::Report;
use crate::schedule::Partitions;
use crate::source::{Ends, LatestEnds, Polls};
use crate::store::Queries;

const BETWEEN_SWEEPS: Duration = Duration::from_secs(3);
const BETWEEN_BATCHES: Duration = Duration::from_millis(10);

struct First {
    /// The stream's generation, and the sequence before the message.
    place: (i32, u64),
    enqueued_at: Option<DateTime<Utc>>,
}

pub(crate) async fn prune(
    queries: Queries,
    partitions: Arc<Partitions>,
    stream: Stream,
    ends: LatestEnds,
    polls: Arc<Polls>,
    retention: Duration,
    report: Arc<Report>,
) {
    // The first message may be large, so it is fetched again only once another is first.
    let mut first = None;
    loop {
        tokio::time::sleep(BETWEEN_SWEEPS).await;
        // One instance is enough, and exactly one owns partition 0.
        let is_ours = || partitions.active().first().is_some_and(|partition| partition.number == 0);
        while is_ours()
            && let Some(ends) = ends.get()
            && let Some(first_enqueued) = first_enqueued(&stream, &ends, &mut first).await
            && let Some(copies) = ends.copies_can_come_for(first_enqueued)
            // A partition that is behind may yet fetch messages from the outbox that have an outcome already.
            && let Some(behind) = polls.since_lacking_nothing()
        {
            let more = queries.prune(retention.max(copies).saturating_add(behind)).await;
            if !more.inspect_err(|error| report.trouble("could not prune the inbox", error)).unwrap_or(false) {
                break;
            }
            tokio::time::sleep(BETWEEN_BATCHES).await;
        }
    }
}

/// When the stream's first message was enqueued, if it has one. `None` if the broker does not say.
async fn first_enqueued(stream: &Stream, ends: &Ends, known: &mut Option<First>) -> Option<Option<DateTime<Utc>>> {
    let place = (ends.label.generation, ends.gone_through);
    if known.as_ref().is_none_or(|known| known.place != place || known.enqueued_at.is_none()) {
        *known = Some(First { place, enqueued_at: stream.next_enqueued(0, ">").await.ok()? });
    }
    known.as_ref().map(|known| known.enqueued_at)
}
