//! The commands and the dashboard, for a consumer of a stream that Jetbox does not feed.

use std::sync::atomic::Ordering;

use jetbox_consumer::{AnyEvent, Consumer, Failure, Message, Start, Transaction};
use jetbox_testkit::{ForeignStream, eventually};
use serde_json::{Value, json};

use crate::served::Served;
use crate::world::{Ran, Running, World, run};

impl World {
    /// The consumer `points` of the stream `ORDERS`. It rejects a body of `bad` until it is fixed.
    fn foreign_consumer(&self) -> Running {
        let fixed = self.fixed.clone();
        let handler = move |mut tx: Transaction, message: Message<AnyEvent>| {
            let is_bad = message.envelope.payload_bytes() == b"bad" && !fixed.load(Ordering::SeqCst);
            async move {
                let effect = sqlx::query("insert into effect values ($1)").bind(&message.envelope.message_id);
                effect.execute(&mut *tx).await?;
                if is_bad { Err(Failure::reject("a bad body")) } else { Ok(()) }
            }
        };
        let consumer = Consumer::of_stream("points", "ORDERS", Start::Beginning).owner("team-loyalty");
        self.run(consumer.subject("orders.paid").key_header("Order-Id").on(handler))
    }

    /// With no producer's database.
    async fn alone(&self, arguments: &str) -> Ran {
        self.without("DATABASE_URL", arguments).await
    }

    async fn wait_for_foreign_checkpoint(&self, sequence: &str) {
        self.points
            .wait_for("select checkpoints[1] from inbox.consumer_report where queue = 'stream:ORDERS'", sequence)
            .await;
    }
}

async fn send(stream: ForeignStream, id: &str, key: &str, body: &str) {
    let headers = [format!("Nats-Msg-Id: {id}"), format!("Order-Id: {key}")];
    stream.send("orders.paid", &headers.each_ref().map(|line| line.as_bytes()), body).await;
}

async fn contents(stream: ForeignStream) -> [Value; 3] {
    let info = stream.call("STREAM.INFO", Value::Null).await;
    [&info["config"], &info["state"]["messages"], &info["state"]["last_seq"]].map(Value::clone)
}

#[tokio::test]
async fn every_command_serves_it_without_an_outbox_and_leaves_its_stream_alone() {
    let world = World::start().await;
    let (stream, consumer) = (ForeignStream::create(&world.nats, json!({})).await, world.foreign_consumer());
    for (id, key, body) in [("m1", "a", "{}"), ("m2", "b", "bad"), ("m3", "b", "{}")] {
        send(stream, id, key, body).await;
    }
    world.wait_for_foreign_checkpoint("3").await;
    let status = world.alone("status").await;
    status.says(1, &["Stream ORDERS", "3 messages", "points team-loyalty 1 0", "has 1 dead letter"]);
    assert!(!status.text.contains("relay") && !status.text.contains("outbox"), "{}", status.text);
    let listing = world.alone("dlq list --queue orders").await;
    listing.says(1, &["1 dead letter of consumer points on stream:ORDERS, holding 1 more: a bad body"]);
    assert!(!listing.text.to_lowercase().contains("not checked"), "{}", listing.text);
    world.alone(listing.next()).await.says(0, &["orders.paid"]);
    for (pattern, code) in [("*.PAID", 1), ("orders.>", 1), ("*", 0), ("orders.paid.>", 0), ("orders.pai.", 0)] {
        world.alone(&format!("dlq list --type '{pattern}'")).await.says(code, &[]);
    }
    world.alone("trace m3").await.says(1, &["Stuck: orders.paid m3 is held by points behind m2"]);
    world.fixed.store(true, Ordering::SeqCst);
    world.alone("dlq retry --queue stream:orders m2 --reason fixed").await.says(0, &[]);
    world.wait_for_order("m1 m2 m3").await;
    world.alone("trace b").await.says(0, &["Done: 2 messages processed"]);
    world.alone("trace m9").await.says(1, &["Not found: no consumer has had a message with m9"]);
    world.jetbox("trace m9").await.says(1, &["Nor has one from a foreign stream, unless it is pruned"]);
    world.alone("doctor").await.says(0, &["No problem found"]);

    world.alone("consumer pause points --queue ORDERS --reason rebuild").await.says(0, &["Paused"]);
    send(stream, "m4", "a", "{}").await;
    stream.publish("orders.seen", [5]).await;
    let before = contents(stream).await;
    eventually(json!(1), async || world.alone("status --json").await.json()["queues"][0]["consumers"][0]["lag"].take())
        .await;
    world.alone("trace m4").await.says(1, &["m4 has not been read yet by points: consumer points is paused"]);
    world.alone("consumer reset points --reason rebuild --yes").await.says(0, &["5 messages", "Reset."]);
    assert_eq!(world.alone("status --json").await.json()["queues"][0]["consumers"][0]["lag"], 4);
    world.alone("consumer resume points --reason done").await.says(0, &["Resumed"]);
    world.wait_for_effects(7).await;
    world.alone("consumer rerun points m1 --reason again").await.says(0, &["run 1 message again"]);
    world.wait_for_effects(8).await;
    world.alone("replay --rewind points --reason look --yes").await.says(0, &["Rewound."]);
    world.alone("history --queue orders").await.says(0, &["rewind", "rerun", "reset", "retry"]);
    for command in ["audit", "audit --queue ORDERS", "tail stream:ORDERS", "replay m1 --queue orders --reason x"] {
        world.alone(command).await.says(2, &["Jetbox does not feed stream:ORDERS"]);
    }
    world.alone("erase --aggregate ORDERS:b --reason asked --yes").await.says(2, &["its owner must delete"]);

    consumer.stop().await;
    world.alone("status").await.says(1, &["no instance of consumer points", "jetbox consumer delete points"]);
    world.alone("consumer delete points --reason retired --yes").await.says(0, &["Deleted consumer points."]);
    assert_eq!(stream.call("CONSUMER.LIST", Value::Null).await["total"], 0);
    assert_eq!(contents(stream).await, before);
}

#[tokio::test]
async fn every_report_shows_a_gap_until_it_is_accepted() {
    let world = World::start().await;
    let (stream, consumer) = (ForeignStream::create(&world.nats, json!({})).await, world.foreign_consumer());
    world.points.wait_for("select generation > 0 from inbox.place", "t").await;
    consumer.stop().await;
    send(stream, "lost", "a", "{}").await;
    stream.call("STREAM.PURGE", Value::Null).await;
    send(stream, "later", "a", "{}").await;
    let _consumer = world.foreign_consumer();
    world.points.wait_for("select gap_at is not null, sequence from inbox.place", "t|1").await;

    let remedy = "jetbox consumer accept points --queue stream:ORDERS";
    for report in ["status", "doctor", "trace later"] {
        world.alone(report).await.says(1, &["gap", remedy]);
    }
    world.alone("trace lost").await.says(2, &["Not fully checked", "stopped at a gap"]);
    // The consumer's own settings serve too, where DATABASE_URL has only an inbox.
    let mut command = world.command("dashboard --refresh 200ms");
    command.env_remove("JETBOX_INBOX_URL").env("DATABASE_URL", world.points.url());
    let served = Served::run(command).await;
    assert!(!served.wait_for("/", "stopped at a gap").await.contains("Relay"));
    served.wait_for("/consumer?queue=stream%3AORDERS&name=points", "It is stopped at a gap").await;
    let metrics = served.wait_for("/metrics", r#"code="expired-unread""#).await;
    assert!(metrics.contains("jetbox_dashboard_up 1") && !metrics.contains("has_leader"), "{metrics}");

    world.alone("consumer accept points --reason purged --yes").await.says(0, &["Accepted."]);
    world.wait_for_order("later").await;
    let loss = "stream:ORDERS lost messages that points had not read";
    world.jetbox("trace lost").await.says(2, &["May have been lost", loss]);
    world.alone("trace a").await.says(0, &["Done: 1 message", loss]);
    served.wait_for("/", "Everything is flowing").await;
    stream.call("STREAM.DELETE", Value::Null).await;
    world.alone("status").await.says(1, &["there is no stream ORDERS"]);
}

#[tokio::test]
async fn it_is_told_from_a_queue_and_a_consumer_of_the_same_names() {
    let world = World::start().await;
    let stream = ForeignStream::create(&world.nats, json!({})).await;
    let _running = (world.relay(), world.consumer(), world.foreign_consumer());
    world.enqueue("m1", "{}").await;
    send(stream, "m1", "a", "{}").await;
    world.wait_for_effects(2).await;
    world.wait_for_foreign_checkpoint("1").await;
    world.wait_for_causes("").await.says(0, &["Queue orders", "points", "Stream ORDERS", "points"]);
    world.read("trace m1").await.says(0, &["Done: 2 messages", "on orders"]).says(0, &["on stream:ORDERS"]);
    world.jetbox("doctor").await.says(0, &["No problem found"]);
    world.jetbox("audit").await.says(2, &["No loss was found", "Jetbox does not feed stream:ORDERS"]);
    world.alone("status").await.says(2, &["Stream ORDERS", "queue orders: give its producer's database"]);

    world.jetbox("consumer pause points --reason x").await.says(2, &["there are several"]);
    world.jetbox("consumer pause points --queue ORDERS --reason x").await.says(0, &["of queue orders"]);
    world.jetbox("status --queue stream:ORDERS").await.says(0, &["Stream ORDERS"]);
    run(world.command("status --queue stream:OTHER")).await.says(2, &["no consumer reads", "stream:ORDERS"]);
    assert_eq!(world.points.rows("select queue from inbox.consumer where paused_at is not null").await, "orders");
}
