//! Copies the consumers' lag from the broker into the producer's database, where back-pressure can read it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::internal::{Progress, Stream};

use super::chores::Chores;
use crate::interruption::Interruption;
use crate::rest::Rest;
use crate::store::{Seen, Store};

const TICK: Duration = Duration::from_secs(2);

/// When each consumer's oldest waiting message was enqueued, by the sequence before it and its subjects. The message
/// may be large, so it is fetched only once.
type Oldest = BTreeMap<(u64, String), DateTime<Utc>>;

pub(crate) async fn record_consumers(
    store: &Store,
    stream: &Stream,
    chores: &Chores,
    rest: &Rest,
) -> Result<(), Interruption> {
    let mut oldest = Oldest::new();
    loop {
        let record = || async {
            match pass(store, stream, &oldest).await {
                Err(Interruption::Database(error)) => Err(error),
                // Listing stalls while a node of the cluster is down, which is no reason to stop publishing.
                passed => Ok(passed.ok()),
            }
        };
        let found = chores.insist("record the consumers' lag", record).await?;
        // A waiting message grows older, and back-pressure must see that.
        if found.as_ref().is_none_or(|waiting| !waiting.is_empty()) {
            rest.stir();
        }
        oldest = found.unwrap_or_default();
        rest.pause(TICK).await;
    }
}

async fn pass(store: &Store, stream: &Stream, before: &Oldest) -> Result<Oldest, Interruption> {
    let (queue, mut found) = (&stream.queue, Oldest::new());
    let Some(state) = stream.info().await?.map(|info| info.state) else { return Ok(found) };
    let mut recorded: BTreeMap<String, Option<i64>> =
        store.consumers().await?.into_iter().map(|(name, settled)| (name, Some(settled))).collect();
    let progress = Progress::new(stream.durables().await?);
    let mut new = BTreeSet::new();
    for name in progress.consumers() {
        // A known one is never added again: its durables may have been listed just before an operator removed it.
        if recorded.insert(name.clone(), None).is_none() {
            new.insert(name);
        }
    }

    let namespace = &stream.jetstream.namespace;
    for (name, last_known) in recorded {
        let slowest = progress.of(&name).filter(|(_, place)| place.waiting > 0).min_by_key(|(_, place)| place.settled);
        let (settled, backlog, filter) = match (last_known, slowest) {
            // It has been stopped for so long that its durables have expired.
            (Some(settled), _) => {
                let settled = settled.unsigned_abs().min(state.last_seq);
                (settled, (state.last_seq - settled).min(state.messages), namespace.queue_subjects(queue))
            }
            (None, Some((partition, place))) => {
                let backlog = progress.of(&name).map(|(_, place)| place.waiting).sum();
                (place.settled, backlog, namespace.partition_subjects(queue, partition))
            }
            (None, None) => (state.last_seq, 0, String::new()),
        };
        let place = (settled.max(state.first_seq.saturating_sub(1)), filter);
        let oldest = match before.get(&place) {
            _ if backlog == 0 => None,
            Some(time) => Some(*time),
            None => stream.next_enqueued(place.0, &place.1).await?,
        };
        found.extend(oldest.map(|time| (place, time)));
        let seen = match last_known {
            Some(_) => Seen::NoLonger,
            None if new.contains(&name) => Seen::First,
            None => Seen::Again,
        };
        store.record_consumer(&name, seen, backlog, settled, oldest).await?;
    }
    Ok(found)
}
