//! Takes the broker's store away, and sees for itself which unread messages that makes vanish.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::StreamExt;
use jetbox_testkit::{Nats, StoreCopy};

use crate::Rig;
use crate::checker::Fact;

pub(super) struct Witness {
    pub vanished: HashSet<Fact>,
    /// Each node's store, from one moment.
    snapshot: Vec<StoreCopy>,
}

#[derive(serde::Deserialize)]
struct Body {
    payload: Fact,
}

fn snapshot(nodes: &mut [Nats]) -> Vec<StoreCopy> {
    nodes.iter_mut().for_each(Nats::kill);
    tokio::task::block_in_place(|| nodes.iter_mut().map(Nats::copy_store).collect())
}

async fn restart(nodes: &mut [Nats]) {
    futures_util::future::join_all(nodes.iter_mut().map(Nats::restart)).await;
}

impl Witness {
    pub async fn start(rig: &mut Rig) -> Self {
        let witness = Self { vanished: HashSet::new(), snapshot: snapshot(&mut rig.nodes) };
        restart(&mut rig.nodes).await;
        witness
    }

    /// Restarts every node from nothing, or from the snapshot. The store that is lost becomes the next snapshot, so a
    /// later loss brings back a history that has been replaced since. Returns how many messages it saw vanish.
    pub async fn lose_store(&mut self, rig: &mut Rig, empty: bool) -> usize {
        let settled = rig.consumer.try_rows("select min(sequence) from inbox.partition").await;
        let from = settled.ok().and_then(|sequence| sequence.parse::<u64>().ok()).unwrap_or(0) + 1;
        let before = read(rig, from).await.unwrap_or_default();

        let lost = snapshot(&mut rig.nodes);
        for (node, older) in rig.nodes.iter_mut().zip(&self.snapshot) {
            tokio::task::block_in_place(|| node.replace_store((!empty).then_some(older)));
        }
        self.snapshot = lost;
        restart(&mut rig.nodes).await;

        // What it cannot see, it does not excuse.
        let Some(after) = read(rig, from).await else { return 0 };
        let gone: Vec<_> = before.into_iter().filter(|(place, _)| !after.contains_key(place)).collect();
        self.vanished.extend(gone.iter().map(|(_, fact)| *fact));
        gone.len()
    }
}

/// The stream from a sequence on, by sequence and time of storing. It tries for about ten seconds.
async fn read(rig: &Rig, from: u64) -> Option<HashMap<(u64, i64), Fact>> {
    let attempt = async || {
        let stream = rig.stream().await?;
        let mut found = HashMap::new();
        let Some(last) = stream.info().await.ok()?.map(|info| info.state.last_seq).filter(|last| *last >= from) else {
            return Some(found);
        };
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: from },
            ack_policy: AckPolicy::None,
            num_replicas: 1,
            memory_storage: true,
            ..pull::Config::default()
        };
        let context = async_nats::jetstream::new(stream.jetstream.client.clone());
        let reader = context.create_consumer_on_stream(config, &stream.name).await.ok()?;
        let mut messages = reader.stream().max_messages_per_batch(2000).messages().await.ok()?;
        loop {
            let message = tokio::time::timeout(Duration::from_secs(2), messages.next()).await.ok()??.ok()?;
            let info = message.info().ok()?;
            let body: Body = serde_json::from_slice(&message.payload).ok()?;
            found.insert((info.stream_sequence, info.published.timestamp_nanos_opt()?), body.payload);
            if info.stream_sequence >= last {
                return Some(found);
            }
        }
    };
    let began = std::time::Instant::now();
    while began.elapsed() < Duration::from_secs(10) {
        match attempt().await {
            None => tokio::time::sleep(Duration::from_millis(200)).await,
            found => return found,
        }
    }
    None
}
