use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use jetbox_consumer::{Message, Transaction};
use jetbox_runtime::trouble::Cause;
use jetbox_testkit::{Database, Nats, Postgres, Proxy, eventually};
use serde_json::json;

use crate::world::{Counted, Running, Switch, World, apply, points, quick};

const STARTED: &str = "select count(*) > 50 from effect";

#[tokio::test]
async fn outages_of_either_server_longer_than_the_whole_retry_schedule_make_no_dead_letters() {
    let mut world = World::start().await;
    world.enqueue(1..=3000, "n % 50").await;
    let consumer = points().retry(quick(1)).on(apply);
    let health = consumer.health();
    let _consumer = world.run(consumer);
    world.db.wait_for(STARTED, "t").await;
    // One attempt is the whole schedule, so a single charge would show.
    world.postgres.restart().await;
    world.enqueue(3001..=4000, "n % 50").await;
    world.db.wait_for("select count(*) > 1500 from effect", "t").await;
    world.nats.kill();
    world.db.wait_for("select bool_and(leaving) from inbox.instance", "t").await;
    assert_eq!(health.ready(), Ok(()));
    world.nats.restart().await;
    world.wait_for("processed 4000").await;
    world.assert_once_each_in_order(4000).await;
    assert_eq!(world.db.number("select max(attempt) from effect").await, 1);
}

#[tokio::test]
async fn a_server_that_vanishes_without_closing_the_socket_is_given_up_on() {
    let world = World::start().await;
    let (database, broker) = (Proxy::to(world.postgres.port()).await, Proxy::to(world.nats.port()).await);
    let through = jetbox_consumer::Broker::new(&broker.reroute(&world.nats.url())).unwrap();
    let _consumer = Running::consumer(points().on(apply), &Database::at(&database.reroute(world.db.url())), through);
    world.enqueue(1..=100, "n % 20").await;
    world.wait_for("processed 100").await;
    for (proxy, first) in [(&broker, 101), (&database, 201)] {
        proxy.black_hole();
        world.enqueue(first..=first + 99, "n % 20").await;
        eventually(true, async || proxy.silenced() > 0).await;
        proxy.heal();
        world.wait_for(&format!("processed {}", first + 99)).await;
    }
    world.assert_once_each_in_order(300).await;
}

#[tokio::test]
async fn an_error_in_a_background_task_does_not_end_it() {
    let world = World::start().await;
    let consumer = points().on(
        async |tx: Transaction, message: Message<Counted>| {
            if message.attempt == 1 { Err("once".into()) } else { apply(tx, message).await }
        },
    );
    let health = consumer.health();
    let consumer = world.run(consumer);
    world.wait_until_caught_up().await;
    // Breaks the search for due retries, and parking too.
    world.db.run("alter table inbox.parked rename column due_at to broken").await;
    world.enqueue(1..=1, "1").await;
    world.db.wait_for("select count(*) from inbox.place where sequence = 1", "15").await;
    world.db.run("alter table inbox.parked rename column broken to due_at").await;
    world.wait_for("processed 1").await;
    assert_eq!(health.live(), Ok(()));
    drop(consumer);
    eventually(true, async || health.live().is_err()).await;
}

#[tokio::test]
async fn a_deleted_durable_is_replaced() {
    let world = World::start().await;
    let _consumer = world.run(points().on(apply));
    world.enqueue(1..=50, "n % 20").await;
    world.wait_until_caught_up().await;
    let stream = world.stream().await;
    for name in stream.durable_names().await.unwrap() {
        stream.delete_durable(&name).await.unwrap();
    }
    world.enqueue(51..=100, "n % 20").await;
    world.wait_for("processed 100").await;
    world.assert_once_each_in_order(100).await;
}

#[tokio::test]
async fn a_new_durable_that_pulls_do_not_reach_yet_is_given_time_and_then_replaced() {
    let nats = Nats::start_with("mappings { '$JS.API.CONSUMER.MSG.NEXT.>': 'nowhere.>' }").await;
    let world = World::on(Postgres::start().await, nats, "'orders', partitions => 1").await;
    let _relay = Running::relay(&world.shop, world.broker());
    let (stream, mut made_at) = (world.stream().await, BTreeSet::new());
    let _consumer = world.run(points().on(apply));
    eventually(true, async || {
        made_at.extend(stream.durables().await.unwrap().iter().map(|durable| durable.created));
        made_at.len() > 1
    })
    .await;
    let lasted = made_at.pop_last().unwrap() - made_at.pop_last().unwrap();
    assert!(lasted.num_seconds() >= 2, "{lasted}");
}

#[tokio::test]
async fn messages_that_wait_or_run_past_the_ack_wait_take_effect_once_with_no_storm() {
    let world = World::with_queue("'orders', partitions => 1").await;
    let gate = Switch::off();
    let waiting = gate.clone();
    let _consumer = world.run(points().concurrency(1).timeout(Duration::from_secs(600)).on(
        move |tx, message: Message<Counted>| {
            let gate = waiting.clone();
            async move {
                gate.wait().await;
                apply(tx, message).await
            }
        },
    ));
    world.wait_until_caught_up().await;
    let stream = world.stream().await;
    eventually(1, async || stream.durable_names().await.unwrap().len()).await;
    let mut durable = stream.durables().await.unwrap().remove(0);
    assert_eq!(durable.config["ack_wait"], json!(48 * 3_600_000_000_000u64));
    // Nobody can wait two days, so the wait is shortened behind the consumer's back.
    durable.config["ack_wait"] = json!(200_000_000);
    stream.create_durable(&durable.name, durable.config).await.unwrap();

    world.enqueue(1..=20, "n").await;
    eventually(true, async || stream.durable_names().await.unwrap().iter().all(|name| *name != durable.name)).await;
    gate.turn_on();
    world.wait_until_caught_up().await;
    world.assert_once_each_in_order(20).await;
    assert_eq!(gate.visits(), 20);
    let request = format!("$JS.API.CONSUMER.INFO.outbox_orders.{}", stream.durable_names().await.unwrap()[0]);
    let info: serde_json::Value =
        serde_json::from_slice(&stream.jetstream.client.request(request, "".into()).await.unwrap().payload).unwrap();
    assert_eq!(info["delivered"]["consumer_seq"], 20, "the replacement delivers each message once");
}

#[tokio::test]
async fn a_locked_row_that_follows_a_broker_outage_is_not_charged_with_the_time_of_that_outage() {
    let mut world = World::with_queue("'orders', partitions => 1").await;
    let consumer = points().on(apply);
    let health = consumer.health();
    let _consumer = world.run(consumer);
    world.enqueue(1..=1, "1").await;
    world.wait_until_caught_up().await;
    let lasting = || {
        let all = health.troubles().list().into_iter();
        Vec::from_iter(
            all.filter(|trouble| trouble.task.ends_with("partition 0") && trouble.ended_seconds_ago.is_none()),
        )
    };
    world.nats.replace_store(None);
    eventually(true, async || lasting().iter().any(|trouble| trouble.seconds > 3.0)).await;

    // The new stream has another generation, which the reader must store in the locked row.
    let (mut lock, locked_at) = (world.db.pool().begin().await.unwrap(), Instant::now());
    sqlx::query("select from inbox.partition for no key update").execute(&mut *lock).await.unwrap();
    world.nats.restart().await;
    let causes = async || Vec::from_iter(lasting().iter().map(|trouble| trouble.cause));
    eventually(vec![Cause::DatabaseBlocked], causes).await;
    assert!(lasting()[0].seconds <= locked_at.elapsed().as_secs_f64(), "{:?}", lasting());
    lock.rollback().await.unwrap();
    eventually(Vec::<Cause>::new(), causes).await;
}
