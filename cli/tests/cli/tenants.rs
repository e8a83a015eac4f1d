//! Tenants in the reports, and in the commands for dead letters.

use std::sync::atomic::Ordering;

use jetbox_consumer::{Consumer, Failure, Handler, Message, Start};
use serde_json::json;

use crate::served::Served;
use crate::world::{OrderPaid, World};

/// Messages `m<n>` about `ord-<n>`. `tenant` is an SQL expression of `n`.
async fn enqueue(world: &World, numbers: &str, tenant: &str, payload: &str) {
    let enqueue = format!(
        "outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-' || n, '{payload}', 1, 'm' || n,
             headers => json_build_object('tenant', ({tenant})::text))"
    );
    world.shop.run(&format!("select count({enqueue}) from generate_series({numbers}) n")).await;
}

#[tokio::test]
async fn honest_status_a_parked_backlog_is_lag_and_its_tenant_is_named() {
    let world = World::start().await;
    let never = Handler::ack_after_call(|_: Message<OrderPaid>| std::future::pending::<Result<(), Failure>>());
    let consumer = Consumer::new("points", "orders", Start::Beginning).tenant_header("tenant").prefetch(64, 1 << 20);
    let _running = (world.relay(), world.run(consumer.timeout(std::time::Duration::from_secs(3600)).handler(never)));
    enqueue(&world, "1, 600", "'<b>big'", "{}").await;
    world.points.wait_for("select count(*) > 500 from inbox.parked", "t").await;

    let status = world.read("status --json").await.json();
    let consumer = &status["queues"][0]["consumers"][0];
    let (inbox, tenants) = (&consumer["inbox"], &consumer["inbox"]["tenants"]);
    assert!(consumer["lag"].as_u64() > Some(500) && tenants["backlog"].as_u64() > Some(500), "{consumer}");
    assert_eq!(json!([inbox["retrying"], inbox["held"], tenants["behind"], tenants["failing"]]), json!([0, 0, 1, 0]));
    assert_eq!(tenants["worst"][0]["name"], "<b>big");
    let text = world.read("status").await;
    text.says(0, &["TENANT BACKLOG", "points <b>big", "consumer points is behind for 1 tenant: <b>big ("]);
    assert!(!text.text.contains("retrying") && !text.text.contains("fails"), "{}", text.text);
    let served = Served::start(&world, "").await;
    served.wait_for("/", "is behind for 1 tenant: &lt;b&gt;big").await;
    served.wait_for("/consumer?queue=orders&name=points", "<td>&lt;b&gt;big</td>").await;
}

#[tokio::test]
async fn honest_status_one_failing_tenant_is_named_and_the_metrics_name_only_a_few_of_many() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer_with(|consumer| consumer.tenant_header("tenant")));
    enqueue(&world, "1, 30", "'down'", r#"{"postpone": "no route to host"}"#).await;
    world.points.wait_for("select count(last_error) from inbox.parked", "30").await;
    let status = world.jetbox("status").await;
    status.says(0, &["fails for 1 tenant: down (30 retrying, 0 dead: no route to host)", "--tenant=down"]);
    assert!(!status.text.contains("every message"), "{}", status.text);

    enqueue(&world, "31, 70", "n", r#"{"postpone": "no route to host"}"#).await;
    let served = Served::start(&world, "").await;
    let metrics = served.wait_for("/metrics", r#"tenants_failing{queue="orders",consumer="points"} 41"#).await;
    assert!(metrics.contains(r#"tenant="down",status="retrying"} 30"#), "{metrics}");
    assert_eq!(metrics.lines().filter(|line| line.contains("tenant=") && line.contains("retrying")).count(), 10);
}

#[tokio::test]
async fn dead_letters_are_listed_retried_discarded_and_erased_by_tenant() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer_with(|consumer| consumer.tenant_header("tenant")));
    enqueue(&world, "1, 8", "(array['acme', 'Acme', '', 'Marta Lopez'])[(n + 1) / 2]", r#"{"reject": "closed"}"#).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "8").await;
    world.jetbox("status").await.says(1, &["messages with no header tenant count as one tenant"]);
    world.read("dlq list --tenant acme").await.says(1, &["2 dead letters", "(tenant acme)"]);
    world.read("dlq list --tenant ACME").await.says(0, &["in its letter case too"]);
    let page = Served::start(&world, "").await.wait_for("/dead?tenant=Acme", "2 failed messages").await;
    assert!(page.contains(">m3<") && !page.contains(">m1<"), "{page}");

    world.fixed.store(true, Ordering::SeqCst);
    world.jetbox("dlq retry --tenant acme --reason opened --yes").await.says(0, &["Retried 2 messages"]);
    world.jetbox("dlq discard --tenant '' --reason tests --yes").await.says(0, &["Discarded 2 messages"]);
    let left = "select string_agg(message_id, ' ' order by message_id) from inbox.parked";
    world.points.wait_for(left, "m3 m4 m7 m8").await;

    world.points.run("analyze").await;
    world.jetbox("erase --aggregate Order:ord-7 --aggregate Order:ord-8 --reason request --yes").await.says(0, &[]);
    let places = "select (select count(*) from inbox.parked p where p::text like '%Marta%'),
                      (select count(*) from pg_stats s where s::text like '%Marta%')";
    assert_eq!(world.points.rows(places).await, "0|0");
    assert!(!world.jetbox("status --json").await.text.contains("Marta"));
}
