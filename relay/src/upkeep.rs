//! Beside the pipeline: says that the leader is alive, notices changes, and records the consumers that it sees.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jetbox_runtime::internal::{DurableInfo, DurableName};

use crate::error::Trouble;
use crate::leader::Leader;
use crate::store::QueueRow;
use crate::stream::{self, Target};

const TICK: Duration = Duration::from_secs(1);
const CONSUMER_TICK: Duration = Duration::from_secs(2);

/// Returns when something has changed that needs a new round.
pub(crate) async fn run(leader: &Leader, row: &QueueRow, target: &Target) -> Result<(), Trouble> {
    tokio::select! {
        changed = watch_for_change(leader, row, target) => changed,
        error = watch_consumers(leader) => Err(error.into()),
    }
}

async fn watch_for_change(leader: &Leader, row: &QueueRow, target: &Target) -> Result<(), Trouble> {
    loop {
        tokio::time::sleep(TICK).await;
        let now = leader.store.queue().await?;
        let unchanged = now
            .is_some_and(|now| now.settings == row.settings && !now.has_requests && now.is_open_to(&target.namespace));
        let info = leader.stream.info().await?;
        let current = info.is_some_and(|info| stream::is_current(leader, &row.settings, target, &info));
        let same_connection = leader.stream.jetstream.connection() == target.connection;
        if !unchanged || !current || !same_connection || leader.store.realign_positions().await? {
            return Ok(());
        }
        leader.store.heartbeat(&leader.relay.name, None).await?;
    }
}

async fn watch_consumers(leader: &Leader) -> sqlx::Error {
    loop {
        tokio::time::sleep(CONSUMER_TICK).await;
        // Listing stalls while a node of the cluster is down, which is no reason to stop publishing.
        let Ok(Some(info)) = leader.stream.info().await else { continue };
        let Ok(durables) = leader.stream.durables().await else { continue };
        for (name, (backlog, settled)) in progress(durables, info.state.last_seq) {
            if let Err(error) = leader.store.saw_consumer(&name, backlog, settled).await {
                return error;
            }
        }
    }
}

/// Each consumer's backlog, and the sequence up to which it has acknowledged everything.
fn progress(mut durables: Vec<DurableInfo>, last_sequence: u64) -> BTreeMap<String, (u64, u64)> {
    // A partition's earlier owners may have left durables behind. The newest replaces them in the map.
    durables.sort_by_key(|durable| durable.created);
    let newest: HashMap<_, _> = durables
        .into_iter()
        .filter_map(|durable| DurableName::parse(&durable.name).map(|name| ((name.consumer, name.partition), durable)))
        .collect();
    let mut consumers = BTreeMap::new();
    for ((consumer, _), durable) in newest {
        let (backlog, settled) = consumers.entry(consumer).or_insert((0, last_sequence));
        let waiting = durable.num_pending + durable.num_ack_pending;
        if waiting > 0 {
            let start = durable.config["opt_start_seq"].as_u64().unwrap_or(0).saturating_sub(1);
            *backlog += waiting;
            *settled = durable.ack_floor.stream_seq.max(start).min(*settled);
        }
    }
    consumers
}
