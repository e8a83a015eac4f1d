use std::sync::atomic::Ordering;

use jetbox_core::wire::partition;
use jetbox_testkit::eventually;
use serde_json::json;

use crate::jobs::{Flow, kill_at};
use crate::world::World;

const READING: &str = "select count(*), count(owner) from inbox.partition";

fn grow(partitions: u16) -> String {
    format!("queue grow orders --partitions {partitions} --reason load --yes")
}

async fn wait_for_stream_with(world: &World, partitions: u16) {
    let stream = world.stream().await;
    eventually(Some(partitions), async || Some(stream.info().await.ok()??.config.label()?.partitions)).await;
}

#[tokio::test]
async fn order_is_kept_while_messages_flow_and_parked_ones_move_with_their_aggregates() {
    let world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer(), world.consumer()));
    let stuck: Vec<_> = (0..8).map(|number| format!("s{number}")).collect();
    for id in &stuck {
        world.enqueue(id, r#"{"reject": 5}"#).await;
        world.enqueue(&format!("{id}.before"), "{}").await;
    }
    world.points.wait_for("select count(*) from inbox.parked where message_id like 's%'", "16").await;
    world.jetbox(&grow(24)).await.says(2, &["only to a multiple", "[32, 48"]);
    world.read("queue grow orders --partitions 64 --dry-run").await.says(0, &["from 16 to 64", "Dry run"]);
    kill_at(&world, &grow(64), (&world.shop, "select from outbox.queue for no key update"), "grow_queue").await;
    world.jetbox(&grow(64)).await.says(0, &["Grown"]);
    world.jetbox(&grow(64)).await.says(0, &["64 partitions already"]);
    world.points.wait_for(READING, "64|64").await;

    let places = stuck.iter().map(|id| partition("Order", &format!("ord-{id}"), 64).to_string());
    let parked = "select distinct on (aggregate_id) partition from inbox.parked where message_id like 's%' order by aggregate_id";
    assert_eq!(world.points.rows(parked).await, Vec::from_iter(places).join("\n"));
    for id in &stuck {
        world.enqueue(&format!("{id}.next"), "{}").await;
    }
    world.points.wait_for("select count(*) from inbox.parked where message_id like 's%'", "24").await;
    world.jetbox("dlq discard --all --reason bad --yes").await.says(0, &["Discarded 8"]);
    let orders = "select count(*), min(steps), max(steps) from (
        select string_agg(split_part(message_id, '.', 2), ' ' order by id) as steps
        from effect where message_id like 's%' group by left(message_id, 2)) e";
    world.points.wait_for(orders, "8|before next|before next").await;
    flow.finish(&world).await;

    world.shop.run("select outbox.create_queue('orders', partitions => 16)").await;
    assert_eq!(world.shop.rows("select partitions, repairs from outbox.queue, outbox.relay_state").await, "64|0");
    world
        .read("history --queue orders")
        .await
        .says(0, &["sam: grow", r#"was: {"partitions" : 16} now: {"partitions" : 64}"#]);
    world.wait_for_causes("").await;
    world.read("audit").await.says(0, &["Nothing is lost"]);
}

#[tokio::test]
async fn a_consumer_that_was_stopped_and_one_that_is_reset_follow_every_switch() {
    let world = World::start().await;
    let (flow, relay, consumer) = (Flow::start(&world).await, world.relay(), world.consumer());
    world.points.wait_for("select count(*) > 0 from effect", "t").await;
    consumer.stop().await;
    let published = "select max(stream_sequence) from outbox.receipt";
    let some_more = async || {
        let enough = format!("select ({published}) > {}", world.shop.number(published).await + 80);
        world.shop.wait_for(&enough, "t").await;
    };
    world.jetbox(&grow(32)).await.says(0, &["Grown"]);
    wait_for_stream_with(&world, 32).await;
    some_more().await;
    // As after a relay's crash in the middle of a switch: the outbox has the new generation, and the stream has not.
    relay.stop().await;
    world.jetbox(&grow(64)).await.says(0, &["once a relay publishes"]);
    world.shop.run("update outbox.relay_state set generation = generation # 1").await;
    let _relay = world.relay();
    wait_for_stream_with(&world, 64).await;
    some_more().await;

    let _consumer = world.consumer();
    world.points.wait_for("select count(*) > 200 from effect", "t").await;
    world.jetbox("consumer pause points --reason rebuild").await.says(0, &[]);
    world.points.run("truncate effect").await;
    world.jetbox("consumer reset points --reason rebuild --yes").await.says(0, &[]);
    world.jetbox("consumer resume points --reason rebuild").await.says(0, &[]);
    flow.finish(&world).await;
}

#[tokio::test]
async fn a_broker_that_goes_back_to_before_the_switch_is_repaired() {
    let mut world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    world.points.wait_for("select count(*) > 0 from effect", "t").await;
    let before = world.nats.copy_store();
    world.jetbox(&grow(32)).await.says(0, &["Grown"]);
    world.points.wait_for(READING, "32|32").await;
    world.nats.replace_store(Some(&before));
    world.nats.restart().await;
    world.shop.wait_for("select repairs > 0 from outbox.relay_state", "t").await;
    flow.finish(&world).await;
    wait_for_stream_with(&world, 32).await;
}

#[tokio::test]
async fn a_deposed_leaders_late_publish_on_an_old_subject_neither_runs_nor_swallows_the_right_copy() {
    let world = World::start().await;
    let (relay, _consumer) = (world.relay(), world.consumer());
    world.points.wait_for(READING, "16|16").await;
    let old_generation = world.shop.number("select generation::bigint from outbox.relay_state").await;
    world.jetbox(&grow(32)).await.says(0, &["Grown"]);
    world.points.wait_for(READING, "32|32").await;
    relay.stop().await;

    let id = (0..)
        .map(|number| format!("late{number}"))
        .find(|id| partition("Order", &format!("ord-{id}"), 32) >= 16)
        .unwrap();
    let (aggregate, stream) = (format!("ord-{id}"), world.stream().await);
    world.enqueue(&id, "{}").await;
    let late = json!({
        "messageId": id, "eventType": "OrderPaid", "eventVersion": 1, "aggregateType": "Order", "aggregateId": aggregate,
        "occurredAt": "2026-01-01T00:00:00Z", "payload": {},
    });
    let mut headers = async_nats::HeaderMap::new();
    headers.insert("Nats-Msg-Id", format!("{:08x}:{id}", (old_generation + 1) % i64::from(i32::MAX) + 1));
    let subject = format!("outbox.orders.{}.OrderPaid", partition("Order", &aggregate, 16));
    stream.jetstream.client.request_with_headers(subject, headers, late.to_string().into()).await.unwrap();
    world.points.wait_for("select min(sequence), (select count(*) from effect) from inbox.place", "1|0").await;

    let _relay = world.relay();
    world.points.wait_for("select stream_sequence from inbox.outcome", "2").await;
}

#[tokio::test]
async fn it_is_refused_while_a_reader_might_not_follow() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    // As a migration leaves the row of a consumer that has not been upgraded yet.
    world.shop.run("insert into outbox.consumer (queue_id, name) values (1, 'mail')").await;
    world.jetbox(&grow(32)).await.says(2, &["consumer mail may be too old", "--force"]);
    let config = json!({ "durable_name": "ledger", "filter_subject": "outbox.orders.3.>", "ack_policy": "explicit" });
    world.stream().await.create_durable("ledger", config).await.unwrap();
    world.jetbox(&grow(32)).await.says(2, &["the durable ledger reads only outbox.orders.3.>", "--force"]);
    world.jetbox(&format!("{} --force", grow(32))).await.says(0, &["Grown"]);
    world.jetbox("queue forget orders mail").await.says(0, &[]);
    world.fixed.store(true, Ordering::SeqCst);
    world.jetbox("dlq retry dead --reason x").await.says(0, &[]);
    world.points.wait_for("select count(*) from effect where message_id like 'dead%'", "2").await;
}
