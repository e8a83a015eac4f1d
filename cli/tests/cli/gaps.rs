//! A message that is gone from both the stream and the outbox stops its partition, until an operator accepts that.

use crate::world::World;

const AGE: &str = "update outbox.log set recorded_at = recorded_at - interval '8 days'";

async fn wait_until_pruned(world: &World) {
    world.shop.run(AGE).await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_an_inbox_from_a_backup_that_is_older_than_the_history_waits_until_the_gap_is_accepted() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let backup = world.postgres.dump("points");
    world.enqueue("a.2", "{}").await;
    world.wait_until_reported().await;
    consumer.stop().await;
    wait_until_pruned(&world).await;
    world.purge_stream("").await;
    world.shop.wait_for("select count(*) from outbox.log", "0").await;

    tokio::task::block_in_place(|| world.postgres.restore(&backup, "points"));
    world.enqueue("a.3", "{}").await;
    world.enqueue("b.1", "{}").await;
    let consumer = world.consumer();
    world.wait_for_order("a.1 b.1").await;
    world.points.wait_for("select count(gap_at) from inbox.partition", "1").await;
    consumer.stop().await;
    let _consumer = world.consumer();
    world
        .wait_for_causes("consumer expired-unread")
        .await
        .says(1, &["stopped at a gap", "jetbox consumer accept points"]);
    world.jetbox("audit").await.says(1, &["Lost", "points is stopped at a gap"]);
    world.jetbox("trace a.3").await.says(1, &["waits behind a gap"]);
    world.jetbox("consumer accept points --queue orders --dry-run").await.says(0, &["In 1 partition", "Dry run"]);
    world.jetbox("consumer accept points --queue orders --reason x").await.says(2, &["--yes"]);
    world.wait_for_order("a.1 b.1").await;

    world.jetbox("consumer accept points --queue orders --reason 'old backup' --yes").await.says(0, &["Accepted"]);
    world.wait_for_order("a.1 b.1 a.3").await;
    world.wait_for_causes("").await;
    world.jetbox("history").await.says(0, &["sam", "accept", "old backup"]);
    world.jetbox("consumer accept points --reason again --yes").await.says(0, &["nothing to accept"]);
}

#[tokio::test]
async fn a_forgotten_consumer_gets_pruned_messages_from_the_stream_and_only_one_that_is_not_erased_makes_a_gap() {
    let world = World::start().await;
    world
        .shop
        .run("select outbox.create_queue('single', partitions => 1), outbox.delete_queue('orders', null, 'x', 'x')")
        .await;
    world.shop.run("select outbox.sweep_queue(1); update outbox.queue set name = 'orders'").await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    consumer.stop().await;
    for id in ["secret", "a.2", "a.3", "a.4"] {
        world.enqueue(id, "{}").await;
        world.wait_until_published().await;
    }
    world.shop.run(AGE).await;
    world.shop.wait_for("select count(*), (select kept from outbox.consumer) from outbox.message", "4|4").await;
    world.jetbox("queue forget orders points").await.says(0, &[]);
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    // Erase without giving the inbox, because the erasure would otherwise give the message an outcome there.
    let erased = world.without("JETBOX_INBOX_URL", "erase --aggregate Order:ord-secret --reason asked --yes").await;
    erased.says(2, &["1 message", "the inbox of consumer points"]);
    world.stream().await.delete_message(4, true).await.unwrap();

    let _consumer = world.consumer();
    world.points.wait_for("select count(gap_at) from inbox.partition", "1").await;
    world.wait_for_order("a.1 a.2").await;
    world.jetbox("consumer accept points --reason lost --yes").await.says(0, &["Accepted"]);
    world.wait_for_order("a.1 a.2 a.4").await;
}

#[tokio::test]
async fn the_owners_limit_lets_the_outbox_prune_what_a_consumer_needs_after_a_warning() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    consumer.stop().await;
    world.enqueue("a.2", "{}").await;
    world.wait_until_published().await;
    world.shop.run(AGE).await;
    world.jetbox("queue set orders --max-retention 10d").await.says(0, &["max_retention"]);
    world.shop.wait_for("select kept from outbox.consumer", "1").await;
    let status = world.jetbox("status").await;
    status.says(1, &["the outbox begins to prune messages that consumer points has not had", "--max-retention"]);

    wait_until_pruned(&world).await;
    world.purge_stream("").await;
    let _consumer = world.consumer();
    world.wait_for_causes("consumer expired-unread").await;
    world.wait_for_order("a.1").await;
}

#[tokio::test]
async fn a_reset_is_refused_while_the_consumer_runs_and_keeps_the_dead_letters_that_would_not_come_again() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("old", r#"{"reject": "closed"}"#).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "1").await;
    world.wait_until_reported().await;
    wait_until_pruned(&world).await;
    world.purge_stream("").await;
    world.enqueue("new", "{}").await;
    world.wait_for_order("new").await;

    let reset = "consumer reset points --reason rebuild --yes";
    world.jetbox(reset).await.says(2, &["nothing was changed", "jetbox consumer pause points"]);
    assert!(
        world.points.refusal("select inbox.begin_reset('points', 'orders', 'sam', 'x')").await.contains("pause it")
    );
    world.jetbox("consumer pause points --reason rebuild").await.says(0, &[]);
    world.jetbox(reset).await.says(0, &["It keeps 1 dead letter", "Older messages have expired", "still paused"]);
    world.jetbox("consumer resume points --reason rebuild").await.says(0, &[]);
    world.wait_for_order("new new").await;
    assert_eq!(world.points.rows("select message_id from inbox.parked where dead").await, "old");
}
