//! Bad, slow or throttled messages hold back only their own aggregates, however many they are.

use std::time::Duration;

use jetbox_consumer::{Event, Failure, Handler, Message, Retry, Transaction};

use crate::world::{Counted, Switch, World, apply, points};

const HOUR: Duration = Duration::from_secs(3600);
const EFFECTS: &str = "select count(*) from effect";

#[derive(serde::Deserialize)]
struct Refunded(serde::de::IgnoredAny);

impl Event for Refunded {
    const TYPE: &str = "Refunded";
    const AGGREGATE: &str = "Order";
}

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn isolation_good_messages_are_found_before_and_among_thousands_of_bad_ones_of_their_own_type() {
    let world = World::start().await;
    fn is_good(number: i32) -> bool {
        (21..=40).contains(&number) || number == 1500
    }
    let _consumer =
        world.run(points().retry(Retry::default()).on(async |tx: Transaction, message: Message<Counted>| {
            if is_good(message.event.0) { apply(tx, message).await } else { Err("no grant".into()) }
        }));
    world.enqueue(1..=20, "n").await;
    world.wait_for("retrying 20").await;
    world.enqueue(21..=3000, "n").await;
    world.db.wait_for(EFFECTS, "21").await;
    world.wait_for("processed 21, retrying 2979").await;
}

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn isolation_healthy_payments_flow_behind_25_000_failing_refunds() {
    let world = World::start().await;
    let refund = async |_: Transaction, _: Message<Refunded>| Err(Failure::retry("no grant"));
    world.enqueue_as("'Refunded'", 1, 1..=25_000, "n").await;
    world.enqueue(25_001..=25_200, "n").await;
    let _consumer = world.run(points().retry(Retry::default()).on(apply).on(refund));
    // In steps, for a debug build on a busy machine takes longer than one wait lasts.
    for parked in (2500..25_000).step_by(2500) {
        world.db.wait_for(&format!("select count(*) >= {parked} from inbox.parked"), "t").await;
    }
    world.db.wait_for(EFFECTS, "200").await;
    assert_eq!(world.db.number("select count(*) from inbox.parked where dead").await, 0);
}

#[tokio::test]
async fn isolation_retries_that_hang_leave_workers_for_other_messages() {
    let world = World::start().await;
    let hanging = Switch::off();
    let gate = hanging.clone();
    let refund = move |_: Transaction, message: Message<Refunded>| {
        let gate = gate.clone();
        async move {
            if message.attempt > 2 {
                gate.wait().await;
            }
            Err(Failure::retry("no grant"))
        }
    };
    let _consumer = world.run(points().retry(crate::world::quick(100)).timeout(HOUR).on(apply).on(refund));
    // Too few to open the breaker, and enough for every worker.
    world.enqueue_as("'Refunded'", 1, 1..=9, "n").await;
    hanging.wait_for_visits(4).await;
    world.db.wait_for("select count(*) from inbox.parked where due_at < now() - interval '1s'", "9").await;
    world.enqueue(10..=100, "n").await;
    world.db.wait_for(EFFECTS, "91").await;
    assert_eq!(hanging.visits(), 4);
}

#[tokio::test]
async fn isolation_calls_that_wait_for_the_rate_limit_take_up_neither_the_workers_nor_the_prefetch() {
    let world = World::with_queue("'orders', partitions => 1").await;
    let call = Handler::ack_after_call(async |_: Message<Refunded>| Ok(()));
    world.enqueue_as("'Refunded'", 1, 1..=500, "n").await;
    world.enqueue(501..=600, "n").await;
    let _consumer = world.run(points().prefetch(100, 1 << 20).handler(call).rate_limit_per_instance(1, HOUR).on(apply));
    world.wait_for("processed 101, retrying 499").await;
    assert_eq!(world.db.number(EFFECTS).await, 100);
}

#[tokio::test]
async fn isolation_messages_that_the_database_refuses_to_park_leave_workers_for_others() {
    let world = World::start().await;
    world.db.run("alter table inbox.parked add constraint refused check (event_type <> 'Refunded')").await;
    let refund = async |_: Transaction, _: Message<Refunded>| Err(Failure::reject("no grant"));
    let _consumer = world.run(points().on(apply).on(refund));
    world.enqueue_as("'Refunded'", 1, 1..=30, "n").await;
    world.enqueue(31..=130, "n").await;
    world.wait_for("processed 100").await;
    world.db.run("alter table inbox.parked drop constraint refused").await;
    world.wait_for("dead 30, processed 100").await;
}
