//! Takes messages away from the broker, and sees for itself which unread messages that makes vanish.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::StreamExt;
use jetbox_testkit::{Nats, StoreCopy, eventually};
use serde_json::{Value, json};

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
        let before = Unread::of(rig).await;

        let lost = snapshot(&mut rig.nodes);
        for (node, older) in rig.nodes.iter_mut().zip(&self.snapshot) {
            tokio::task::block_in_place(|| node.replace_store((!empty).then_some(older)));
        }
        self.snapshot = lost;
        restart(&mut rig.nodes).await;
        self.note_vanished(rig, before).await
    }

    /// Cuts the files of every node down to a share of their length.
    pub async fn truncate_files(&mut self, rig: &mut Rig, share: f64, only_last: bool) -> usize {
        let before = Unread::of(rig).await;
        futures_util::future::join_all(rig.nodes.iter_mut().map(|node| node.truncate_files(share, only_last))).await;
        restart(&mut rig.nodes).await;
        self.note_vanished(rig, before).await
    }

    /// Purges the stream, whole or up to a sequence, or deletes twenty messages: old ones, and ones near its end.
    pub async fn delete(&mut self, rig: &Rig, purges: bool, random: &mut fastrand::Rng, then: impl FnOnce()) -> usize {
        let before = Unread::of(rig).await;
        let mut damage = async || {
            let stream = rig.stream().await?;
            let state = stream.info().await.ok()??.state;
            let (first, last) = (state.first_seq, state.last_seq.max(state.first_seq));
            let requests = match purges {
                true if random.bool() => vec![("PURGE", json!({}))],
                true => vec![("PURGE", json!({ "seq": random.u64(first..=last) }))],
                false => Vec::from_iter(
                    [first, last.saturating_sub(500).max(first)]
                        .repeat(10)
                        .into_iter()
                        .map(|from| ("MSG.DELETE", json!({ "seq": random.u64(from..=last), "no_erase": true }))),
                ),
            };
            let mut has_hit = false;
            for (verb, request) in requests {
                let subject = format!("$JS.API.STREAM.{verb}.{}", stream.name);
                let reply = stream.jetstream.client.request(subject, request.to_string().into()).await.ok()?;
                has_hit |= serde_json::from_slice::<Value>(&reply.payload).ok()?["success"] == true;
            }
            has_hit.then_some(())
        };
        eventually(Some(()), async || damage().await).await;
        then();
        self.note_vanished(rig, before).await
    }

    async fn note_vanished(&mut self, rig: &Rig, Unread { from, messages }: Unread) -> usize {
        // What it cannot see, it does not excuse.
        let Some(after) = read(rig, from).await else { return 0 };
        let gone: Vec<_> = messages.into_iter().filter(|(place, _)| !after.contains_key(place)).collect();
        self.vanished.extend(gone.iter().map(|(_, fact)| *fact));
        gone.len()
    }
}

/// The stream from the consumer's slowest checkpoint on.
struct Unread {
    from: u64,
    messages: HashMap<(u64, i64), Fact>,
}

impl Unread {
    async fn of(rig: &Rig) -> Self {
        let settled = rig.consumer.try_rows("select min(sequence) from inbox.partition").await;
        let from = settled.ok().and_then(|sequence| sequence.parse::<u64>().ok()).unwrap_or(0) + 1;
        Self { from, messages: read(rig, from).await.unwrap_or_default() }
    }
}

/// The stream from a sequence on, by sequence and time of storing. It tries for about ten seconds.
pub(super) async fn read(rig: &Rig, from: u64) -> Option<HashMap<(u64, i64), Fact>> {
    let attempt = async || {
        let stream = rig.stream().await?;
        let mut found = HashMap::new();
        let state = stream.info().await.ok()?.map(|info| info.state).filter(|state| state.messages > 0);
        let Some(last) = state.map(|state| state.last_seq).filter(|last| *last >= from) else {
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
        // Within the lowest limit that a fault sets.
        let mut messages = reader.stream().max_messages_per_batch(50).messages().await.ok()?;
        loop {
            let message = tokio::time::timeout(Duration::from_secs(2), messages.next()).await.ok()??.ok()?;
            let info = message.info().ok()?;
            let body: Body = serde_json::from_slice(&message.payload).ok()?;
            found.insert((info.stream_sequence, info.published.timestamp_nanos_opt()?), body.payload);
            if info.stream_sequence >= last || info.pending == 0 {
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
