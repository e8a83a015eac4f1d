//! A database with the queue `orders`, a broker, and ways to look at both.

use std::collections::{HashMap, HashSet};
use std::process::Command;

use async_nats::jetstream::message::StreamMessage;
use jetbox_core::Envelope;
use jetbox_runtime::Broker;
use jetbox_runtime::nats::{JetStream, Stream, StreamConfig, StreamInfo};
use jetbox_testkit::{Database, Nats, Postgres, Process, eventually};

pub struct World {
    pub postgres: Postgres,
    pub nats: Nats,
    pub db: Database,
}

pub fn relay(database_url: &str, nats_url: &str, flags: &[&str]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_jetbox-relay"));
    command.env_clear().env("DATABASE_URL", database_url).env("NATS_URL", nats_url).args(flags);
    Process::start(command)
}

/// Messages `m<first>` to `m<last>`, spread over seven aggregates. Each payload is its number.
pub fn numbered(first: u32, last: u32) -> String {
    format!(
        "select count(outbox.enqueue('orders', 'Counted', 'Order', 'ord-' || n % 7, n::text, message_id => 'm' || n))
         from generate_series({first}, {last}) n"
    )
}

pub async fn wait_for_statuses(db: &Database, expected: &str) {
    let sql = "select string_agg(status || ' ' || n, ', ' order by status)
               from (select status, count(*) n from outbox.message_status group by 1) s";
    db.wait_for(sql, expected).await;
}

pub async fn stream_at(nats_url: &str, queue: &str) -> Stream {
    JetStream::connect(&Broker::new(nats_url).unwrap(), "test").await.unwrap().stream(queue)
}

pub async fn info(stream: &Stream) -> StreamInfo {
    let mut found = None;
    eventually(true, async || {
        found = stream.info().await.ok().flatten();
        found.is_some()
    })
    .await;
    found.unwrap()
}

pub async fn messages(stream: &Stream) -> Vec<StreamMessage> {
    let state = info(stream).await.state;
    let sequences: Vec<u64> = (state.first_seq.max(1)..=state.last_seq).collect();
    // Not `Stream::message`, which asks an older server twice for each.
    let raw =
        async_nats::jetstream::new(stream.jetstream.client.clone()).get_stream_no_info(&stream.name).await.unwrap();
    let mut messages = Vec::new();
    for some in sequences.chunks(50) {
        let found =
            futures_util::future::try_join_all(some.iter().map(|sequence| raw.get_raw_message(*sequence))).await;
        messages.extend(found.unwrap());
    }
    messages
}

pub fn envelope(message: &StreamMessage) -> Envelope {
    Envelope::from_slice(&message.payload).unwrap()
}

/// Checks that the first copies are `count` messages whose payloads rise within each aggregate, and that each receipt
/// points at its message.
pub async fn assert_whole_and_in_order(db: &Database, stream: &Stream, count: usize) {
    let stored: Vec<_> = messages(stream).await.iter().map(|message| (message.sequence, envelope(message))).collect();
    let (mut seen, mut latest) = (HashSet::new(), HashMap::new());
    for (_, envelope) in stored.iter().filter(|(_, envelope)| seen.insert(&envelope.message_id)) {
        let number: i64 = envelope.payload_as().unwrap();
        let before = latest.insert(&envelope.aggregate_id, number);
        assert!(before < Some(number), "{} got {number} after {before:?}", envelope.aggregate_id);
    }
    assert_eq!(seen.len(), count);

    let places: HashSet<_> =
        stored.iter().map(|(sequence, envelope)| format!("{sequence}|{}", envelope.message_id)).collect();
    let receipts =
        db.rows("select stream_sequence, message_id from outbox.message_status where queue = 'orders'").await;
    assert_eq!(receipts.lines().find(|receipt| !places.contains(*receipt)), None);
}

impl World {
    pub async fn start() -> Self {
        Self::start_with("").await
    }

    pub async fn start_with(nats_config: &str) -> Self {
        let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with(nats_config));
        let db = postgres.outbox("shop").await;
        db.run("select outbox.create_queue('orders')").await;
        Self { postgres, nats, db }
    }

    pub fn relay(&self, flags: &[&str]) -> Process {
        relay(self.db.url(), &self.nats.url(), flags)
    }

    pub async fn enqueue(&self, first: u32, last: u32) {
        self.db.run(&numbered(first, last)).await;
    }

    pub async fn wait_for(&self, statuses: &str) {
        wait_for_statuses(&self.db, statuses).await;
    }

    /// Enqueues these, and waits until `last` messages are published.
    pub async fn publish(&self, first: u32, last: u32) {
        self.enqueue(first, last).await;
        self.wait_for(&format!("published {last}")).await;
    }

    pub async fn wait_for_error(&self, text: &str) {
        let sql = format!("select bool_or(strpos(last_error, $${text}$$) > 0) from outbox.relay_state");
        self.db.wait_for(&sql, "t").await;
    }

    pub async fn stream(&self) -> Stream {
        stream_at(&self.nats.url(), "orders").await
    }

    pub async fn edit_stream(&self, edit: impl FnOnce(&mut StreamConfig)) {
        let stream = self.stream().await;
        let mut config = info(&stream).await.config;
        edit(&mut config);
        stream.update(&config).await.unwrap();
    }

    /// Calls `STREAM.DELETE` or `STREAM.PURGE`.
    pub async fn wreck_stream(&self, verb: &str) {
        self.damage_stream(verb, "").await;
    }

    pub async fn damage_stream(&self, verb: &str, request: &str) {
        let client = self.stream().await.jetstream.client;
        let reply = client.request(format!("$JS.API.STREAM.{verb}.outbox_orders"), request.to_owned().into()).await;
        assert!(JetStream::read_reply::<serde_json::Value>(&reply.unwrap().payload).unwrap()["success"] == true);
    }

    pub async fn wait_for_stored(&self, messages: u64) {
        let stream = self.stream().await;
        eventually(messages, async || info(&stream).await.state.messages).await;
    }

    /// As if this much time had passed since the messages up to a position were enqueued and published.
    pub async fn age(&self, through: u32, time: &str) {
        let shift = format!(
            "update outbox.message set enqueued_at = enqueued_at - interval '{time}' where position <= {through};
             select outbox.add_receipts(1, array_agg(position), array_agg(stream_sequence), array_agg(tag),
                 array_agg(recorded_at - interval '{time}'))
             from outbox.take_receipts(1, array(select generate_series(1, {through})));
             update outbox.log set recorded_at = recorded_at - interval '{time}' where {through} >= all(positions)"
        );
        self.db.run(&shift).await;
    }

    /// The ids on the stream, in its order.
    pub async fn ids(&self) -> Vec<String> {
        messages(&self.stream().await).await.iter().map(|message| envelope(message).message_id).collect()
    }

    pub async fn assert_whole_and_in_order(&self, count: usize) {
        assert_whole_and_in_order(&self.db, &self.stream().await, count).await;
    }

    /// Until the relay holds the wake lock.
    pub async fn wait_until_asleep(&self) {
        self.db.wait_for(WAKE_LOCKS, "1").await;
    }
}

pub const WAKE_LOCKS: &str = "select count(*) from pg_locks
    where locktype = 'advisory' and classid = x'4a425857'::integer and mode = 'ExclusiveLock'";
