use serde_json::json;

use crate::world::World;

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn in_flight_and_parked_messages_are_not_lost() {
    let (world, relay, consumer) = World::with_every_state().await;
    consumer.stop().await;
    world
        .shop
        .run("select outbox.enqueue('orders', 'OrderPaid', 'Order', n::text, '{}') from generate_series(1, 6000) n")
        .await;
    world.wait_until_published().await;
    relay.stop().await;
    world.enqueue("pending", "{}").await;
    world
        .read("audit")
        .await
        .says(1, &["Nothing is lost, but 6007 of 6010 messages are stuck", "no relay leads", "no instance"]);
    let audit = &world.read("audit --json --since 1h").await.json()["queues"][0];
    assert_eq!(audit["outbox"], json!({"failed": 1, "held": 1, "pending": 1, "published": 6007}));
    let fates = json!({
        "processed": 1, "ignored": 1, "discarded": 1, "retrying": 1, "held": 1, "dead": 2,
        "notPublished": 3, "inFlight": 6000,
    });
    assert_eq!(audit["consumers"]["points"], fates);

    world
        .shop
        .run("update outbox.message set enqueued_at = enqueued_at - interval '1 day' where position <= 100")
        .await;
    world.read("audit --since 1h").await.says(1, &["5910 messages"]);
    world.read("audit --until 1h").await.says(1, &["100 messages"]);
    world.read("audit --since 1h --until 2h").await.says(2, &["the period is empty"]);
    world.without("NATS_URL", "audit").await.says(1, &["No loss was found, but", "not checked", "NATS_URL"]);
}

#[tokio::test]
async fn audit_takes_what_the_stream_has_lost_for_in_flight_and_catches_what_a_consumer_has_passed_which_replay_repairs()
 {
    let world = World::start().await;
    let (relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.points.wait_for("select count(*) from effect", "1").await;
    consumer.stop().await;
    for id in ["a.2", "a.3", "a.4", "b.1", "b.2", "b.3"] {
        world.enqueue(id, "{}").await;
        world.wait_until_published().await;
    }
    relay.stop().await;
    let client = world.stream().await.jetstream.client;
    for (api, body) in [("PURGE", r#"{"seq": 5}"#), ("MSG.DELETE", r#"{"seq": 6}"#)] {
        client.request(format!("$JS.API.STREAM.{api}.outbox_orders"), body.into()).await.unwrap();
    }
    world
        .read("audit")
        .await
        .says(1, &["Nothing is lost, but 6 of 7", "5 no longer there", "1 processed, 6 in flight"]);
    let _running = (world.relay(), world.consumer());
    let effects = "select string_agg(message_id, ' ') filter (where message_id like 'a%'), count(*) from effect";
    world.points.wait_for(effects, "a.1 a.2 a.3 a.4|7").await;
    world
        .shop
        .wait_for("select repairs > 0, (select count(*) from outbox.replay) from outbox.relay_state", "t|0")
        .await;
    let last = world.shop.rows("select anchor_sequence from outbox.relay_state").await;
    world.points.wait_for("select min(sequence) from inbox.place", &last).await;
    world.wait_until_reported().await;

    // Somebody deletes rows by hand.
    world.points.run("delete from inbox.outcome where message_id in ('a.4', 'b.2'); delete from effect where message_id in ('a.4', 'b.2')").await;
    world.read("trace b.2").await.says(1, &["is lost to points", "Next: jetbox replay"]);
    let audit = world.read("audit").await;
    audit.says(1, &["Lost: 2 of 7 messages", "a.4", "b.2"]);
    world.jetbox(audit.next()).await.says(2, &["3 messages", "will absorb 1 and run 2", "add --yes"]);
    world.jetbox(&format!("{} --yes", audit.next())).await.says(0, &["Asked the relay to send 3 messages again"]);
    world.wait_for_effects(7).await;
    world.shop.wait_for("select count(*) from outbox.replay", "0").await;
    world.read("audit").await.says(0, &["Nothing is lost"]);
    assert_eq!(world.shop.rows("select action, actor, reason from outbox.action").await, "replay|sam|lost");
}

#[tokio::test]
async fn replay_selects_by_id_or_aggregate_rewinds_a_consumer_and_refuses_what_could_run_twice() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    for id in ["a.1", "a.2", "b.1", "ignored"] {
        world.enqueue(id, "{}").await;
    }
    world.points.wait_for("select count(*) from inbox.outcome", "4").await;
    world.shop.wait_for("select count(*), (select count(*) from outbox.receipt) from outbox.consumer", "1|4").await;
    world.read("replay ord-a --dry-run").await.says(0, &["2 messages", "will absorb 2 and run 0", "Dry run"]);
    world
        .without("JETBOX_INBOX_URL", "replay b.1 --reason x")
        .await
        .says(2, &["not checked", "nothing was changed", "--unchecked"]);
    world.jetbox("replay nothing --reason x").await.says(2, &["no published message"]);
    world.jetbox("replay b.1 --reason 'a look'").await.says(0, &["send 1 message again"]);
    world.points.wait_for("select min(sequence), (select count(*) from effect) from inbox.place", "5|3").await;

    consumer.stop().await;
    let consumer = world.consumer_with(|consumer| consumer);
    world
        .jetbox("replay --rewind points --rerun-ignored --yes --reason 'new handler'")
        .await
        .says(0, &["will absorb 3 and run 1", "Rewound"]);
    world.points.wait_for("select status from inbox.message_status where message_id = 'ignored'", "retrying").await;

    consumer.stop().await;
    world
        .points
        .run("delete from inbox.outcome where message_id = 'a.1'; update inbox.consumer set pruned_before = now()")
        .await;
    for selection in ["a.1", "--since 1h", "--rewind points --since 1h"] {
        world
            .jetbox(&format!("replay {selection} --yes --reason x"))
            .await
            .says(2, &["could apply older messages twice"]);
    }
    assert_eq!(world.shop.number("select count(*) from outbox.action").await, 1);
}
