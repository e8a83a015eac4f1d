use jetbox_consumer::{Consumer, Failure, Message, Outgoing, Start, Transaction};
use jetbox_testkit::{Proxy, eventually};
use sqlx::{Connection, Executor};

use crate::world::{Counted, Running, Switch, World, apply, points, record};

#[tokio::test]
async fn once_a_duplicate_that_reaches_the_consumer_gives_one_effect() {
    let world = World::start().await;
    let gate = Switch::off();
    let held = gate.clone();
    let _consumer = world.run(points().on(move |tx, message| {
        let gate = held.clone();
        async move {
            gate.wait().await;
            apply(tx, message).await
        }
    }));
    world.enqueue(1..=1, "1").await;
    gate.wait_for_visits(1).await;
    // One copy while the first is running, and one after it has committed.
    world.publish_copy(1).await;
    eventually(2, async || world.unacked().await).await;
    gate.turn_on();
    world.wait_for("processed 1").await;
    world.publish_copy(1).await;
    world.wait_until_caught_up().await;
    assert_eq!((world.effects().await.as_str(), gate.visits()), ("1", 1));
    assert_eq!(
        world.db.rows("select consumer, queue, message_id from inbox.processed_message").await,
        "points|orders|m1"
    );
}

#[tokio::test]
async fn ack_after_commit_the_broker_gets_no_ack_while_the_commit_is_under_way() {
    let world = World::start().await;
    world
        .db
        .run(
            "create function stall() returns trigger language plpgsql
             as $$ begin perform pg_advisory_xact_lock(7); return null; end $$;
             create constraint trigger stall after insert on effect initially deferred
             for each row execute function stall()",
        )
        .await;
    let mut gate = world.db.pool().begin().await.unwrap();
    gate.execute("select pg_advisory_xact_lock(7)").await.unwrap();
    let _consumer = world.run(points().on(apply));
    world.enqueue(1..=1, "1").await;
    world
        .db
        .wait_for("select count(*) from pg_locks where locktype = 'advisory' and objid = 7 and not granted", "1")
        .await;
    // By the time that the other partitions have moved on, an early ack would long have arrived.
    world.db.wait_for("select count(*) from inbox.place where sequence = 1", "15").await;
    assert_eq!(world.unacked().await, 1);
    gate.rollback().await.unwrap();
    eventually(0, async || world.unacked().await).await;
    assert_eq!(world.effects().await, "1");
}

#[tokio::test]
async fn once_a_crash_between_commit_and_ack_gives_one_effect() {
    let world = World::start().await;
    let proxy = Proxy::to(world.nats.port()).await;
    proxy.black_hole_on("PUB $JS.ACK.");
    let broker = jetbox_consumer::Broker::new(&proxy.reroute(&world.nats.url())).unwrap();
    let crashed = Running::consumer(points().lease(std::time::Duration::from_secs(1)).on(apply), &world.db, broker);
    world.enqueue(1..=1, "1").await;
    eventually(1, async || proxy.silenced()).await;
    drop(crashed);
    assert_eq!((world.effects().await.as_str(), world.unacked().await), ("1", 1));
    assert_eq!(world.db.number("select min(sequence) from inbox.place").await, 0);

    let _successor = world.run(points().on(apply));
    world.wait_until_caught_up().await;
    assert_eq!(world.effects().await, "1");
}

#[tokio::test]
async fn ack_after_commit_a_swallowed_sql_error_is_not_acked_as_processed() {
    let world = World::start().await;
    let _consumer = world.run(points().on(async |mut tx: Transaction, message: Message<Counted>| {
        record(&mut tx, &message).await?;
        match message.event.0 {
            1 => drop(tx.execute("select 1 / 0").await),
            2 => tx.execute("rollback").await.map(drop)?,
            _ => {
                // Inside a savepoint, an error is the handler's own business.
                let mut savepoint = tx.begin().await?;
                savepoint.execute("select 1 / 0").await.unwrap_err();
            }
        }
        Ok(())
    }));
    world.enqueue(1..=3, "n").await;
    world.wait_for_each("m1 dead, m2 dead, m3 processed").await;
    assert_eq!(world.effects().await, "3");
    let errors =
        world.db.rows("select last_error from inbox.message_status where status = 'dead' order by message_id").await;
    assert_eq!(
        errors,
        "the handler returned Ok after an SQL error had aborted its transaction\n\
         the handler ended its transaction itself"
    );
}

#[tokio::test]
async fn isolation_two_consumers_of_a_queue_and_one_name_on_two_queues_each_get_every_effect() {
    let world = World::start().await;
    world.enqueue(1..=200, "n % 10").await;
    world
        .shop
        .run(
            "select outbox.create_queue('returns', 4);
             select outbox.enqueue('returns', 'Counted', 'Order', (n % 10)::text, n::text, message_id => 'm' || n)
             from generate_series(1, 200) n",
        )
        .await;
    let failing = async |_: Transaction, _: Message<Counted>| Err(Failure::reject("no"));
    let _consumers = [
        world.run(points().on(apply)),
        world.run(Consumer::new("audit", "orders", Start::Beginning).on(apply)),
        world.run(Consumer::new("points", "returns", Start::Beginning).on(apply)),
        world.run(Consumer::new("broken", "orders", Start::Beginning).on(failing)),
    ];
    world.wait_for("dead 10, held 190, processed 600").await;
    world.assert_once_each_in_order(600).await;
    let seen = "select string_agg(c.name, ' ' order by c.name), sum(backlog) from outbox.consumer c where queue_id = 1";
    world.shop.wait_for(seen, "audit broken points|0").await;
}

#[tokio::test]
async fn a_handler_enqueues_in_its_transaction_with_correlation_and_causation_carried_on() {
    let world = World::start().await;
    jetbox_core::OUTBOX.migrate(world.db.pool()).await.unwrap();
    world.db.run("select outbox.create_queue('points')").await;
    let _consumer = world.run(points().on(async |mut tx: Transaction, message: Message<Counted>| {
        tx.enqueue(Outgoing::new("points", "cus-42", &Counted(message.attempt.cast_signed()))).await?;
        if message.attempt == 1 { Err("not yet".into()) } else { Ok(()) }
    }));
    world.shop.run("select outbox.enqueue('orders', 'Counted', 'Order', '1', '1', 1, 'm1', null, 'req-7788')").await;
    world.wait_for("processed 1").await;
    assert_eq!(
        world.db.rows("select payload, correlation_id, causation_id from outbox.message").await,
        "2|req-7788|m1"
    );
}

#[tokio::test]
async fn an_asynchronous_database_still_commits_outcomes_durably() {
    let world = World::start().await;
    world.db.run("alter database points set synchronous_commit = off").await;
    let _consumer = world.run(points().on(async |mut tx: Transaction, _: Message<Counted>| {
        tx.execute("insert into effect (key) values (current_setting('synchronous_commit'))").await?;
        Ok(())
    }));
    world.enqueue(1..=1, "1").await;
    world.db.wait_for("select key from effect", "on").await;
}
