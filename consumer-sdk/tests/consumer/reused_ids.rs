//! An id that is used again after the outbox has pruned it, while the inbox still knows it.

use jetbox_consumer::{Failure, Handler, Message, Transaction};

use crate::world::{Counted, Switch, World, apply, points, record};

/// Once the outbox has forgotten all ids, enqueues these, each with its payload, in one transaction.
async fn reuse(world: &World, messages: &[(&str, &str)]) {
    world.wait_until_published().await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '8 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    let enqueue = |(id, payload): &(&str, &str)| {
        format!("select outbox.enqueue('orders', 'Counted', 'Order', 'ord-1', '{payload}', 1, '{id}');")
    };
    world.shop.run(&messages.iter().map(enqueue).collect::<String>()).await;
    world.wait_until_caught_up().await;
}

async fn wait_for_effects(world: &World, effects: &str) {
    world.db.wait_for("select string_agg(number::text, ' ' order by id) from effect", effects).await;
}

#[tokio::test]
async fn once_another_event_with_a_known_id_runs_in_its_turn_and_copies_of_each_are_absorbed() {
    for is_batched in [false, true] {
        let world = World::start().await;
        let all = async |mut tx: Transaction, messages: Vec<Message<Counted>>| {
            for message in &messages {
                record(&mut tx, message).await?;
            }
            Ok(())
        };
        let _consumer = world.run(if is_batched {
            points().handler(Handler::batch_ack_after_commit(10, all))
        } else {
            points().on(apply)
        });
        reuse(&world, &[("paid", "10")]).await;
        reuse(&world, &[("paid", " 1e1 ")]).await;
        reuse(&world, &[("before", "1"), ("paid", "20"), ("after", "2")]).await;
        wait_for_effects(&world, "10 1 20 2").await;
        reuse(&world, &[("paid", "30")]).await;
        wait_for_effects(&world, "10 1 20 2 30").await;

        for sequence in 1..=6 {
            world.publish_copy(sequence).await;
        }
        reuse(&world, &[("last", "3")]).await;
        wait_for_effects(&world, "10 1 20 2 30 3").await;
        assert_eq!(
            world.db.rows("select status from inbox.message_status where message_id = 'paid'").await,
            "processed"
        );
    }
}

#[tokio::test]
async fn another_event_with_the_id_of_a_dead_letter_waits_behind_it_and_both_run() {
    let (world, mended) = (World::start().await, Switch::off());
    let switch = mended.clone();
    let picky = move |tx: Transaction, message: Message<Counted>| {
        let is_bad = message.event.0 == 10 && !switch.is_on();
        async move { if is_bad { Err(Failure::reject("no")) } else { apply(tx, message).await } }
    };
    let _consumer = world.run(points().on(picky));
    reuse(&world, &[("paid", "10")]).await;
    reuse(&world, &[("paid", "20")]).await;
    world.publish_copy(1).await;
    world.publish_copy(2).await;
    world.wait_until_caught_up().await;
    world.wait_for("dead 1, held 1").await;
    mended.turn_on();
    assert!(world.inbox().retry("points", "orders", "paid", "sam", "mended").await.unwrap());
    world.wait_for("processed 2").await;
    world.publish_copy(1).await;
    world.publish_copy(2).await;
    reuse(&world, &[("last", "3")]).await;
    wait_for_effects(&world, "10 20 3").await;
}

#[tokio::test]
async fn once_an_ids_outcome_is_not_pruned_while_another_event_with_that_id_has_an_outcome_or_is_parked() {
    let world = World::start().await;
    let _consumer = world.run(points().on(apply));
    reuse(&world, &[("twice", "1"), ("once", "2"), ("dead", r#""bad""#)]).await;
    reuse(&world, &[("dead", r#""worse""#)]).await;
    world.wait_for("dead 1, held 1, processed 2").await;
    assert!(world.inbox().discard("points", "orders", "dead", "sam", "bad").await.unwrap());
    world.wait_for("dead 1, discarded 1, processed 2").await;
    let other_order = "select outbox.enqueue('orders', 'Counted', 'Order', 'ord-2', '3', 1, 'twice')";
    world.shop.run(other_order).await;
    wait_for_effects(&world, "1 2 3").await;

    let prune = "select inbox.prune(1, '1 day', 1000)";
    let kept = "select string_agg(message_id, ' ' order by message_id) from inbox.outcome where message_id !~ '#'";
    world.age_outcomes("message_id in ('twice', 'once', 'dead')", "2 days").await;
    world.enqueue(4..=4, "2").await;
    wait_for_effects(&world, "1 2 3 4").await;
    world.db.wait_for(prune, "1").await;
    assert_eq!(world.db.rows(kept).await, "dead m4 twice");

    world.age_outcomes("message_id like 'twice #%'", "2 days").await;
    assert_eq!([world.db.number(prune).await, world.db.number(prune).await], [1, 1]);
    assert_eq!(world.db.rows(kept).await, "dead m4");
}

#[tokio::test]
async fn an_outcome_of_the_first_release_absorbs_any_copy() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    consumer.stop().await;
    let as_then =
        "select inbox.claim(1, 'processed', 1, 'paid', 'Counted', 'Order', 'ord-1', null, now(), now(), 1, 1, null)";
    assert_eq!(world.db.rows(as_then).await, "claimed");
    let _consumer = world.run(points().on(apply));
    reuse(&world, &[("paid", "10"), ("last", "3")]).await;
    wait_for_effects(&world, "3").await;
}
