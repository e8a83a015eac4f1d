//! Honest status: one cause is named, at its stage, and what could not be seen is never fine or empty.

use std::time::Duration;

use jetbox_consumer::{Consumer, Message, Start, Transaction};
use jetbox_testkit::{Database, Process, Proxy, eventually};
use serde_json::json;

use crate::served::{Served, marked};
use crate::world::{OrderPaid, World};

#[tokio::test]
async fn honest_status_a_stopped_broker_or_relay_is_the_one_cause_and_the_consumer_is_not_marked() {
    let mut world = World::start().await;
    let (relay, _consumer) =
        (world.relay(), world.consumer_with(|consumer| consumer.latency_objective(Duration::from_secs(1))));
    world.wait_for_causes("").await;
    let dashboard = Served::start(&world, "--refresh 200ms").await;

    world.nats.kill();
    world.enqueue("one", "{}").await;
    world.wait_for_causes("stream broker-down").await.says(1, &["start NATS"]);
    let page = dashboard.wait_for("/", "Effect: no relay leads").await;
    assert_eq!(marked(&page), ["Stream"]);
    assert!(
        page.contains("1 problem to look at")
            && !page.contains("jetbox capacity")
            && !page.contains("start jetbox-relay")
    );
    dashboard
        .wait_for("/metrics", r#"jetbox_problem{queue="orders",consumer="",stage="stream",code="broker-down"} 1"#)
        .await;

    world.nats.restart().await;
    world.wait_for_effects(1).await;
    relay.stop().await;
    world.enqueue("two", "{}").await;
    world.wait_for_causes("relay no-relay").await;
    let page = dashboard.wait_for("/", "misses its objective of 1s; it follows from no-relay").await;
    assert_eq!(marked(&page), ["Relay"]);
    let doctor = world.jetbox("doctor --json").await.json();
    let late = doctor["findings"].as_array().unwrap().iter().find(|finding| finding["code"] == "late").unwrap();
    assert_eq!((&late["causedBy"], &late["runbook"]), (&json!("no-relay"), &json!("docs/runbook.md#no-relay")));
}

#[tokio::test]
async fn honest_status_a_sample_that_is_overdue_is_shown_as_old_and_not_as_fine() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    let database = Proxy::to(world.postgres.port()).await;
    let through_proxy = |arguments| {
        let mut command = world.command(arguments);
        command.env("DATABASE_URL", database.reroute(world.shop.url()));
        command
    };
    let (dashboard, watch) =
        (Served::run(through_proxy("dashboard")).await, Process::start(through_proxy("status --watch")));
    assert!(dashboard.wait_for("/", "Everything is flowing").await.contains("Sampled"));
    watch.wait_for_log("Queue orders").await;
    database.black_hole();
    assert!(!dashboard.wait_for("/", "Out of date").await.contains("✓ OK"));
    assert!(!dashboard.wait_for("/metrics", "jetbox_dashboard_up 0").await.contains("pending"));
    watch.wait_for_log("a server has stopped answering").await;
    let status = crate::world::run(through_proxy("status")).await;
    assert!(!status.says(2, &["the producer's database cannot be read", "did not answer"]).text.contains("no queues"));
}

#[tokio::test]
async fn honest_status_a_consumers_database_that_is_down_cannot_be_reached() {
    let (mut world, _relay, _consumer) = World::with_every_state().await;
    let inbox = Proxy::to(world.postgres.port()).await;
    world.points = Database::at(&inbox.reroute(world.points.url()));
    let dashboard = Served::start(&world, "--refresh 200ms").await;
    dashboard.wait_for("/", "2 dead letters").await;
    inbox.refuse();
    let page = dashboard.wait_for("/", "its database cannot be reached").await;
    assert!(!page.contains("forget") && !page.contains("not given"));
    assert!(!dashboard.wait_for("/dead?consumer=points", "cannot be reached").await.contains("No dead letters"));
    let page = dashboard.wait_for("/dead/message?queue=orders&consumer=points&id=dead", "cannot be reached").await;
    assert!(!page.contains("retried or discarded"));
    for command in ["status", "trace processed", "audit", "dlq list --consumer points"] {
        let text = world.jetbox(command).await.text;
        assert!(
            text.contains("cannot be reached") && !text.contains("forget") && !text.contains("--inbox-url"),
            "{text}"
        );
    }
}

#[tokio::test]
async fn honest_status_a_message_on_a_queue_that_nobody_reads_is_only_published() {
    let world = World::start().await;
    world.shop.run("select outbox.create_queue('mail')").await;
    let _running = (world.relay(), world.consumer());
    world.enqueue_many("m", 2, "'ord-1'").await;
    world.shop.run("select outbox.enqueue('mail', 'Mailed', 'Order', 'ord-1', message_id => 'letter')").await;
    world.wait_for_effects(2).await;
    world.wait_until_published().await;
    world.read("trace ord-1").await.says(0, &["Only published: Mailed letter is on queue mail"]);
}

#[tokio::test]
async fn honest_status_lag_is_counted_when_a_stopped_consumers_durables_have_expired() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue_many("before", 50, "n").await;
    world.points.wait_for("select min(sequence) from inbox.place", "50").await;
    consumer.stop().await;
    let stream = world.stream().await;
    for name in stream.durable_names().await.unwrap() {
        stream.delete_durable(&name).await.unwrap();
    }
    let lag = async || {
        world.wait_until_published().await;
        let consumer = &world.read("status --json").await.json()["queues"][0]["consumers"][0];
        json!([consumer["lag"], consumer["lagIsAtLeast"]])
    };
    world.enqueue_many("hot", 1600, "'one'").await;
    assert_eq!(lag().await, json!([1600, false]));
    // As if it had stopped while it was behind in that partition only.
    let hot = jetbox_core::wire::partition("Order", "one", 16);
    world.points.run(&format!("update inbox.checkpoint set sequence = 1650 where partition <> {hot}")).await;
    assert_eq!(lag().await, json!([1600, false]));
    world.enqueue_many("more", 500, "'one'").await;
    world.points.run(&format!("update inbox.checkpoint set sequence = 2150 where partition <> {hot}")).await;
    assert_eq!(lag().await, json!([2000, true]));
    world.read("status").await.says(1, &["points", "at least 2000"]);
}

#[tokio::test]
async fn honest_status_an_old_message_is_late_though_it_waits_behind_a_young_one() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.points.wait_for("select count(owner) from inbox.partition", "16").await;
    consumer.stop().await;
    let partition = |order: &str| jetbox_core::wire::partition("Order", order, 16);
    let neighbour = (0..).map(|n| format!("ord-{n}")).find(|order| partition(order) == partition("ord-young")).unwrap();
    let mut slow = world.shop.pool().begin().await.unwrap();
    let enqueue = "select outbox.enqueue('orders', 'OrderPaid', 'Order', $1, message_id => 'old')";
    sqlx::query(enqueue).bind(neighbour).execute(&mut *slow).await.unwrap();
    sqlx::query("update outbox.message set enqueued_at = now() - interval '1h'").execute(&mut *slow).await.unwrap();
    world.enqueue("young", "{}").await;
    world.wait_until_published().await;
    slow.commit().await.unwrap();
    world.wait_until_published().await;
    let hours_waited = async || {
        let status = world.read("status --json").await.json();
        status["queues"][0]["consumers"][0]["inbox"]["oldestUnprocessedSeconds"].as_f64().unwrap() as u32 / 3600
    };
    assert_eq!(hours_waited().await, 1);

    // Other aggregates go on while one message is being handled.
    let (started, mut is_started) = tokio::sync::mpsc::unbounded_channel();
    let handler = move |_: Transaction, paid: Message<OrderPaid>| {
        let is_young = paid.envelope.message_id == "young" && started.send(()).is_ok();
        async move { if is_young { std::future::pending().await } else { Ok(()) } }
    };
    let _consumer = world.run(Consumer::new("points", "orders", Start::Beginning).on(handler));
    is_started.recv().await;
    world.points.wait_for("select message_id from inbox.outcome", "old").await;
    assert_eq!(hours_waited().await, 0);
}

#[tokio::test]
async fn honest_status_a_copy_is_not_late_and_a_lost_message_that_waits_to_be_restored_is() {
    let world = World::start().await;
    let (relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("done", "{}").await;
    world.points.wait_for("select min(sequence) from inbox.place", "1").await;
    consumer.stop().await;
    let grow_old = "update outbox.message set enqueued_at = now() - interval '1h'";
    world.shop.run(&format!("{grow_old}; insert into outbox.replay values (1, 1, 7)")).await;
    world.shop.wait_for("select stream_sequence from outbox.receipt", "2").await;
    let hours_waited = async || {
        let status = world.read("status --json").await.json();
        status["queues"][0]["consumers"][0]["inbox"]["oldestUnprocessedSeconds"].as_f64().unwrap() as u32 / 3600
    };
    assert_eq!(hours_waited().await, 0);

    world.enqueue("lost", "{}").await;
    world.wait_until_published().await;
    relay.stop().await;
    let client = world.stream().await.jetstream.client;
    client.request("$JS.API.STREAM.MSG.DELETE.outbox_orders", r#"{"seq": 3}"#.into()).await.unwrap();
    let asked = "select outbox.move_receipts(1, '{2}', '{1}', array[tag]) from outbox.receipt_at(1, 2); insert into outbox.replay values (1, 2, 7)";
    world.shop.run(&format!("{grow_old}; {asked}")).await;
    assert_eq!(hours_waited().await, 1);
}

#[tokio::test]
async fn honest_status_held_messages_are_counted_and_a_trace_says_how_many_it_shows() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("stuck", &json!({ "pad": "x".repeat(9000) }).to_string()).await;
    world.enqueue_many("held", 120, "'ord-stuck'").await;
    world.enqueue_many("done", 120, "'ord-done'").await;
    world.wait_for_effects(120).await;
    world.wait_until_published().await;
    world.read("status").await.says(1, &["0 pending; 1 failed; 120 held"]);
    Served::start(&world, "").await.wait_for("/", "<dt>Held</dt><dd>120</dd>").await;
    world.read("trace ord-stuck").await.says(1, &["It holds at least 99 more", "These are 100 of 121 messages"]);
    world.read("trace ord-done").await.says(0, &["Done: 120 messages", "These are 50 of 120"]);
}

#[tokio::test]
async fn honest_status_a_scheduled_reconcile_that_fails_is_not_checked() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    let dashboard = Served::start(&world, "--expected 'select 1' --actual 'select * from nowhere'").await;
    eventually(true, async || {
        let page = dashboard.wait_for("/", "nowhere").await;
        page.contains("not everything was checked") && !page.contains("Everything is flowing")
    })
    .await;
}

#[tokio::test]
async fn honest_status_a_loss_that_the_outbox_cannot_make_good_is_a_problem() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue_many("m", 10, "n").await;
    world.points.wait_for("select min(sequence) from inbox.place", "10").await;
    world.wait_until_published().await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.stream().await.jetstream.client.request("$JS.API.STREAM.PURGE.outbox_orders", "".into()).await.unwrap();
    world.wait_for_causes("stream messages-lost").await.says(1, &["lost 10 messages", "jetbox audit"]);
}

#[tokio::test]
async fn honest_status_an_audit_that_knows_no_consumer_says_so() {
    let world = World::start().await;
    let _relay = world.relay();
    world.enqueue("one", "{}").await;
    world.wait_until_published().await;
    world
        .without("JETBOX_INBOX_URL", "audit")
        .await
        .says(2, &["Not fully checked", "no consumer of queue orders was checked"]);
}

#[tokio::test]
async fn honest_status_a_new_consumer_is_told_how_far_back_the_history_reaches() {
    let world = World::start().await;
    let _relay = world.relay();
    world.enqueue_many("old", 5, "n").await;
    world.wait_until_published().await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '8 days'").await;
    let oldest = world
        .shop
        .rows("select to_char(max(recorded_at) at time zone 'UTC', 'YYYY-MM-DD HH24:MI:SS') from outbox.log")
        .await;
    world.enqueue_many("new", 5, "n").await;
    world.shop.wait_for("select count(*) from outbox.receipt where position > 5 having min(position) = 6", "5").await;
    world.shop.wait_for("select count(*) from outbox.message", "5").await;
    world.purge_stream(r#"{"seq": 6}"#).await;
    world.shop.wait_for("select forgotten_at is not null from outbox.relay_state", "t").await;
    let _consumer = world.consumer();
    world.wait_for_effects(5).await;
    world
        .wait_for_causes("")
        .await
        .says(0, &["advice: consumer points started after older messages were gone", &oldest]);
}

#[tokio::test]
async fn honest_status_a_processed_message_is_not_late_because_its_checkpoint_trails() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue_many("m", 50, "n").await;
    world.points.wait_for("select min(sequence) from inbox.place", "50").await;
    consumer.stop().await;
    world.points.run("update inbox.checkpoint set number = 0").await;
    let age = "update outbox.message set enqueued_at = enqueued_at - interval '1h';
               update outbox.log set recorded_at = recorded_at - interval '1h'";
    world.shop.run(age).await;
    let waiting = async || {
        let consumer = &world.jetbox("status --json").await.json()["queues"][0]["consumers"][0];
        (consumer["lag"].as_u64(), consumer["inbox"]["oldestUnprocessedSeconds"].as_f64().map(|age| age >= 3600.0))
    };
    assert_eq!(waiting().await, (Some(0), None));

    world.points.run("delete from inbox.outcome where message_id = (select min(message_id) from inbox.outcome)").await;
    assert_eq!(waiting().await, (Some(1), Some(true)));
}
