//! Turns among tenants, and their parked backlog.

use jetbox_consumer::{Consumer, DeadLetterFilter, Failure, Handler, Message, Order, Transaction};

use crate::world::{Counted, Log, Switch, World, apply, points, record};

pub fn with_tenants() -> Consumer {
    points().tenant_header("TENANT")
}

pub fn tenant_of(message: &Message<Counted>) -> &str {
    message.envelope.header("tenant").unwrap_or_default()
}

/// One worker and a small prefetch. Its handler waits until the switch is on.
fn blocked(consumer: Consumer, open: &Switch) -> Consumer {
    let open = open.clone();
    consumer.concurrency(1).prefetch(40, 1 << 20).on(move |tx: Transaction, message: Message<Counted>| {
        let open = open.clone();
        async move {
            open.wait().await;
            apply(tx, message).await
        }
    })
}

#[tokio::test]
async fn isolation_other_tenants_run_before_a_fifth_of_the_backlog_that_is_in_front_of_them() {
    let world = World::with_queue("'orders', partitions => 2").await;
    world.enqueue_for(1..=4000, "n % 1500", "'big'").await;
    world.enqueue_for(4001..=4040, "n", "n").await;
    world.wait_until_published().await;
    let _consumer = world.run(with_tenants().prefetch(256, 1 << 20).on(apply));
    world.db.wait_for("select count(*) from effect", "4040").await;
    let before =
        "select count(*) from effect where number <= 4000 and id < (select max(id) from effect where number > 4000)";
    let before = world.db.number(before).await;
    assert!(before < 800, "{before} ran first");
    world.assert_once_each_in_order(4040).await;
}

#[tokio::test]
async fn isolation_parked_messages_take_turns_by_tenant_and_count_for_back_pressure() {
    let (world, open) = (World::with_queue("'orders', partitions => 1, max_backlog => 100").await, Switch::off());
    world.enqueue_for(1..=300, "n", "(array['a', 'b', null])[(n + 99) / 100]").await;
    world.wait_until_published().await;
    let _consumer = world.run(blocked(with_tenants(), &open));
    world.db.wait_for("select count(*) > 270, count(distinct tenant) from inbox.parked", "t|3").await;
    world.shop.wait_for("select parked > 270 and backlog > 270 from outbox.consumer", "t").await;
    world.shop.wait_for("select slow_down from outbox.pressure('orders')", "t").await;

    // For half a second after the reader has gone past a tenant's backlog, that tenant gets fewer turns.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    open.turn_on();
    world.wait_for("processed 300").await;
    let fewest = "select count(*), min(n) from (select count(*) n from (select * from effect order by id limit 150) e
                  group by (number - 1) / 100) of_tenant";
    let fewest = world.db.rows(fewest).await;
    assert!(fewest.strip_prefix("3|").unwrap().parse::<i32>().unwrap() >= 30, "{fewest}");
    world.assert_once_each_in_order(300).await;
    world.shop.wait_for("select slow_down from outbox.pressure('orders')", "f").await;
}

#[tokio::test]
async fn order_holds_in_aggregates_whose_messages_name_different_tenants_and_batches_mix_tenants() {
    let (world, batches) = (World::with_queue("'orders', partitions => 2").await, Log::new());
    world.enqueue_for(1..=1500, "n % 101", "case when n % 7 < 5 then 0 else n % 11 end").await;
    world.wait_until_published().await;
    let log = batches.clone();
    let handler = Handler::batch_ack_after_commit(20, move |mut tx: Transaction, batch: Vec<Message<Counted>>| {
        log.push(batch.iter().any(|message| tenant_of(message) != tenant_of(&batch[0])));
        async move {
            for message in &batch {
                if message.event.0 % 97 == 0 && message.attempt == 1 {
                    return Err(Failure::retry("once"));
                }
                record(&mut tx, message).await?;
            }
            Ok(())
        }
    });
    let _consumer = world.run(with_tenants().prefetch(128, 1 << 20).handler(handler));
    world.wait_for("processed 1500").await;
    world.assert_once_each_in_order(1500).await;
    assert!(batches.all().contains(&true));
}

#[tokio::test]
async fn groups_share_commits_among_tenants_that_have_one_message_each() {
    let world = World::start().await;
    world.enqueue_for(1..=600, "n", "n").await;
    world.wait_until_published().await;
    let _consumer = world.run(with_tenants().concurrency(2).order(Order::None).group_commit(32).on(apply));
    world.wait_for("processed 600").await;
    assert!(world.db.number("select count(distinct xmin::text) from effect").await < 300);
}

#[tokio::test]
async fn no_loss_a_parked_backlog_runs_after_the_header_is_taken_away() {
    let (world, open) = (World::with_queue("'orders', partitions => 1").await, Switch::off());
    world.enqueue_for(1..=400, "n % 150", "n % 3").await;
    let first = world.run(blocked(with_tenants(), &open));
    world.db.wait_for("select count(tenant) > 350 from inbox.parked", "t").await;
    first.signal();
    open.turn_on();
    first.stop().await;
    assert!(world.db.number("select count(tenant) from inbox.parked").await > 100);
    let _second = world.run(points().on(apply));
    world.wait_for("processed 400").await;
    world.assert_once_each_in_order(400).await;
}

#[tokio::test]
async fn no_loss_messages_that_were_parked_before_there_was_a_header_get_their_tenant() {
    let world = World::start().await;
    world.enqueue_for(1..=12, "n % 6", "(array['acme', 'Acme', null])[n % 3 + 1]").await;
    let first = world.run(points().on(async |_: Transaction, _: Message<Counted>| Err(Failure::reject("no"))));
    world.wait_for("dead 6, held 6").await;
    first.stop().await;

    let _second = world.run(with_tenants().on(apply));
    world.db.wait_for("select count(tenant) from inbox.parked", "12").await;
    for (tenant, ids) in [("acme", ["m3", "m6"]), ("Acme", ["m1", "m4"]), ("", ["m2", "m5"])] {
        let mut filter = DeadLetterFilter::default();
        filter.tenant = Some(tenant.into());
        let mut letters = world.inbox().dead_letters(&filter, 0, 10).await.unwrap();
        letters.sort_by_key(|letter| letter.message_id.clone());
        assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter.message_id)), ids);
        for letter in letters {
            assert_eq!(letter.tenant.as_deref(), Some(tenant));
            assert!(world.inbox().retry("points", "orders", &letter.message_id, "test", "mended").await.unwrap());
        }
    }
    world.wait_for("processed 12").await;
    world.assert_once_each_in_order(12).await;
}

#[tokio::test]
async fn order_holds_in_a_parked_backlog_of_messages_that_have_no_position() {
    let (world, open) = (World::with_queue("'orders', partitions => 1").await, Switch::off());
    let client = world.stream().await.jetstream.client;
    for n in 1..=200 {
        let envelope = serde_json::json!({
            "messageId": format!("m{n}"), "eventType": "Counted", "eventVersion": 1, "aggregateType": "Order",
            "aggregateId": (n % 7).to_string(), "occurredAt": "2026-06-30T10:00:00Z", "payload": n,
            "headers": { "tenant": (n % 2).to_string() },
        });
        client.request("outbox.orders.0.Counted", envelope.to_string().into()).await.unwrap();
    }
    let _consumer = world.run(blocked(with_tenants(), &open));
    world.db.wait_for("select count(*) > 170, count(due_at) from inbox.parked", "t|7").await;
    open.turn_on();
    world.wait_for("processed 200").await;
    world.assert_once_each_in_order(200).await;
}

#[tokio::test]
async fn a_tenant_header_that_no_message_can_have_is_refused() {
    let world = World::start().await;
    for name in ["", "tenant id", "tenant:", "Nats-Msg-Id", "status"] {
        let error = world.run(points().tenant_header(name).on(apply)).error().await;
        assert!(error.contains(&format!("no message can have the tenant header {name:?}")), "{error}");
    }
}
