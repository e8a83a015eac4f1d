//! Another team's stream, and its publishers. They use a plain NATS client, and nothing of Jetbox's.

use std::collections::HashSet;
use std::time::Duration;

use async_nats::HeaderMap;
use async_nats::jetstream::{self, Context, stream};
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::checker::Fact;

pub(super) const STREAM: &str = "COUNTS";
pub(super) const KEY_HEADER: &str = "Counter";
const PUBLISHERS: i32 = 4;
const KEYS_EACH: i32 = 50;

pub(super) struct Publishers {
    jetstream: Context,
    each: Vec<Publisher>,
}

/// It has keys of its own, and waits for each confirmation, so the stream has each key's numbers in order.
struct Publisher {
    index: i32,
    number: i32,
    random: fastrand::Rng,
    /// Those that the broker has confirmed, or has been seen to hold.
    stored: HashSet<Fact>,
    last: Option<Fact>,
}

impl Publishers {
    pub async fn start(url: &str, seed: u64) -> Self {
        let mut jetstream = jetstream::new(async_nats::connect(url).await.unwrap());
        jetstream.set_timeout(Duration::from_secs(1));
        let publisher = |index: i32| {
            let random = fastrand::Rng::with_seed(seed + u64::from(index.unsigned_abs()));
            Publisher { index, number: 0, random, stored: HashSet::new(), last: None }
        };
        let publishers = Self { jetstream, each: (0..PUBLISHERS).map(publisher).collect() };
        publishers.create_stream().await;
        publishers
    }

    async fn create_stream(&self) {
        // The window is short, so that the stream stores a repeated id, and the consumer has to know it.
        let (subjects, duplicate_window) = (vec!["Single".into(), "Bulk".into()], Duration::from_millis(100));
        let config = stream::Config { name: STREAM.into(), subjects, duplicate_window, ..Default::default() };
        self.jetstream.create_stream(config).await.unwrap();
    }

    pub async fn make_stream_anew(&self) {
        self.jetstream.delete_stream(STREAM).await.unwrap();
        self.create_stream().await;
    }

    /// Publishes about this many messages, spread over `time`.
    pub async fn publish(&mut self, messages: i64, time: Duration) {
        let count = (messages / i64::from(PUBLISHERS)).max(1);
        join_all(self.each.iter_mut().map(|one| one.publish(&self.jetstream, count, time))).await;
    }

    /// Publishes a message that is meant to be lost. It is not recorded, so an effect of it would be a phantom.
    pub async fn publish_doomed(&self) {
        assert!(send(&self.jetstream, Fact { aggregate: -1, number: 1, nonce: 0 }, false).await);
    }

    /// Records what the stream holds, which includes publishes whose confirmation was lost. Returns its last sequence.
    pub async fn read_stream(&mut self) -> u64 {
        let stream = self.jetstream.get_stream(STREAM).await.unwrap();
        let last = stream.cached_info().state.last_sequence;
        for sequence in 1..=last {
            let payload = stream.get_raw_message(sequence).await.unwrap().payload;
            self.each[0].stored.insert(serde_json::from_slice(&payload).unwrap());
        }
        last
    }

    /// Every message that must take effect.
    pub fn stored(&self) -> Vec<Fact> {
        Vec::from_iter(self.each.iter().flat_map(|one| one.stored.iter().copied()).collect::<HashSet<_>>())
    }
}

impl Publisher {
    async fn publish(&mut self, jetstream: &Context, count: i64, time: Duration) {
        let (has_ids, began) = (self.index % 2 == 0, tokio::time::Instant::now());
        if let Some(repeat) = self.last.filter(|_| has_ids) {
            send(jetstream, repeat, true).await;
        }
        for done in 0..count {
            tokio::time::sleep_until(began + time.mul_f64(done as f64 / count as f64)).await;
            self.number += 1;
            let aggregate = self.index * KEYS_EACH + self.random.i32(0..KEYS_EACH);
            let mut fact = Fact { aggregate, number: self.number, nonce: self.random.i64(..) };
            while !send(jetstream, fact, has_ids).await {
                sleep(Duration::from_millis(100)).await;
                // Without an id, a second try is another message, and the first may have been stored too.
                fact.nonce = if has_ids { fact.nonce } else { self.random.i64(..) };
            }
            self.stored.insert(*self.last.insert(fact));
        }
    }
}

/// Returns whether the broker has confirmed it.
async fn send(jetstream: &Context, Fact { aggregate, number, nonce }: Fact, has_id: bool) -> bool {
    let mut headers = HeaderMap::new();
    headers.insert(KEY_HEADER, aggregate.to_string());
    if has_id {
        headers.insert("Nats-Msg-Id", format!("{aggregate}-{number}"));
    }
    let body = json!({ "aggregate": aggregate, "number": number, "nonce": nonce }).to_string();
    let subject = if nonce % 3 == 0 { "Bulk" } else { "Single" };
    async { jetstream.publish_with_headers(subject, headers, body.into()).await?.await }.await.is_ok()
}
