use jetbox_testkit::Postgres;

use crate::world::{World, assert_whole_and_in_order, numbered, relay, wait_for_statuses};

#[tokio::test]
async fn a_producer_database_moved_by_dump_and_restore_carries_on_in_order() {
    let world = World::start().await;
    // The old cluster's transaction ids are far ahead of the new one's.
    world.db.run("do $$ begin for n in 1..3000 loop perform pg_current_xact_id(); commit; end loop; end $$").await;
    let mut old_relay = world.relay(&[]);
    world.publish(1, 100).await;
    old_relay.kill();
    world.enqueue(101, 200).await;

    let elsewhere = Postgres::start().await;
    let moved = elsewhere.database("shop").await;
    elsewhere.restore(&world.postgres.dump("shop"), "shop");
    moved.run(&numbered(201, 300)).await;
    let _relay = relay(moved.url(), &world.nats.url(), &[]);
    wait_for_statuses(&moved, "published 300").await;
    assert_whole_and_in_order(&moved, &world.stream().await, 300).await;
    assert_eq!(moved.number("select repairs from outbox.relay_state").await, 0);
}

#[tokio::test]
async fn a_sequence_behind_the_floor_is_moved_up_and_order_holds() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 100).await;
    relay.kill();
    world.db.run("delete from outbox.message; delete from outbox.packed_receipt").await;
    world.enqueue(101, 120).await;
    // What a migration that copies tables and not sequences leaves behind.
    world.db.run("alter sequence outbox.position_1 restart").await;
    world.enqueue(121, 140).await;
    relay.restart();
    world.wait_for("published 40").await;
    assert!(relay.log().contains("sequence was behind"));

    world.db.run("alter sequence outbox.position_1 restart").await;
    world.enqueue(141, 160).await;
    world.wait_for("published 60").await;
    world.assert_whole_and_in_order(160).await;
}
