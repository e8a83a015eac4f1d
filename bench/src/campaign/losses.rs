//! Takes messages away from the broker.

use std::collections::HashMap;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull};
use futures_util::StreamExt;
use jetbox_testkit::{Nats, StoreCopy, eventually};
use serde_json::{Value, json};

use crate::Rig;
use crate::checker::Fact;

pub(super) struct Losses {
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

impl Losses {
    pub async fn start(rig: &mut Rig) -> Self {
        let losses = Self { snapshot: snapshot(&mut rig.nodes) };
        restart(&mut rig.nodes).await;
        losses
    }

    /// Restarts every node from nothing, or from the snapshot. The store that is lost becomes the next snapshot, so a
    /// later loss brings back a history that has been replaced since.
    pub async fn lose_store(&mut self, rig: &mut Rig, empty: bool) {
        let lost = snapshot(&mut rig.nodes);
        for (node, older) in rig.nodes.iter_mut().zip(&self.snapshot) {
            tokio::task::block_in_place(|| node.replace_store((!empty).then_some(older)));
        }
        self.snapshot = lost;
        restart(&mut rig.nodes).await;
    }

    /// Cuts message files down to a share of their length: the last, all of them, or the first if it is not the last.
    pub async fn cut_files(rig: &mut Rig, random: &mut fastrand::Rng) -> String {
        let (share, which) = (if random.bool() { 0.0 } else { random.f64() }, random.usize(..3));
        for node in &mut rig.nodes {
            match which {
                2 => _ = node.spoil_file(0, |bytes| bytes.truncate((bytes.len() as f64 * share) as usize)).await,
                _ => node.truncate_files(share, which == 0).await,
            }
        }
        restart(&mut rig.nodes).await;
        format!("{} cut to {:.0}%", ["the last file", "each file", "an inner file"][which], share * 100.0)
    }

    /// Purges the stream, whole or up to a sequence, or deletes twenty messages: old ones, and ones near its end.
    pub async fn delete(rig: &Rig, purges: bool, random: &mut fastrand::Rng) {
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
