use crate::world::World;

const AGE: &str = "update outbox.message set enqueued_at = enqueued_at - interval '4 days';
                   update outbox.packed_receipt set recorded_at = recorded_at - interval '4 days';
                   update outbox.log set recorded_at = recorded_at - interval '4 days'";

#[tokio::test]
async fn pruning_deletes_what_is_old_and_published_and_never_what_is_not() {
    let world = World::start_with("max_payload: 4096").await;
    let _relay = world.relay(&[]);
    world.db.run("select outbox.enqueue('orders', 'T', 'Order', 'stuck', to_json(repeat('x', 5000)))").await;
    world.db.run("select count(outbox.enqueue('orders', 'T', 'Order', 'stuck')) from generate_series(1, 1500)").await;
    world.enqueue(1, 2500).await;
    world.wait_for("failed 1, held 1500, published 2500").await;
    world.db.run(AGE).await;
    world.enqueue(2501, 2510).await;
    world.wait_for("failed 1, held 1500, published 10").await;
    let remaining = "select (select count(*) from outbox.receipt), pruned_through < now() - interval '3 days'
        from outbox.relay_state";
    assert_eq!(world.db.rows(remaining).await, "10|t");
}

#[tokio::test]
async fn the_anchor_outlives_pruning() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.db.run(AGE).await;
    world.wait_for("").await;
    relay.restart();
    world.enqueue(11, 11).await;
    world.wait_for("published 1").await;
    assert_eq!(world.db.rows("select repairs, anchor_sequence from outbox.relay_state").await, "0|11");
}

#[tokio::test]
async fn a_pending_message_under_the_floor_is_found_and_published() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.db.run(&format!("begin; {}; rollback", crate::world::numbered(1, 1))).await;
    world.publish(1, 10).await;
    world.db.wait_for("select floor_position from outbox.relay_state", "11").await;
    world
        .db
        .run(
            "insert into outbox.message (queue_id, position, enqueued_at, occurred_at, event_version, message_id,
                 event_type, aggregate_type, aggregate_id, payload)
             values (1, 1, now(), now(), 1, 'copied-in', 'T', 'A', '1', '1')",
        )
        .await;
    world.wait_for("published 11").await;
    world.assert_whole_and_in_order(11).await;
}

#[tokio::test]
async fn messages_that_were_held_for_long_and_then_released_do_not_keep_older_ones_from_being_pruned() {
    let world = World::start_with("max_payload: 4096").await;
    let _relay = world.relay(&[]);
    world
        .db
        .run("select outbox.enqueue('orders', 'T', 'Order', 'stuck', to_json(repeat('x', 5000)), 1, 'large')")
        .await;
    world.db.run("select count(outbox.enqueue('orders', 'T', 'Order', 'stuck')) from generate_series(1, 1000)").await;
    world.enqueue(1, 5000).await;
    world.wait_for("failed 1, held 1000, published 5000").await;
    let failed = jetbox_relay::FailedPublishes::new(world.db.pool().clone());
    assert!(failed.discard("orders", "large", "sam", "too large").await.unwrap());
    world.wait_for("discarded 1, published 6000").await;
    world.db.run("update outbox.log set recorded_at = now() - interval '4 days' where positions[1] > 1001").await;
    world.wait_for("discarded 1, published 1000").await;
    world
        .db
        .run("update outbox.packed_receipt set recorded_at = now() - interval '4 days' where first_position = 1")
        .await;
    world.wait_for("published 1000").await;
}

#[tokio::test]
async fn a_receipt_from_a_clock_that_was_far_ahead_delays_pruning_by_one_retention_at_most() {
    let world = World::start().await;
    world.db.run("select outbox.create_queue('orders', outbox_retention => '1 hour')").await;
    let _relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.db.run("update outbox.log set recorded_at = now() + '1 year'").await;
    world.publish(11, 20).await;
    world.db.run("select outbox.create_queue('orders', outbox_retention => '1 second')").await;
    world.wait_for("").await;
}
