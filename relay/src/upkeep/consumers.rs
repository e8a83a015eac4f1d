//! Copies the consumers' lag from the broker into the producer's database, where back-pressure can read it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jetbox_runtime::internal::{Progress, Stream};

use super::chores::Chores;
use crate::interruption::Interruption;
use crate::store::{Seen, Store};

const TICK: Duration = Duration::from_secs(2);

pub(crate) async fn record_consumers(store: &Store, stream: &Stream, chores: &Chores) -> Result<(), Interruption> {
    let record = || async {
        match pass(store, stream).await {
            Err(Interruption::Database(error)) => Err(error),
            // Listing stalls while a node of the cluster is down, which is no reason to stop publishing.
            _ => Ok(()),
        }
    };
    loop {
        chores.insist("record the consumers' lag", record).await?;
        tokio::time::sleep(TICK).await;
    }
}

async fn pass(store: &Store, stream: &Stream) -> Result<(), Interruption> {
    let queue = &stream.queue;
    let Some(state) = stream.info().await?.map(|info| info.state) else { return Ok(()) };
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
        let oldest = if backlog > 0 { stream.next_enqueued(settled, &filter).await? } else { None };
        let seen = match last_known {
            Some(_) => Seen::NoLonger,
            None if new.contains(&name) => Seen::First,
            None => Seen::Again,
        };
        store.record_consumer(&name, seen, backlog, settled, oldest).await?;
    }
    Ok(())
}
