//! Whatever the stream loses or drops, a consumer gets every message, in order, from the outbox.

use jetbox_consumer::{Consumer, Handler, Message, Start};
use jetbox_testkit::{Nats, Postgres, eventually};

use crate::world::{OrderPaid, World};

/// With room for large messages, and with effects that are numbered as they come.
async fn start() -> World {
    let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start());
    let world = World::on(postgres, nats).await;
    world.points.run("alter table effect add column id serial").await;
    world
}

/// Steps `<order>.<step>` of orders 1 to `orders`, step by step, with this many bytes of padding.
async fn enqueue_steps(world: &World, orders: u32, steps: u32, bytes: u32) {
    let enqueue = format!(
        "select count(outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-' || o, json_build_object('pad', repeat('x', {bytes}))::text,
             1, o || '.' || s))
         from (select * from generate_series(1, {steps}) s, generate_series(1, {orders}) o order by s, o) all_steps"
    );
    world.shop.run(&enqueue).await;
    world.wait_until_published().await;
}

async fn assert_all_in_order(world: &World, count: u32) {
    world.wait_for_effects(count).await;
    let early = "select count(*) from (select split_part(message_id, '.', 2)::integer as step,
                     row_number() over (partition by split_part(message_id, '.', 1) order by id) as place from effect) e
                 where step <> place";
    assert_eq!(world.points.number(early).await, 0, "steps out of their place");
}

#[tokio::test(flavor = "multi_thread")]
async fn order_a_consumer_that_is_stopped_or_paused_past_both_retentions_misses_nothing() {
    let world = start().await;
    world.shop.run("select outbox.create_queue('orders', outbox_retention => '1s', stream_retention => '3s')").await;
    let (_relay, mut consumer) = (world.relay(), Some(world.consumer()));
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let stream = world.stream().await;
    for (is_paused, missed, next, all) in
        [(false, "a.2", "a.3", "a.1 a.2 a.3"), (true, "a.4", "a.5", "a.1 a.2 a.3 a.4 a.5")]
    {
        match is_paused {
            true => drop(world.jetbox("consumer pause points --reason x").await.says(0, &[])),
            false => consumer.take().unwrap().stop().await,
        }
        world.enqueue(missed, "{}").await;
        world.wait_until_published().await;
        eventually(0, async || stream.info().await.unwrap().unwrap().state.messages).await;
        world.shop.wait_for("select kept from outbox.consumer", "1").await;
        eventually(1, async || world.jetbox("status --json").await.json()["queues"][0]["consumers"][0]["lag"].clone())
            .await;
        world.jetbox("status").await.says(1, &["the outbox keeps 1 message past its retention, for consumer points"]);
        world.jetbox(&format!("trace {missed}")).await.says(1, &["will come from the outbox"]);

        world.enqueue(next, "{}").await;
        match is_paused {
            true => drop(world.jetbox("consumer resume points --reason x").await.says(0, &[])),
            false => consumer = Some(world.consumer()),
        }
        world.wait_for_order(all).await;
        world.shop.wait_for("select count(*) from outbox.message", "0").await;
        world.wait_for_causes("").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn order_a_consumer_that_is_down_past_the_outboxs_retention_while_the_broker_loses_its_disk_misses_nothing() {
    let mut world = start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.wait_until_reported().await;
    consumer.stop().await;
    enqueue_steps(&world, 20, 10, 0).await;
    let old = "recorded_at = now() - interval '4 days'";
    world.shop.run(&format!("update outbox.packed_receipt set {old}; update outbox.log set {old}")).await;
    world.nats.replace_store(None);
    world.nats.restart().await;
    world.shop.wait_for("select repairs, lost from outbox.relay_state", "1|200").await;
    world.enqueue("1.11", "{}").await;
    let _consumer = world.consumer();
    assert_all_in_order(&world, 201).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_a_message_that_is_deleted_from_the_stream_still_runs_first_also_in_a_rebuild_and_waits_for_a_relay() {
    let world = start().await;
    let relay = world.relay();
    world.enqueue("other", "{}").await;
    enqueue_steps(&world, 1, 3, 0).await;
    relay.stop().await;
    let first = world.shop.number("select stream_sequence from outbox.receipt where position = 2").await;
    world.stream().await.delete_message(first.unsigned_abs(), true).await.unwrap();

    let _consumer = world.consumer();
    world.wait_for_order("other").await;
    let says_so =
        async || world.jetbox("status").await.text.contains("lacks a message, and waits to get it from the outbox");
    eventually(true, says_so).await;
    let _relay = world.relay();
    world.wait_for_order("other 1.1 1.2 1.3").await;
    world.wait_for_causes("").await;

    world.jetbox("consumer pause points --reason rebuild").await.says(0, &[]);
    world.points.run("truncate effect").await;
    world.jetbox("consumer reset points --reason rebuild --yes").await.says(0, &[]);
    world.jetbox("consumer resume points --reason rebuild").await.says(0, &[]);
    world.wait_for_effects(4).await;
    world.points.run("delete from effect where message_id = 'other'").await;
    assert_all_in_order(&world, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_a_last_message_that_is_gone_is_noticed_though_no_later_one_comes_and_the_queue_is_paused() {
    let world = start().await;
    let _relay = world.relay();
    enqueue_steps(&world, 1, 2, 0).await;
    world.jetbox("queue pause orders").await.says(0, &[]);
    world.shop.wait_for("select last_error like '%paused%' from outbox.relay_state", "t").await;
    world.stream().await.delete_message(2, true).await.unwrap();
    let _consumer = world.consumer();
    world.wait_for_order("1.1 1.2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_after_an_inner_file_of_the_stream_is_cut_in_half_every_step_runs_in_its_place() {
    let mut world = start().await;
    let _relay = world.relay();
    enqueue_steps(&world, 100, 30, 10_000).await;
    assert!(world.nats.spoil_file(1, |bytes| bytes.truncate(bytes.len() / 2)).await);
    world.nats.restart().await;
    let _consumer = world.consumer();
    assert_all_in_order(&world, 3000).await;
    world.wait_for_causes("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn order_after_every_file_of_the_stream_is_cut_short_every_step_runs_in_its_place() {
    let mut world = start().await;
    let _relay = world.relay();
    // Enough for three of the broker's files.
    enqueue_steps(&world, 5, 10, 400_000).await;
    world.nats.truncate_files(0.9, false).await;
    world.nats.restart().await;
    let _consumer = world.consumer();
    assert_all_in_order(&world, 50).await;
}

/// NATS 2.9 gives the deleted message's sequence to another one, and goes on taking that for deleted.
#[tokio::test(flavor = "multi_thread")]
async fn order_a_file_that_is_cut_short_of_a_deleted_or_erased_message_hides_no_later_one() {
    for (share, is_erased) in [(0.0, false), (0.5, false), (0.99, true)] {
        let mut world = start().await;
        let relay = world.relay();
        enqueue_steps(&world, 3, 3, 0).await;
        world.enqueue("last.1", "{}").await;
        world.wait_until_published().await;
        if is_erased {
            world.jetbox("erase --aggregate Order:ord-last --reason asked --yes").await.says(0, &[]);
        } else {
            world.stream().await.delete_message(8, true).await.unwrap();
            world
                .shop
                .wait_for("select repairs, (select count(*) from outbox.replay) from outbox.relay_state", "1|0")
                .await;
        }
        relay.stop().await;
        world.nats.truncate_files(share, false).await;
        world.nats.restart().await;
        for id in ["1.4", "2.4", "3.4", "1.5", "2.5"] {
            world.enqueue(id, "{}").await;
        }
        let _running = (world.relay(), world.consumer());
        assert_all_in_order(&world, 15 - u32::from(is_erased)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn order_what_the_broker_cannot_read_from_a_corrupt_file_comes_from_the_outbox() {
    let mut world = start().await;
    let _relay = world.relay();
    world.compress_stream().await;
    enqueue_steps(&world, 20, 10, 60_000).await;
    assert!(world.nats.spoil_file(0, |bytes| bytes[1000..3000].fill(0xAA)).await);
    world.nats.restart().await;
    let _consumer = world.consumer();
    assert_all_in_order(&world, 200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn erased_a_message_of_a_compressed_stream_takes_no_other_with_it() {
    let world = start().await;
    let _relay = world.relay();
    let is_compressed = world.compress_stream().await;
    world.enqueue("gone", "{}").await;
    enqueue_steps(&world, 20, 10, 60_000).await;
    let stream = world.stream().await;
    let ran = world.jetbox("erase --aggregate Order:ord-gone --reason asked --yes").await;
    if is_compressed && !stream.jetstream.client.is_server_compatible(2, 11, 7) {
        ran.says(2, &["deleted but not overwritten"]);
        world.jetbox("erase --aggregate Order:ord-gone --reason asked --yes").await.says(2, &["not overwritten"]);
    } else {
        ran.says(0, &["Erased 1 aggregate"]);
    }
    let _consumer = world.consumer();
    assert_all_in_order(&world, 200).await;
    // The outbox could have served them too, so the stream is asked by itself.
    for sequence in [2, 100, 201] {
        assert!(stream.message(sequence).await.unwrap().is_some(), "sequence {sequence}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_consumer_gets_all_that_the_outbox_keeps_in_pages_over_the_brokers_limit_and_one_from_now_gets_none() {
    let mut world = start().await;
    world
        .shop
        .run("select outbox.create_queue('orders', outbox_retention => '10 years', stream_retention => '1s')")
        .await;
    let _relay = world.relay();
    enqueue_steps(&world, 3, 2, 100_000).await;
    let stream = world.stream().await;
    eventually(0, async || stream.info().await.unwrap().unwrap().state.messages).await;
    world.nats.configure("max_payload: 8192");
    world.nats.restart().await;
    world.enqueue_many("many", 1200, "n % 7").await;
    world.wait_until_published().await;

    let late = world.run(
        Consumer::new("late", "orders", Start::Now)
            .handler(Handler::ack_after_call(async |_: Message<OrderPaid>| Ok(()))),
    );
    world.wait_until_reported().await;
    late.stop().await;
    assert_eq!(world.points.number("select count(*) from inbox.outcome").await, 0);
    let _consumer = world.consumer();
    world.wait_for_effects(1206).await;
    world.points.run("delete from effect where message_id like 'many%'").await;
    assert_all_in_order(&world, 6).await;
    assert_eq!(world.points.number("select count(history_from) from inbox.consumer").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn erased_a_message_that_has_no_copy_on_the_stream_is_still_absorbed_and_leaves_its_id_free() {
    let world = start().await;
    let (relay, consumer) = (world.relay(), world.consumer());
    world.wait_until_reported().await;
    consumer.stop().await;
    world.enqueue("secret", r#"{"card": 4111.0}"#).await;
    world.wait_until_published().await;
    relay.stop().await;
    let stream = world.stream().await;
    let copy = stream.message(1).await.unwrap().unwrap();
    world.purge_stream("").await;
    world.jetbox("erase --aggregate Order:ord-secret --reason asked --yes").await.says(0, &[]);

    // As if an instance had fetched it from the relay just before.
    stream.jetstream.client.request(copy.subject, copy.payload).await.unwrap();
    let _running = (world.relay(), world.consumer());
    world.enqueue("secret.next", "{}").await;
    world.wait_for_order("secret.next").await;
    world.wait_until_reported().await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.enqueue("secret", "{}").await;
    world.wait_for_order("secret.next secret").await;
}
