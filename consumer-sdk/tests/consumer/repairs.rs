//! What a consumer does when the stream has lost messages.

use jetbox_testkit::eventually;

use crate::world::{World, apply, points};

/// The lowest sequence from which a partition is being read.
async fn read_from(world: &World) -> u64 {
    let stream = world.stream().await;
    eventually(16, async || stream.durables().await.unwrap().len()).await;
    let starts = stream.durables().await.unwrap().into_iter().map(|durable| durable.config["opt_start_seq"].as_u64());
    starts.min().flatten().unwrap()
}

#[tokio::test]
async fn after_a_lost_tail_a_consumer_goes_back_only_to_where_the_histories_part() {
    let mut world = World::start().await;
    let consumer = world.run(points().on(apply));
    world.enqueue(1..=1000, "n % 50").await;
    world.wait_until_caught_up().await;
    let older = world.nats.copy_store();
    world.enqueue(1001..=1005, "n % 50").await;
    world.wait_until_caught_up().await;
    world.nats.replace_store(Some(&older));
    world.nats.restart().await;
    world.enqueue(1006..=1010, "n % 50").await;
    world.wait_for("processed 1010").await;
    world.wait_until_caught_up().await;
    assert!(read_from(&world).await > 1000);

    // It sleeps through two repairs, of which the first keeps less.
    consumer.stop().await;
    for (repairs, last) in [(2, 1020), (3, 1030)] {
        let older = if repairs == 2 { &older } else { &world.nats.copy_store() };
        world.enqueue(last - 9..=last, "n % 50").await;
        world.wait_until_published().await;
        world.nats.replace_store(Some(older));
        world.nats.restart().await;
        world.shop.wait_for("select repairs from outbox.relay_state", &repairs.to_string()).await;
        world.wait_until_published().await;
    }
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 1030").await;
    world.wait_until_caught_up().await;
    assert_eq!(read_from(&world).await, 1001);
    world.assert_once_each_in_order(1030).await;
}

#[tokio::test]
async fn sequences_that_were_lost_and_refilled_with_no_receipt_are_read_again_after_a_later_repair() {
    let mut world = World::with_queue("'orders', partitions => 1").await;
    world.enqueue(1..=2, "1").await;
    world.wait_until_published().await;
    let older = world.nats.copy_store();
    // The consumer reads five that the outbox knows nothing of.
    for _ in 0..5 {
        world.publish_copy(1).await;
    }
    let consumer = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.nats.replace_store(Some(&older));
    world.nats.restart().await;
    world.enqueue(3..=4, "1").await;
    world.wait_until_published().await;

    let older = world.nats.copy_store();
    world.enqueue(5..=5, "1").await;
    world.wait_until_published().await;
    world.nats.replace_store(Some(&older));
    world.nats.restart().await;
    world.shop.wait_for("select repairs from outbox.relay_state", "1").await;
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 5").await;
    assert_eq!(world.effects().await, "1 2 3 4 5");
}

#[tokio::test]
async fn a_purge_that_the_relay_makes_good_costs_a_stopped_consumer_nothing_and_raises_no_alarm() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply));
    world.enqueue(1..=50, "n % 5").await;
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.enqueue(51..=100, "n % 5").await;
    world.wait_until_published().await;
    world.stream().await.jetstream.client.request("$JS.API.STREAM.PURGE.outbox_orders", "".into()).await.unwrap();
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 100").await;
    world.assert_once_each_in_order(100).await;
    assert_eq!(world.db.number("select count(gap_at) from inbox.partition").await, 0);
}

#[tokio::test]
async fn what_expired_unread_from_a_new_stream_is_caught_up_though_the_old_checkpoint_is_higher() {
    let world = World::with_queue("'orders', stream_retention => '3s', outbox_retention => '1s'").await;
    let consumer = world.run(points().on(apply));
    world.enqueue(1..=50, "1").await;
    world.db.wait_for("select min(sequence) from inbox.place", "50").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    consumer.stop().await;
    let stream = world.stream().await;
    stream.jetstream.client.request("$JS.API.STREAM.DELETE.outbox_orders", "".into()).await.unwrap();
    world.enqueue(51..=52, "1").await;
    eventually(Some(3), async || stream.info().await.unwrap().map(|info| info.state.first_seq)).await;
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 52").await;
    world.assert_once_each_in_order(52).await;
}

#[tokio::test]
async fn what_expired_under_a_shorter_retention_is_caught_up_though_that_has_been_lengthened() {
    let world = World::with_queue("'orders', stream_retention => '2s'").await;
    let consumer = world.run(points().on(apply));
    world.enqueue(1..=1, "1").await;
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.enqueue(2..=2, "1").await;
    let stream = world.stream().await;
    let info = async || stream.info().await.unwrap().unwrap();
    eventually(3, async || info().await.state.first_seq).await;
    world.shop.wait_for("select accounted_through from outbox.relay_state", "2").await;
    world.shop.run("select outbox.create_queue('orders', stream_retention => '7 days')").await;
    eventually(true, async || info().await.config.max_age > 2_000_000_000).await;
    let _consumer = world.run(points().on(apply));
    world.wait_for("processed 2").await;
}
