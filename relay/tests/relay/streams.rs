use jetbox_testkit::{Nats, eventually, in_time};
use serde_json::json;

use crate::world::{World, info, numbered, relay, stream_at, wait_for_statuses};

const HOUR: i64 = 3_600_000_000_000;

#[tokio::test]
async fn changes_to_a_queue_reach_its_stream_and_drop_nothing() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 100).await;
    let stream = world.stream().await;
    let first = info(&stream).await;
    assert_eq!((first.config.max_age, first.config.max_bytes, first.config.lossy_settings()), (168 * HOUR, -1, vec![]));

    world
        .db
        .run(
            "select outbox.create_queue('orders', stream_retention => '2h', outbox_retention => '1h',
            stream_max_bytes => 1000)",
        )
        .await;
    eventually(2 * HOUR, async || info(&stream).await.config.max_age).await;
    let changed = info(&stream).await;
    assert_eq!(changed.config.label().unwrap().outbox_retention_seconds, 3600);
    assert_eq!((changed.state.messages, changed.config.max_bytes), (100, first.state.bytes as i64));
    world.age(100, "3 hours").await;
    world.wreck_stream("PURGE").await;
    eventually(1000, async || info(&stream).await.config.max_bytes).await;
}

#[tokio::test]
async fn replicas_that_the_broker_cannot_give_are_refused_with_the_remedy() {
    let world = World::start().await;
    world.db.run("select outbox.create_queue('orders', replicas => 3)").await;
    let _relay = world.relay(&[]);
    world.wait_for_error("with 3 replicas").await;
    world.db.run("select outbox.create_queue('orders', replicas => 1)").await;
    world.publish(1, 1).await;
}

#[tokio::test]
async fn a_stream_whose_settings_would_lose_messages_is_refused_until_it_is_mended() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 1).await;
    world.edit_stream(|config| config.discard = "old".into()).await;
    world.wait_for_error("would lose messages: discard must be new; edit it").await;
    world.enqueue(2, 2).await;
    world
        .db
        .wait_for("select heartbeat_at > (select max(enqueued_at) from outbox.message) from outbox.relay_state", "t")
        .await;
    assert_eq!(world.ids().await, ["m1"]);
    world.edit_stream(|config| config.discard = "new".into()).await;
    world.wait_for("published 2").await;
}

#[tokio::test]
async fn another_databases_stream_is_refused_and_a_namespace_keeps_the_two_apart() {
    let world = World::start().await;
    let _production = world.relay(&[]);
    world.publish(1, 5).await;
    let staging = world.postgres.outbox("staging").await;
    staging.run(&format!("select outbox.create_queue('orders'); {}", numbered(101, 102))).await;

    let mut mistaken = relay(staging.url(), &world.nats.url(), &[]);
    let refusal = "select distinct status, last_error like '%belongs to another database%--namespace%'
        from outbox.message_status";
    staging.wait_for(refusal, "pending|t").await;
    mistaken.kill();

    let _apart = relay(staging.url(), &world.nats.url(), &["--namespace", "staging"]);
    wait_for_statuses(&staging, "published 2").await;
    world.assert_whole_and_in_order(5).await;
    let mut stream = world.stream().await;
    stream.name = "staging_orders".into();
    assert!(stream.message(2).await.unwrap().unwrap().subject.starts_with("staging.orders."));
}

#[tokio::test]
async fn a_relay_in_the_wrong_namespace_leaves_the_queue_alone_until_it_is_moved() {
    let world = World::start().await;
    let mut right = world.relay(&[]);
    world.publish(1, 5).await;
    right.kill();
    let wrong = world.relay(&["--namespace", "staging"]);
    wrong.wait_for_log("select outbox.move_queue('orders', 'staging')").await;
    right.restart();
    world.publish(6, 10).await;
    world.assert_whole_and_in_order(10).await;

    world.db.run("select outbox.move_queue('orders', 'staging')").await;
    let mut moved = world.stream().await;
    moved.name = "staging_orders".into();
    eventually(10, async || info(&moved).await.state.messages).await;
}

#[tokio::test]
async fn a_paused_queue_keeps_its_messages_until_it_is_resumed() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 1).await;
    world.db.run("update outbox.queue set paused = true").await;
    world.wait_for_error("paused").await;
    world.enqueue(2, 2).await;
    world
        .db
        .wait_for(
            "select heartbeat_at > (select max(enqueued_at) + '0.5s' from outbox.message) from outbox.relay_state",
            "t",
        )
        .await;
    world.wait_for("pending 1, published 1").await;
    world.db.run("update outbox.queue set paused = false").await;
    world.wait_for("published 2").await;
}

#[tokio::test]
async fn asking_for_a_message_while_its_stream_is_made_leaves_the_broker_running() {
    let nats = Nats::start().await;
    // Each has its own connection, because the broker answers one connection's requests in turn.
    let (maker, asker) = (stream_at(&nats.url(), "any").await, stream_at(&nats.url(), "any").await);
    for queue in (0..50).map(|number| format!("q{number}")) {
        let (made, asked) = (maker.jetstream.stream(&queue), asker.jetstream.stream(&queue));
        let config = json!({ "name": made.name, "retention": "limits", "storage": "file", "discard": "new" });
        let config = serde_json::from_value(config).unwrap();
        let ask_until_it_is_there = async {
            while let Err(error) = asked.message(1).await {
                assert!(error.to_string().contains("stream not found"), "{error}");
            }
        };
        tokio::join!(made.create(&config), in_time(ask_until_it_is_there)).0.unwrap();
    }
}
