use std::time::Duration;

use jetbox_consumer::{Consumer, Message, Transaction};
use jetbox_testkit::{Database, Proxy, eventually};

use crate::world::{Counted, Running, Switch, World, apply, points};

const SHARES: &str = "select string_agg(n::text, ' ' order by n)
                      from (select count(*) n from inbox.partition where owner is not null group by owner) s";
const HOUR: Duration = Duration::from_secs(3600);

/// Message 1 waits at the gate.
fn gated(consumer: Consumer, gate: &Switch) -> Consumer {
    let gate = gate.clone();
    consumer.timeout(HOUR).on(move |tx: Transaction, message: Message<Counted>| {
        let gate = gate.clone();
        async move {
            if message.event.0 == 1 {
                gate.wait().await;
            }
            apply(tx, message).await
        }
    })
}

#[tokio::test]
async fn instances_share_partitions_evenly_as_they_come_and_go_under_load() {
    let world = World::start().await;
    // No lease lapses in this test, so each move is a handover.
    let start = || world.run(points().lease(HOUR).on(apply));
    let mut instances = Vec::new();
    for (round, shares) in (0..).zip(["16", "8 8", "5 5 6", "8 8", "16"]) {
        world.enqueue(round * 600 + 1..=round * 600 + 600, "n % 50").await;
        if round < 3 {
            instances.push(start());
        } else {
            instances.remove(0).stop().await;
        }
        world.db.wait_for(SHARES, shares).await;
    }
    world.wait_for("processed 3000").await;
    world.assert_once_each_in_order(3000).await;
    eventually(16, async || world.stream().await.durable_names().await.unwrap().len()).await;
}

#[tokio::test]
async fn shutdown_hands_idle_partitions_over_at_once_and_a_busy_one_when_its_handler_ends() {
    let world = World::start().await;
    let gate = Switch::off();
    let leaving = world.run(gated(points().lease(HOUR).shutdown_timeout(HOUR), &gate));
    world.enqueue(1..=3, "1").await;
    gate.wait_for_visits(1).await;
    leaving.signal();
    let _staying = world.run(points().on(apply));
    world.db.wait_for(SHARES, "1 15").await;
    gate.turn_on();
    leaving.stop().await;
    world.db.wait_for(SHARES, "16").await;
    world.wait_for("processed 3").await;
    assert_eq!((world.effects().await.as_str(), gate.visits()), ("1 2 3", 1));
}

#[tokio::test]
async fn shutdown_cancels_a_handler_that_outlasts_its_deadline_at_no_cost_in_attempts() {
    let world = World::start().await;
    let gate = Switch::off();
    let leaving = world.run(gated(points().lease(HOUR).shutdown_timeout(Duration::from_millis(100)), &gate));
    world.enqueue(1..=2, "1").await;
    gate.wait_for_visits(1).await;
    leaving.stop().await;
    let _successor = world.run(points().on(apply));
    world.db.wait_for("select number, attempt from effect order by id", "1|1\n2|1").await;
}

#[tokio::test]
async fn a_cut_off_instances_open_transaction_does_not_block_its_successor() {
    let world = World::start().await;
    let (proxy, gate) = (Proxy::to(world.postgres.port()).await, Switch::off());
    let database = Database::at(&proxy.reroute(world.db.url()));
    let _cut_off = Running::consumer(gated(points().lease(Duration::from_secs(1)), &gate), &database, world.broker());
    world.enqueue(1..=3, "1").await;
    gate.wait_for_visits(1).await;
    proxy.black_hole();
    let _successor = world.run(points().on(apply));
    world.wait_for("processed 3").await;
    gate.turn_on();
    proxy.heal();
    world.db.wait_for(SHARES, "8 8").await;
    assert_eq!(world.effects().await, "1 2 3");
}

#[tokio::test]
async fn a_stale_lease_can_neither_park_nor_checkpoint() {
    let world = World::start().await;
    let consumer = world.run(points().on(apply));
    world.db.wait_for(SHARES, "16").await;
    let lease = world.db.rows("select lease from inbox.partition where partition = 0").await;
    world.db.run(&format!("select inbox.fence('{lease}')")).await;
    consumer.stop().await;
    let _successor = world.run(points().on(apply));
    world.db.wait_for(SHARES, "16").await;
    let park = format!(
        "select inbox.park('{lease}', 1, true, true, 'm', 'T', 'A', '1', null, now(), now(), 1, 1, null, '', 7)"
    );
    for write in [format!("select inbox.fence('{lease}')"), park] {
        assert_eq!(world.db.refusal(&write).await, "the partition has another owner");
    }
}

#[tokio::test]
async fn an_instance_cut_off_from_the_broker_leaves_its_partitions_to_one_that_is_not() {
    let world = World::start().await;
    let proxy = Proxy::to(world.nats.port()).await;
    let broker = jetbox_consumer::Broker::new(&proxy.reroute(&world.nats.url())).unwrap();
    let _cut_off = Running::consumer(points().lease(Duration::from_secs(2)).on(apply), &world.db, broker);
    let _other = world.run(points().on(apply));
    world.db.wait_for(SHARES, "8 8").await;
    proxy.refuse();
    world.enqueue(1..=100, "n").await;
    world.wait_for("processed 100").await;
    proxy.heal();
    world.db.wait_for(SHARES, "8 8").await;
}

#[tokio::test]
async fn a_consumer_records_its_owner_and_objectives() {
    let world = World::start().await;
    let consumer = points().owner("team-loyalty").latency_objective(Duration::from_secs(5)).dead_letter_objective(HOUR);
    let _consumer = world.run(consumer.on(apply));
    let recorded = "select owner, latency_objective, dead_letter_objective from inbox.consumer";
    world.db.wait_for(recorded, "team-loyalty|00:00:05|01:00:00").await;
}

#[tokio::test]
async fn a_lock_left_on_one_partitions_row_holds_up_only_its_checkpoint() {
    let world = World::start().await;
    let _consumer = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    let term = world.db.rows("select id from inbox.instance").await;
    let mut operator = world.db.pool().begin().await.unwrap();
    sqlx::query("select from inbox.partition where partition = 0 for update").execute(&mut *operator).await.unwrap();
    world.enqueue(1..=100, "n").await;
    world.db.wait_for("select count(*) from inbox.place where sequence = 100", "15").await;
    operator.rollback().await.unwrap();
    world.wait_until_caught_up().await;
    assert_eq!(world.db.rows("select id from inbox.instance").await, term);
}
