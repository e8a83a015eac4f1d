use jetbox_consumer::{Event, Failure, Message, Rewind, Transaction};

use crate::world::{World, apply, points, record};

#[derive(serde::Deserialize)]
struct Added(serde::de::IgnoredAny);

impl Event for Added {
    const TYPE: &str = "Added";
    const AGGREGATE: &str = "Order";
}

async fn apply_added(mut tx: Transaction, message: Message<Added>) -> Result<(), Failure> {
    record(&mut tx, &message).await
}

#[tokio::test]
async fn a_rolling_deploy_processes_a_type_that_only_new_instances_know() {
    let world = World::start().await;
    let mixed = "case when n % 7 = 0 then 'Added' else 'Counted' end";
    let old = [world.run(points().on(apply)), world.run(points().on(apply))];
    world.enqueue_as(mixed, 1, 1..=300, "n % 40").await;
    world
        .db
        .wait_for(
            "select count(*), sum(attempts) filter (where status <> 'processed') from inbox.message_status",
            "300|0",
        )
        .await;
    let waiting = "select distinct last_error from inbox.message_status where status = 'retrying'";
    world.db.wait_for(waiting, "no handler for Added v1; it waits for an instance that handles or ignores it").await;

    let mut new = Vec::new();
    for (round, instance) in (1..).zip(old) {
        new.push(world.run(points().on(apply).on(apply_added)));
        world.enqueue_as(mixed, 1, round * 300 + 1..=round * 300 + 300, "n % 40").await;
        world.db.wait_for("select count(distinct owner) from inbox.partition", "3").await;
        instance.stop().await;
    }
    world.wait_for("processed 900").await;
    world.assert_once_each_in_order(900).await;
    assert_eq!(world.db.number("select max(attempt) from effect").await, 1);
}

#[tokio::test]
async fn other_types_can_be_ignored_but_a_new_version_of_a_handled_type_waits() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply).ignore_other_types());
    world.enqueue_as("'Added'", 1, 1..=1, "1").await;
    world.enqueue_as("'Counted'", 2, 2..=2, "1").await;
    world.enqueue(3..=3, "1").await;
    world.wait_for_each("m1 ignored, m2 retrying, m3 held").await;
    world.db.wait_for("select due_at from inbox.parked where message_id = 'm2'", "infinity").await;
    consumer.stop().await;

    let _consumer = world.run(points().on(apply).ignore("Counted"));
    world.wait_for_each("m1 ignored, m2 ignored, m3 processed").await;
}

#[tokio::test]
async fn a_rewind_can_run_ignored_messages_again_and_nothing_else() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply).ignore("Added"));
    world.enqueue_as("case when n <= 3 then 'Added' else 'Counted' end", 1, 1..=10, "1").await;
    world.wait_for("ignored 3, processed 7").await;
    consumer.stop().await;

    let _consumer = world.run(points().on(apply).on(apply_added));
    world.wait_until_caught_up().await;
    assert_eq!(world.inbox().rewind("points", "orders", Rewind::to_start(), "sam", "a look").await.unwrap(), 0);
    world.wait_until_caught_up().await;
    world.wait_for("ignored 3, processed 7").await;
    let an_hour_ago = chrono::Utc::now() - chrono::TimeDelta::hours(1);
    let rerun = Rewind::to(an_hour_ago).rerun_ignored();
    assert_eq!(world.inbox().rewind("points", "orders", rerun, "sam", "new handler").await.unwrap(), 3);
    world.wait_for("processed 10").await;
    assert_eq!(world.effects().await, "4 5 6 7 8 9 10 1 2 3");
}

#[tokio::test]
async fn bytes_that_are_no_envelope_and_payloads_that_do_not_fit_are_dead_at_once() {
    let world = World::start().await;
    let _consumer = world.run(points().on(apply));
    let junk = b"\xff\x00 not json";
    for body in [&junk[..], junk, b"", br#"{"messageId": "a\u0000b"}"#] {
        world.publish_raw(0, body).await;
    }
    world.shop.run(r#"select outbox.enqueue('orders', 'Counted', 'Order', '1', '"seven"', 1, 'wrong')"#).await;
    world.enqueue(1..=1, "2").await;
    world.wait_for("dead 4, processed 1").await;
    let wrong = world.db.rows("select attempts, last_error from inbox.message_status where message_id = 'wrong'").await;
    assert!(wrong.starts_with("1|the payload does not fit Counted v1: invalid type: string"), "{wrong}");

    let id = world.db.rows(r"select 'sha256:' || encode(sha256('\xff00'::bytea || ' not json'), 'hex')").await;
    assert_eq!(world.inbox().body("points", "orders", &id).await.unwrap().unwrap(), junk);
    assert!(world.inbox().retry("points", "orders", &id, "sam", "hope").await.unwrap());
    world.wait_for("dead 4, processed 1").await;
    assert!(world.inbox().discard("points", "orders", &id, "sam", "junk").await.unwrap());
    world.wait_for("dead 3, discarded 1, processed 1").await;
}

#[tokio::test]
async fn a_copy_of_a_dead_letter_whose_type_is_ignored_since_leaves_it_for_the_operator() {
    let world = World::start().await;
    let consumer =
        world.run(points().on(apply).on(async |_: Transaction, _: Message<Added>| Err(Failure::reject("no"))));
    world.enqueue_as("case when n = 1 then 'Added' else 'Counted' end", 1, 1..=2, "1").await;
    world.wait_for_each("m1 dead, m2 held").await;
    consumer.stop().await;
    let _consumer = world.run(points().on(apply).ignore("Added"));
    world.publish_copy(1).await;
    world.wait_until_caught_up().await;
    world.wait_for_each("m1 dead, m2 held").await;
    assert!(world.inbox().discard("points", "orders", "m1", "sam", "retired type").await.unwrap());
    world.wait_for_each("m1 discarded, m2 processed").await;
}
