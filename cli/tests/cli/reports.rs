use std::io::BufRead;
use std::process::Stdio;

use serde_json::json;

use crate::world::World;

#[tokio::test]
async fn trace_gives_the_verdict_the_timeline_and_the_next_command_for_each_state() {
    let (world, relay, consumer) = World::with_every_state().await;
    let trace = async |id: &str| world.read(&format!("trace '{id}'")).await;
    for id in ["processed", " ORD-Processed ", "req-processed", "Order:ord-processed"] {
        trace(id).await.says(
            0,
            &["Done: 1 message processed", "enqueued", "stored", "still there", "delivered", "points processed"],
        );
    }
    trace("ignored").await.says(0, &["Done, but ignored was ignored by points"]);
    trace("discarded")
        .await
        .says(0, &["was discarded by points", "attempt 1 failed: a test order", "by kim: only a test"]);
    trace("retrying").await.says(1, &["Stuck:", "being retried by points after 1 attempt: ledger is busy", "next at"]);
    trace("ord-failed").await.says(
        1,
        &["Stuck: OrderPaid failed was refused by the broker", "max_payload", "held in the outbox behind failed"],
    );
    trace("dead.held")
        .await
        .says(1, &["is held by points behind dead", "Next: jetbox dlq show --queue orders --consumer points dead"]);
    let stuck = trace("ord-dead").await;
    stuck.says(
        1,
        &["Stuck: OrderPaid dead is dead for points after 2 attempts: account 17 is closed. It holds 1 more."],
    );
    stuck.says(
        1,
        &["attempt 1 failed: account 17", "attempt 2 failed", "dead after 2 attempts", "dead.held", "held behind dead"],
    );
    world
        .read(stuck.next())
        .await
        .says(0, &["1 dead letter of consumer points", "It holds 1 message dead.held", r#""reject": "account 17"#]);

    let report = trace("ord-dead' '--json").await.json();
    assert_eq!((&report["verdict"], &report["state"]), (&json!("problem"), &json!("stuck")));
    assert_eq!(
        (&report["messages"][1]["consumers"][0]["fate"], &report["messages"][0]["onStream"]),
        (&json!("held"), &json!(true))
    );

    // Nothing below needs a relay or a consumer.
    consumer.stop().await;
    world.enqueue("unread", "{}").await;
    world.wait_until_published().await;
    relay.stop().await;
    world.enqueue("pending", "{}").await;
    trace("unread").await.says(1, &["has not been delivered yet to points: no instance of consumer points is running"]);
    trace("pending")
        .await
        .says(1, &["is pending in the outbox: no relay leads this queue", "Next: jetbox status --queue orders"]);
    world.without("JETBOX_INBOX_URL", "trace processed").await.says(2, &["Not fully checked", "--inbox-url"]);
    world.without("NATS_URL", "trace processed").await.says(0, &["Done", "the broker was not asked"]);
}

#[tokio::test]
async fn trace_tells_never_enqueued_from_may_have_been_pruned() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("old", "{}").await;
    world.points.wait_for("select count(*) from effect", "1").await;
    world.read("trace ord-1001").await.says(1, &["Never enqueued"]);

    world.shop.wait_for("update outbox.log set recorded_at = now() - interval '4 days' returning true", "t").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.read("trace ord-1001").await.says(2, &["May have been pruned"]);
    world.read("trace ord-old").await.says(0, &["Done", "the outbox has pruned it", "processed"]);
    let rolled_back = world.shop.rows("begin; select outbox.enqueue('orders', 'T', 'A', '1'); rollback").await;
    world.read(&format!("trace {rolled_back}")).await.says(1, &["Never enqueued"]);
}

#[tokio::test]
async fn status_shows_each_stage_and_ages_count_from_enqueue() {
    let (world, relay, consumer) = World::with_every_state().await;
    let status = world.read("status").await;
    status
        .says(1, &["Queue orders, owner team-orders", "0 pending; 1 failed", "7 messages", "points team-loyalty 1 0"]);
    status.says(1, &["the broker refused 1 message", "consumer points has 2 dead letters", "jetbox dlq list"]);

    world.points.run("update inbox.parked set enqueued_at = now() - interval '1h' where message_id = 'retrying'").await;
    world.jetbox("dlq retry --retrying retrying --reason now").await.says(0, &["Retried 1 message"]);
    world.points.wait_for("select attempts from inbox.parked where message_id = 'retrying'", "2").await;
    world.read("status").await.says(1, &["enqueued 1h", "misses its objective of 10m"]);

    consumer.stop().await;
    world.points.run("select inbox.discard('points', 'orders', 'retrying', 'kim', 'enough')").await;
    relay.stop().await;
    world.enqueue("unread", "{}").await;
    world.shop.run("update outbox.message set enqueued_at = now() - interval '2h' where message_id = 'unread'").await;
    let relay = world.relay();
    world.wait_until_published().await;
    relay.stop().await;
    world.enqueue("pending", "{}").await;
    let report = world.read("status --queue Orders --json").await.json();
    let (queue, consumer) = (&report["queues"][0], &report["queues"][0]["consumers"][0]);
    assert_eq!(
        json!([queue["leader"], queue["pending"], queue["failed"], queue["stream"]["messages"]]),
        json!([null, 1, 1, 8])
    );
    let inbox = &consumer["inbox"];
    assert_eq!(
        json!([consumer["lag"], inbox["instances"], inbox["retrying"], inbox["held"], inbox["dead"]]),
        json!([1, 0, 0, 1, 2])
    );
    assert!(inbox["oldestUnprocessedSeconds"].as_f64().unwrap() >= 7200.0 && inbox["topError"].is_string());
    world.read("status --queue odrers").await.says(2, &[r#"there is no queue "odrers"; this database has ["orders"]"#]);
}

#[tokio::test]
async fn a_consumer_whose_database_was_not_given_or_is_down_is_not_checked() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.shop.wait_for("select count(*) from outbox.consumer", "1").await;
    let down = format!("--inbox-url postgres://app:hunter2@127.0.0.1:{}/points", jetbox_testkit::free_port());
    for command in ["status", "audit", "dlq list", "doctor"] {
        world.read(command).await.says(0, &[]);
        world.without("JETBOX_INBOX_URL", command).await.says(2, &["not checked", "points"]);
        let ran = world.jetbox(&format!("{command} {down}")).await;
        assert!(!ran.says(2, &["refused"]).text.contains("hunter2"));
    }
}

#[tokio::test]
async fn status_watch_refreshes_and_ends_when_its_pipe_closes() {
    let world = World::start().await;
    let mut watch = world.command("status --watch 100ms --json").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = std::io::BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains(r#""pending":0"#));
    world.enqueue("one", "{}").await;
    assert!(lines.take(600).any(|line| line.contains(r#""pending":1"#)));
    assert!(watch.wait().unwrap().success());
}

#[tokio::test]
async fn control_characters_in_ids_payloads_and_errors_cannot_drive_the_terminal() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    let payload = format!(r#"{{"reject": "\u001b[2J\u0007 {} \u202e\r"}}"#, '\u{9b}');
    world
        .shop
        .run(&format!(r"select outbox.enqueue('orders', 'OrderPaid', 'Order', E'\x1b]0;x', '{payload}', 1, 'evil')"))
        .await;
    world.points.wait_for("select status from inbox.message_status", "dead").await;
    for command in ["trace evil", "status", "dlq list", "dlq show evil", "dlq discard evil --dry-run"] {
        for flag in ["", "--json"] {
            let text = world.jetbox(&format!("{command} {flag}")).await.text;
            assert!(text.contains("1b"), "{command}: {text}");
            assert_eq!(
                text.chars().find(|c| (c.is_control() && *c != '\n') || *c == '\u{202e}'),
                None,
                "{command} {flag}"
            );
        }
    }
}

#[tokio::test]
async fn a_handler_that_fails_for_every_message_is_one_problem_that_names_it() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    for number in 0..30 {
        world.enqueue(&number.to_string(), r#"{"postpone": "the ledger is down"}"#).await;
    }
    world.points.wait_for("select report::text like '%handler-failing%' from inbox.trouble", "t").await;
    world
        .read("status")
        .await
        .says(1, &["the OrderPaid v1 handler of consumer points has failed for every message", "the ledger is down"]);
    let status = world.read("status --json").await.json();
    assert_eq!(status["queues"][0]["consumers"][0]["findings"].as_array().unwrap().len(), 1, "{status}");
}

#[tokio::test]
async fn trace_shows_a_messages_headers() {
    let world = World::start().await;
    let enqueue = r#"select outbox.enqueue('orders', 'T', 'A', 'ord-1', headers => '{"tenant": "acme\u009b"}')"#;
    world.shop.run(enqueue).await;
    let trace = world.jetbox("trace ord-1").await;
    assert!(trace.text.contains("header tenant: acme") && !trace.text.contains('\u{9b}'), "{}", trace.text);
    assert_eq!(
        world.jetbox("trace ord-1 --json").await.json()["messages"][0]["headers"],
        json!({ "tenant": "acme\u{9b}" })
    );
}
