//! Data that a release has stored opens in every later one, and its work gets finished.

use std::path::Path;
use std::sync::atomic::Ordering;

use futures_util::StreamExt;
use serde_json::json;

use crate::world::{World, portable};

const OUTBOX_STATUSES: &str = "select string_agg(distinct status, ' ') from outbox.message_status";
const INBOX_STATUSES: &str = "select string_agg(distinct status, ' ') from inbox.message_status";

#[tokio::test]
async fn the_dumps_of_each_released_version_are_migrated_and_finished() {
    let versions = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").read_dir().unwrap();
    let versions: Vec<_> = versions.map(|version| version.unwrap().path()).collect();
    assert!(!versions.is_empty());
    // Messages have had numbers since version 5.
    let each = versions
        .iter()
        .flat_map(|version| {
            [Stream::Lost, Stream::Whole, Stream::Expired, Stream::Holed].map(|stream| (version, stream))
        })
        .filter(|(version, stream)| {
            *stream == Stream::Lost || ["1", "2", "3", "4"].iter().any(|old| version.ends_with(old))
        });
    let finished = each.map(|(version, stream)| {
        let read = |name| std::fs::read_to_string(version.join(name)).unwrap();
        finish([read("outbox.sql"), read("inbox.sql")], stream)
    });
    futures_util::stream::iter(finished).buffer_unordered(3).count().await;
}

/// What has become of the stream that an earlier release wrote. Its messages have no numbers.
#[derive(Clone, Copy, PartialEq)]
enum Stream {
    Lost,
    Whole,
    /// It has dropped a message that the consumer has not read.
    Expired,
    /// That message is missing from its middle.
    Holed,
}

/// Does what a relay of an earlier release did. It publishes two more messages, which the consumer has yet to read.
async fn write_old_stream(world: &World, fate: Stream) {
    let more = "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-old', '{}', 1, 'old.' || n) from generate_series(1, 2) n;
        insert into outbox.receipt (queue_id, position, stream_sequence, tag)
        select 1, position, anchor_sequence + right(message_id, 1)::integer, 1 from outbox.message, outbox.relay_state
        where message_id like 'old.%';
        update outbox.relay_state set anchor_sequence = anchor_sequence + 2, anchor_id = '00000001:old.2'";
    world.shop.run(more).await;
    let label = "select json_build_object('source', source_id, 'generation', generation, 'partitions', partitions,
                     'outboxRetentionSeconds', extract(epoch from outbox_retention)::bigint)
                 from outbox.queue, outbox.relay_state";
    let config = json!({
        "name": "outbox_orders", "subjects": ["outbox.orders.>"], "description": world.shop.rows(label).await,
        "retention": "limits", "storage": "file", "discard": "new", "num_replicas": 1, "max_bytes": -1,
    });
    let stream = world.stream().await;
    stream.create(&serde_json::from_value(config).unwrap()).await.unwrap();
    let published = sqlx::query_as(
        "select position, lpad(to_hex(tag), 8, '0') || ':' || message_id, aggregate_id::text, event_type::text,
             json_build_object('messageId', message_id, 'eventType', event_type, 'eventVersion', event_version,
                 'aggregateType', aggregate_type, 'aggregateId', aggregate_id, 'occurredAt', occurred_at,
                 'enqueuedAt', enqueued_at, 'payload', payload::json)::text
         from outbox.receipt join outbox.message using (queue_id, position) where stream_sequence > 0 order by stream_sequence",
    );
    let published: Vec<(i64, String, String, String, String)> = published.fetch_all(world.shop.pool()).await.unwrap();
    for (position, id, aggregate, event_type, body) in &published {
        let mut headers = async_nats::HeaderMap::new();
        headers.insert("Nats-Msg-Id", async_nats::HeaderValue::from_lossy(id));
        headers.insert("Outbox-Position", async_nats::HeaderValue::from(*position));
        let subject = format!("outbox.orders.{}.{event_type}", jetbox_core::wire::partition("Order", aggregate, 16));
        stream.jetstream.client.request_with_headers(subject, headers, body.clone().into()).await.unwrap();
    }
    // The checkpoints hold the times at which the original broker stored their messages.
    for sequence in 1..=published.len() as u64 {
        let nanos = stream.message(sequence).await.unwrap().unwrap().time.timestamp_nanos_opt().unwrap();
        world
            .points
            .run(&format!("update inbox.partition set stored_at_nanos = {nanos} where sequence = {sequence}"))
            .await;
    }
    if fate == Stream::Expired {
        world.shop.run("update outbox.receipt set recorded_at = recorded_at - interval '8 days'").await;
        let purge = json!({ "keep": 1 }).to_string();
        stream.jetstream.client.request("$JS.API.STREAM.PURGE.outbox_orders", purge.into()).await.unwrap();
    } else if fate == Stream::Holed {
        let delete = json!({ "seq": published.len() - 1, "no_erase": true }).to_string();
        stream.jetstream.client.request("$JS.API.STREAM.MSG.DELETE.outbox_orders", delete.into()).await.unwrap();
    }
}

/// With `JETBOX_SAVE_DUMPS=FOLDER`, this also writes the dumps for a new release.
#[tokio::test]
async fn so_are_dumps_of_the_present_version() {
    let (world, relay, consumer) = World::with_every_state().await;
    world.enqueue("dropped", &format!(r#"{{"pad": "{}"}}"#, "x".repeat(9000))).await;
    world.shop.wait_for("select count(*) from outbox.failure", "2").await;
    world.jetbox("dlq discard --publishes dropped --reason 'too large'").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.failure", "1").await;
    tokio::join!(relay.stop(), consumer.stop());
    world.enqueue("pending", "{}").await;
    let rest = "select outbox.enqueue('orders', 'OrderPaid', 'Order', id, message_id => id, deliver_at => '2999-01-01')
                from unnest(array['due', 'later', 'cancelled']) id;
                select outbox.cancel('orders', 'cancelled');
                update outbox.schedule set deliver_at = now() where aggregate_id = 'due';
                select outbox.create_queue('orders', outbox_retention => '50 years')";
    world.shop.run(rest).await;

    let dumps = ["shop", "points"].map(|name| portable(&world.postgres.dump(name)));
    if let Some(folder) = std::env::var_os("JETBOX_SAVE_DUMPS") {
        std::fs::create_dir(&folder).unwrap();
        for (name, dump) in ["outbox.sql", "inbox.sql"].iter().zip(&dumps) {
            std::fs::write(Path::new(&folder).join(name), dump).unwrap();
        }
    }
    finish(dumps, Stream::Lost).await;
}

/// On a new broker, with room for the message that the old one refused.
async fn finish([outbox, inbox]: [String; 2], stream: Stream) {
    let mut world = World::start().await;
    (world.shop, world.points) =
        (world.postgres.database("old_shop").await, world.postgres.database("old_points").await);
    world.nats = jetbox_testkit::Nats::start().await;
    world.postgres.restore(&outbox, "old_shop");
    world.postgres.restore(&inbox, "old_points");
    if stream != Stream::Lost {
        write_old_stream(&world, stream).await;
    }
    world.jetbox("migrate").await.says(0, &[]);
    world.jetbox("migrate --inbox").await.says(0, &[]);
    assert_eq!(world.shop.rows(OUTBOX_STATUSES).await, "discarded failed held pending published scheduled");
    assert_eq!(world.points.rows(INBOX_STATUSES).await, "dead discarded held ignored processed retrying");

    world.mended.store(true, Ordering::SeqCst);
    world.jetbox("dlq retry --all --retrying --yes --reason mended").await.says(0, &[]);
    let _running = (world.relay(), world.consumer());
    let effects = "select string_agg(message_id, ' ' order by split_part(message_id, '.', 1), ctid) from effect";
    let old = if stream == Stream::Lost { "" } else { " old.1 old.2" };
    world
        .points
        .wait_for(effects, &format!("also dead dead.held due failed failed.held{old} pending processed retrying"))
        .await;
    let unpublished = "select message_id, status from outbox.message_status where status <> 'published' order by 1";
    world.shop.wait_for(unpublished, "cancelled|discarded\ndropped|discarded\nlater|scheduled").await;
    world.points.wait_for(INBOX_STATUSES, "discarded ignored processed").await;
    assert_eq!(world.jetbox("audit").await.code, 0);
}
