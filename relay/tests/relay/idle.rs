//! A queue with nothing to do goes idle. Whatever needs its leader must make it active again.

use crate::world::{World, stream_at};

/// A leader seals its queue every 3 s, unless the queue is idle. Its heartbeat goes on.
const IDLE: &str = "select count(*) from outbox.relay_state s join outbox.queue q on q.id = s.queue_id
                       where heartbeat_at - (sealed_before + outbox_retention) between '4 s' and '1 h'";

#[tokio::test]
async fn each_kind_of_news_wakes_an_idle_queue_and_leaves_the_others_alone() {
    let world = World::start().await;
    let queues = "unnest('{orders, unwoken, delayed, paused, replayed, expired, held, emptied, read}'::text[]) queue";
    world
        .db
        .run(&format!("select outbox.create_queue(queue) from {queues}; select outbox.create_queue('quiet')"))
        .await;
    world.db.run(&format!("select outbox.enqueue(queue, 'Counted', 'Order', '1', '1', 1, 'm1') from {queues}")).await;
    let _relay = world.relay(&[]);
    world.wait_for("published 9").await;
    world.db.wait_for(IDLE, "10").await;
    let state = |column: &str, queue: &str| {
        format!("select {column} from outbox.relay_state where queue_id = outbox.queue_id('{queue}')")
    };
    let sealed = world.db.rows(&state("sealed_before", "quiet")).await;

    world.wreck_stream("DELETE").await;
    let emptied = stream_at(&world.nats.url(), "emptied").await;
    emptied.jetstream.client.request("$JS.API.STREAM.PURGE.outbox_emptied", "".into()).await.unwrap();
    let durable = serde_json::json!({ "durable_name": "late", "ack_policy": "explicit" });
    let read = stream_at(&world.nats.url(), "read").await;
    let sealed_read = world.db.rows(&state("sealed_before", "read")).await;
    read.create_durable("late", durable).await.unwrap();
    let news = "
        -- With no wake-up.
        insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id, event_type,
            aggregate_type, aggregate_id)
        select nextval(outbox.positions(id)), now(), now(), id, 1, 'm2', 'Counted', 'Order', '1'
        from outbox.queue_id('unwoken') id;
        select outbox.enqueue('delayed', 'Counted', 'Order', '1', '2', deliver_at => now() + '1 s');
        update outbox.queue set paused = true where name = 'paused';
        insert into outbox.replay values (outbox.queue_id('replayed'), 1, 7);
        update outbox.log set recorded_at = now() - interval '4 days' where queue_id = outbox.queue_id('expired')";
    world.db.run(news).await;
    world.db.run("select outbox.hold_relay(outbox.queue_id('held'))").await;

    world.wait_for("published 10").await;
    world.db.wait_for(&state("last_error like '%paused%'", "paused"), "t").await;
    world.db.wait_for(&state("anchor_sequence", "replayed"), "2").await;
    world.db.wait_for(&state("pruned_through is not null", "expired"), "t").await;
    world.db.wait_for(&state("anchor_sequence", "emptied"), "2").await;
    world.db.wait_for(&state(&format!("sealed_before > '{sealed_read}'"), "read"), "t").await;
    world.wait_for_stored(1).await;
    assert_eq!(world.db.rows(&state("sealed_before", "quiet")).await, sealed);
}

#[tokio::test]
async fn an_idle_queue_reports_a_broker_that_is_gone_and_repairs_what_it_has_lost() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 5).await;
    world.db.wait_for(IDLE, "1").await;
    world.nats.kill();
    world.db.wait_for("select last_error is not null from outbox.relay_state", "t").await;
    world.nats.replace_store(None);
    world.nats.restart().await;
    world.wait_for_stored(5).await;
}
