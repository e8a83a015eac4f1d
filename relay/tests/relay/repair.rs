use jetbox_testkit::{StoreCopy, eventually};
use sqlx::Executor;

use crate::world::{World, info};

const REPAIRS: &str = "select repairs, repairing from outbox.relay_state";

async fn lose_tail(world: &mut World, copy: &StoreCopy) {
    world.nats.replace_store(Some(copy));
    world.nats.restart().await;
}

#[tokio::test]
async fn receipt_after_a_restart_from_an_older_store_the_lost_tail_is_published_again() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    let mut late = world.db.pool().begin().await.unwrap();
    late.execute("select outbox.enqueue('orders', 'Counted', 'Order', 'late', '1')").await.unwrap();
    world.publish(1, 6000).await;
    let older = world.nats.copy_store();
    // A low position with a high sequence, more than one batch of receipts under the rest of the loss.
    late.commit().await.unwrap();
    world.enqueue(6001, 6100).await;
    world.wait_for("published 6101").await;

    lose_tail(&mut world, &older).await;
    world.db.wait_for(REPAIRS, "1|f").await;
    world.wait_for("published 6101").await;
    world.assert_whole_and_in_order(6101).await;
    assert_eq!(info(&world.stream().await).await.state.messages, 6101, "only what was lost is sent again");
}

#[tokio::test]
async fn receipt_a_loss_is_noticed_though_others_have_filled_the_lost_sequences() {
    let mut world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 10).await;
    let older = world.nats.copy_store();
    world.publish(11, 20).await;
    relay.kill();
    lose_tail(&mut world, &older).await;
    let client = world.stream().await.jetstream.client;
    for number in 0..15 {
        let body = format!(
            r#"{{"messageId":"x{number}","eventType":"T","eventVersion":1,"aggregateType":"A","aggregateId":"x",
                 "occurredAt":"2026-01-01T00:00:00Z","payload":{number}}}"#
        );
        client.request("outbox.orders.0.T", body.into()).await.unwrap();
    }
    relay.restart();
    world.db.wait_for(REPAIRS, "1|f").await;
    world.wait_for("published 20").await;
    world.assert_whole_and_in_order(35).await;
}

#[tokio::test]
async fn receipt_a_deleted_stream_is_not_made_again_while_the_broker_may_still_be_removing_its_files() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 3).await;
    relay.terminate().await;
    world.wreck_stream("DELETE").await;
    let missed_from = chrono::Utc::now();
    relay.restart();
    world.wait_for_stored(3).await;
    let waited = info(&world.stream().await).await.created.unwrap() - missed_from;
    assert!(waited >= chrono::TimeDelta::seconds(1), "{waited}");
}

#[tokio::test]
async fn receipt_a_deleted_stream_and_an_empty_store_are_rebuilt_from_the_outbox() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 100).await;
    world.wreck_stream("DELETE").await;
    world.db.wait_for(REPAIRS, "1|f").await;
    world.publish(101, 200).await;
    world.assert_whole_and_in_order(200).await;

    world.nats.replace_store(None);
    world.nats.restart().await;
    world.db.wait_for(REPAIRS, "2|f").await;
    world.wait_for("published 200").await;
    world.assert_whole_and_in_order(200).await;
}

#[tokio::test]
async fn an_anchor_that_has_expired_is_not_a_loss() {
    let mut world = World::start().await;
    world.db.run("select outbox.create_queue('orders', stream_retention => '1s')").await;
    let mut relay = world.relay(&[]);
    world.publish(1, 10).await;
    let stream = world.stream().await;
    eventually(0, async || info(&stream).await.state.messages).await;
    relay.restart();
    world.publish(11, 11).await;
    world.nats.restart().await;
    world.publish(12, 12).await;
    assert_eq!(world.db.rows(REPAIRS).await, "0|f");
}

/// Each step is one statement. A trigger holds the relay inside it; it is killed there, and the step is either undone
/// or let through. The change of the stream's description lies between the first two.
#[tokio::test]
async fn a_crash_at_each_step_of_a_repair_is_made_good() {
    let mut world = World::start().await;
    let mut relay = world.relay(&[]);
    world.publish(1, 10).await;
    world
        .db
        .run(
            "create function stall() returns trigger language plpgsql set lock_timeout = 0 as $$
             begin perform pg_advisory_xact_lock(7); return null; end $$",
        )
        .await;
    let steps = [
        "update on outbox.relay_state for each row when (new.generation <> old.generation)",
        "delete on outbox.packed_receipt for each row when (old.first_position >> 6 = 5100 >> 6)",
        "delete on outbox.packed_receipt for each row when (old.first_position < 64 and 11 = any(old.positions))",
        "update on outbox.relay_state for each row when (old.repairing and not new.repairing)",
        "insert on outbox.packed_receipt for each row when (new.first_position < 64 and 11 = any(new.positions))",
    ];
    let stalled = "from pg_locks where locktype = 'advisory' and objid = 7 and not granted";
    let older = world.nats.copy_store();
    world.publish(11, 5100).await;
    for (step, goes_through) in steps.into_iter().flat_map(|step| [(step, false), (step, true)]) {
        let mut gate = world.db.pool().begin().await.unwrap();
        gate.execute("select pg_advisory_xact_lock(7)").await.unwrap();
        world.db.run(&format!("create trigger stall after {step} execute function stall()")).await;
        lose_tail(&mut world, &older).await;
        world.db.wait_for(&format!("select count(*) {stalled}"), "1").await;
        relay.kill();
        if !goes_through {
            world.db.run(&format!("select pg_terminate_backend(pid, 5000) {stalled}")).await;
        }
        gate.rollback().await.unwrap();
        world
            .db
            .run("drop trigger if exists stall on outbox.packed_receipt; drop trigger if exists stall on outbox.relay_state")
            .await;

        relay.restart();
        let stream = world.stream().await;
        eventually(true, async || info(&stream).await.state.messages >= 5100).await;
        world.wait_for("published 5100").await;
        world.assert_whole_and_in_order(5100).await;
    }
}

#[tokio::test]
async fn receipt_a_backup_of_an_earlier_stream_does_not_pass_for_expiry() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 100).await;
    world.db.run("delete from outbox.message; delete from outbox.packed_receipt").await;
    world.wreck_stream("PURGE").await;
    let backup = world.nats.copy_store();
    world.wreck_stream("DELETE").await;
    world.db.wait_for(REPAIRS, "1|f").await;
    world.enqueue(101, 110).await;
    world.wait_for("published 10").await;

    // Sequences 1 to 10 all lie under the backup's first.
    lose_tail(&mut world, &backup).await;
    world.db.wait_for(REPAIRS, "2|f").await;
    world.wait_for("published 10").await;
    world.assert_whole_and_in_order(10).await;
}

#[tokio::test]
async fn receipt_a_lost_message_is_not_held_behind_a_later_one_that_failed() {
    let world = World::start_with("max_payload: 4096").await;
    let _relay = world.relay(&[]);
    world.enqueue(1, 1).await;
    world.db.run("select outbox.enqueue('orders', 'T', 'Order', 'ord-1', to_json(repeat('x', 5000)))").await;
    world.wait_for("failed 1, published 1").await;
    world.wreck_stream("DELETE").await;
    world.db.wait_for(REPAIRS, "1|f").await;
    world.wait_for("failed 1, published 1").await;
    assert_eq!(world.ids().await, ["m1"]);
}
