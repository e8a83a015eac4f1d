use std::time::Duration;

use jetbox_consumer::{Consumer, Rewind, Start};
use jetbox_testkit::eventually;

use crate::world::{World, apply, points};

#[tokio::test]
async fn a_consumer_starts_at_the_beginning_now_or_a_time_and_no_rewind_reaches_before_that() {
    let world = World::start().await;
    world.enqueue(1..=3, "1").await;
    let between = chrono::Utc::now();
    world.enqueue(4..=6, "1").await;
    let starts = [("all", Start::Beginning), ("new", Start::Now), ("some", Start::At(between))];
    let run = || starts.map(|(name, start)| world.run(Consumer::new(name, "orders", start).on(apply)));
    let first = run();
    world.db.wait_for("select count(*) from inbox.partition", "48").await;
    for consumer in first {
        consumer.stop().await;
    }
    // "Now" is the first start, not this one.
    world.enqueue(7..=8, "1").await;
    let _consumers = run();
    world.inbox().rewind("new", "orders", Rewind::to_start(), "sam", "a look").await.unwrap();
    world.wait_until_caught_up().await;
    let effects =
        "select split_part(key, ':', 1), string_agg(number::text, '' order by id) from effect group by 1 order by 1";
    assert_eq!(world.db.rows(effects).await, "all|12345678\nnew|78\nsome|45678");
}

#[tokio::test]
async fn once_after_the_broker_restarts_from_an_older_or_an_empty_store() {
    let mut world = World::start().await;
    let _consumer = world.run(points().on(apply));
    world.enqueue(1..=300, "n % 20").await;
    world.wait_until_caught_up().await;
    let older = world.nats.copy_store();
    for (round, store) in (1..).zip([Some(&older), None, Some(&older)]) {
        world.enqueue(round * 600 - 299..=round * 600, "n % 20").await;
        world.wait_until_caught_up().await;
        world.nats.replace_store(store);
        world.enqueue(round * 600 + 1..=round * 600 + 300, "n % 20").await;
        world.nats.restart().await;
        world.wait_for(&format!("processed {}", round * 600 + 300)).await;
    }
    world.assert_once_each_in_order(2100).await;
    assert_eq!(world.shop.number("select repairs from outbox.relay_state").await, 3);
}

#[tokio::test]
async fn a_checkpoint_in_a_history_that_was_written_over_is_not_trusted_even_with_no_relay() {
    let mut world = World::with_queue("'orders', partitions => 1").await;
    world.enqueue(1..=2, "1").await;
    world.wait_until_published().await;
    let older = world.nats.copy_store();
    world.enqueue(3..=4, "1").await;
    let consumer = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.relay = None;

    world.nats.replace_store(Some(&older));
    world.nats.restart().await;
    for number in 5..=7 {
        let fields = r#""eventType":"Counted","eventVersion":1,"aggregateType":"Order","aggregateId":"1""#;
        let body =
            format!(r#"{{"messageId":"m{number}",{fields},"occurredAt":"2026-01-01T00:00:00Z","payload":{number}}}"#);
        world.publish_raw(0, body).await;
    }
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 7").await;
    assert_eq!(world.effects().await, "1 2 3 4 5 6 7");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_database_restored_from_an_older_dump_catches_up_by_itself() {
    let world = World::start().await;
    let _consumer = world.run(points().on(apply));
    world.enqueue(1..=300, "n % 20").await;
    world.wait_for("processed 300").await;
    let dump = world.postgres.dump("points");
    world.enqueue(301..=600, "n % 20").await;
    world.wait_until_caught_up().await;

    // Under the running consumer, whose connections stay open. The table locks keep it out meanwhile.
    let lock = "lock inbox.instance, inbox.partition, inbox.parked, inbox.outcome, inbox.consumer;";
    tokio::task::block_in_place(|| world.postgres.restore(&format!("{lock}{dump}"), "points"));
    world.enqueue(601..=700, "n % 20").await;
    world.wait_for("processed 700").await;
    world.assert_once_each_in_order(700).await;
}

#[tokio::test]
async fn order_what_expired_unread_comes_from_the_outbox_also_after_a_rewind() {
    let world = World::with_queue("'orders', stream_retention => '4s'").await;
    let stream = world.stream().await;
    let expiry = async || eventually(0, async || stream.info().await.unwrap().unwrap().state.messages).await;
    let consumer = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    world.enqueue(1..=5, "1").await;
    world.wait_until_caught_up().await;
    expiry().await;
    consumer.stop().await;

    world.enqueue(6..=10, "1").await;
    world.wait_until_published().await;
    expiry().await;
    world.inbox().rewind("points", "orders", Rewind::to_start(), "sam", "a look").await.unwrap();
    let _consumer = world.run(points().on(apply));
    world.enqueue(11..=11, "1").await;
    world.wait_for("processed 11").await;
    world.assert_once_each_in_order(11).await;
}

#[tokio::test]
async fn pruning_keeps_what_a_copy_could_still_meet_and_what_is_unresolved() {
    let world = World::start().await;
    // Shorter than the 3 days of the outbox plus the 7 of the stream, which win.
    let _consumer = world.run(points().retention(Duration::from_secs(1)).on(apply));
    world.enqueue(1..=2500, "n % 50").await;
    world.shop.run(r#"select outbox.enqueue('orders', 'Counted', 'Order', 'x', '"bad"')"#).await;
    world.wait_for("dead 1, processed 2500").await;
    world.enqueue(2501..=2501, "1").await;
    world.wait_for("dead 1, processed 2501").await;
    world.age_outcomes("substr(message_id, 2)::int between 2201 and 2500", "239h").await;
    world.age_outcomes("substr(message_id, 2)::int <= 2200", "241h").await;
    world.db.run("update inbox.parked set updated_at = now() - interval '100 days'").await;
    world.wait_for("dead 1, processed 301").await;
    let too_far = Rewind::to(chrono::Utc::now() - chrono::TimeDelta::days(11));
    let refusal = world.inbox().rewind("points", "orders", too_far, "sam", "a look").await.unwrap_err();
    assert!(refusal.to_string().contains("could take effect twice"), "{refusal}");
}

#[tokio::test]
async fn once_a_consumer_that_was_down_past_the_inboxs_retention_then_gets_a_copy() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply));
    world.enqueue(1..=2, "1").await;
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.publish_copy(1).await;

    // Forty days pass: the outcome and the checkpoints are that old, and the copy is still unread.
    world.db.run("update inbox.checkpoint set stored_at_nanos = stored_at_nanos - 40 * 86400e9::bigint").await;
    world.age_outcomes("message_id = 'm1'", "40 days").await;
    assert_eq!(world.db.number("select inbox.prune(1, '30 days', 1000)").await, 0);

    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 1").await;
    world.wait_until_caught_up().await;
    assert_eq!(world.effects().await, "1 2");
}
