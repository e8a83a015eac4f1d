//! `trace` and `audit` have the diagnosis of `status`, and cover all that matches.

use std::time::Duration;

use jetbox_testkit::{Database, Proxy};
use serde_json::{Value, json};

use crate::jobs::holding;
use crate::served::{Served, answer};
use crate::world::World;

#[tokio::test]
async fn honest_status_a_trace_is_stuck_if_the_first_few_of_many_are() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    let enqueue = |range: &str| {
        format!(
            "select count(outbox.enqueue('orders', 'OrderPaid', 'Order', 'o' || n, '{{}}', 1, 'm' || n, null, 'import'))
             from generate_series({range}) n"
        )
    };
    world.shop.run(&enqueue("1, 63")).await;
    world.wait_for_effects(63).await;
    world.wait_until_reported().await;
    world.read("trace import").await.says(0, &["Done: 63 messages"]);
    // These three are neither parked nor refused, so only a look at every match finds them.
    world.points.run("delete from inbox.outcome where message_id in ('m1', 'm2', 'm3')").await;
    world.read("trace import").await.says(1, &["Stuck: OrderPaid m1 is lost to points", "These are 53 of 63 messages"]);
}

#[tokio::test]
async fn honest_status_a_trace_of_more_than_it_can_judge_says_so() {
    let world = World::start().await;
    let many = "select count(outbox.enqueue('orders', 'T', 'Order', 'one', message_id => 'm' || n, deliver_at => '2999-01-01'))
        from generate_series(1, 20001) n";
    world.shop.run(many).await;
    world.read("trace one").await.says(2, &["not checked: too many messages match", "only the latest 20000"]);
}

#[tokio::test]
async fn a_trace_says_what_it_has_searched_and_can_search_by_a_header() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    for (id, customer) in [("first", "cus-42"), ("other", "cus-421"), ("odd", r#"a\"b=c"#)] {
        let headers = format!(r#"'{{"Customer": "{customer}", "note": "cus-42"}}'"#);
        world
            .shop
            .run(&format!(
                "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'o', '{{}}', 1, '{id}', headers => {headers})"
            ))
            .await;
    }
    world.wait_for_effects(3).await;
    let nothing = world.read("trace cus-42").await;
    nothing.says(1, &["as its message id, aggregate id or correlation id", "headers were not searched", "--header"]);
    for (header, id) in [("customer=cus-42", "first"), ("Customer: cus-421", "other"), (r#"customer=a"b=c"#, "odd")] {
        world.read(&format!("trace --header '{header}'")).await.says(0, &["Done: 1 message", id]);
    }
    world.read("trace --header customer=cus").await.says(1, &["has the header customer=cus"]);
    world.read("trace --header customer").await.says(2, &["NAME=VALUE"]);
    let dashboard = Served::start(&world, "").await;
    dashboard.wait_for("/trace?id=cus-42", "Search by a header").await;
    dashboard.wait_for("/trace?header=note%3Dcus-42", "Done: 3 messages").await;
}

#[tokio::test]
async fn honest_status_every_report_blames_a_stopped_broker_and_none_blames_a_program_when_it_is_back() {
    let mut world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    world.nats.kill();
    world.enqueue("one", "{}").await;
    world.shop.wait_for("select leader is null from outbox.queue_report", "t").await;
    world.wait_for_causes("stream broker-down").await;
    let trace = world.read("trace one").await;
    assert!(!trace.says(1, &["Stuck", "is pending in the outbox", "start NATS"]).text.contains("no relay leads"));
    world.read("audit").await.says(1, &["1 of 1 message is stuck", "start NATS"]);

    world.nats.restart().await;
    loop {
        let status = world.read("status --json").await;
        let queue = &status.json()["queues"][0];
        let findings =
            [&queue["findings"], &queue["consumers"][0]["findings"]].map(|all| all.as_array().unwrap().clone());
        let is_wrong = |finding: &Value| finding["verdict"] == "problem" && finding["stage"] != "stream";
        assert!(!findings.concat().iter().any(is_wrong), "{}", status.text);
        if status.code == 0 {
            break;
        }
    }
}

#[tokio::test]
async fn honest_status_a_consumer_whose_database_refuses_connections_is_a_problem() {
    let mut world = World::start().await;
    let (direct, inbox) = (world.points.clone(), Proxy::to(world.postgres.port()).await);
    world.points = Database::at(&inbox.reroute(direct.url()));
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    inbox.refuse();
    let down = "consumer database-down, consumer consumer-not-checked";
    world
        .wait_for_causes(down)
        .await
        .says(1, &["the database of consumer points cannot be reached", "instances say so"]);

    // No instance is left to report the failure, so only the backlog shows it.
    consumer.stop().await;
    world.wait_for_causes("consumer consumer-not-checked").await;
    world.enqueue("one", "{}").await;
    world.wait_until_published().await;
    world.shop.run("update outbox.message set enqueued_at = now() - interval '75s'").await;
    world.wait_for_causes(down).await.says(1, &["a message that was enqueued 1m"]);
    Served::start(&world, "").await.wait_for("/", "1 problem to look at").await;
}

#[tokio::test]
async fn honest_status_a_consumer_that_has_started_late_and_fails_is_blamed_with_its_present_error() {
    let world = World::start().await;
    let _relay = world.relay();
    world.enqueue("one", r#"{"postpone": "the ledger is busy"}"#).await;
    world.wait_until_published().await;
    let hour = "now() - interval '1h'";
    world.shop.run(&format!("update outbox.packed_receipt set recorded_at = {hour}")).await;
    let _consumer = world.consumer_with(|consumer| consumer.latency_objective(Duration::from_secs(600)));
    world.points.wait_for("select attempts from inbox.parked", "1").await;
    world.points.run(&format!("update inbox.parked set enqueued_at = {hour}")).await;
    world
        .wait_for_causes("consumer late")
        .await
        .says(1, &["the latest error is: the ledger is busy", "dlq list --retrying"]);
}

#[tokio::test]
async fn a_locked_table_is_named_and_holds_up_no_page_that_does_not_need_it() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    let dashboard = Served::start(&world, "--refresh 200ms").await;
    dashboard.wait_for("/", "2 dead letters").await;
    let _lock = holding(&world.points, "lock inbox.parked").await;
    let lock = "holds AccessExclusiveLock on inbox.parked";
    let pages = [
        ("/dead", lock),
        ("/trace?id=dead", lock),
        ("/history", "only a test"),
        ("/dead?publishes=true", "failed publish"),
    ];
    // Each command must answer while the lock is still held.
    for (path, text) in pages {
        let page = answer(dashboard.get(path)).await.1;
        assert!(page.contains(text), "{page}");
    }
    dashboard.wait_for("/", lock).await;
    dashboard.wait_for("/consumer?queue=orders&name=points", lock).await;
    for command in ["dlq list", "trace dead", "audit"] {
        world.read(command).await.says(2, &[lock]);
    }
}

#[tokio::test]
async fn the_command_line_shows_each_error_of_a_change_and_can_leave_one_out() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    for (id, code) in [("a", 21211), ("b", 21211), ("c", 21610)] {
        world.enqueue(id, &json!({ "reject": format!("the provider says {code}") }).to_string()).await;
    }
    world.enqueue("d", r#"{"postpone": "busy"}"#).await;
    world.points.wait_for("select count(*) filter (where dead), sum(attempts) from inbox.parked", "3|7").await;
    world
        .read("dlq discard --all --dry-run")
        .await
        .says(0, &["Their errors differ", "1 the provider says 21610", "2 the provider says 21211"]);
    assert_eq!(world.read("dlq list --json --error 'provider says #' Order:ord-a").await.json()["total"], 1);
    world
        .jetbox("dlq discard --all --except-error 'says (21611' --yes --reason junk")
        .await
        .says(2, &["leaves out no further"]);
    world.jetbox("dlq discard --except-error 21610 --yes --reason junk").await.says(2, &["say which"]);
    world.jetbox("dlq discard --all --except-error 21610 --yes --reason junk").await.says(0, &["Discarded 2 messages"]);
    world.jetbox("dlq discard c --reason other").await.says(0, &[]);
    world.read("dlq list").await.says(0, &["No dead letter", "Failing, but not dead: 1 message"]);
    world.jetbox("consumer pause points --actor lee --reason upgrade").await.says(0, &[]);
    world.read("trace d").await.says(1, &["is being retried by points", "busy; and consumer points is paused"]);
    world.read("trace Customer:ord-d").await.says(1, &["Never enqueued"]);

    world
        .read("history")
        .await
        .says(0, &["discard, message c of", "discard, 2 messages of consumer points", "messages:"]);
    let found = async |search: &str| {
        world.read(&format!("history --json --search {search}")).await.json()["changes"].as_array().unwrap().len()
    };
    assert_eq!([found("SAM").await, found("junk").await, found("b").await, found("kim").await], [3, 2, 1, 0]);
}
