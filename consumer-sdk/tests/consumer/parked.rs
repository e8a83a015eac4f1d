//! Parked messages run as fresh ones do, and cost nothing while they wait.

use std::time::Duration;

use jetbox_consumer::{Failure, Handler, Message, Order, Transaction};
use sqlx::Executor;

use crate::world::{Counted, Switch, World, apply, points, record};

const TRANSACTIONS: &str = "select count(distinct xmin::text) from effect";

/// Batches of 100. Message 1 is rejected until `mended`.
fn batches(mended: &Switch) -> Handler {
    let mended = mended.clone();
    Handler::batch_ack_after_commit(100, move |mut tx: Transaction, batch: Vec<Message<Counted>>| {
        let is_broken = batch.iter().any(|message| message.event.0 == 1) && !mended.is_on();
        async move {
            if is_broken {
                return Err(Failure::reject("broken"));
            }
            for message in &batch {
                record(&mut tx, message).await?;
            }
            Ok(())
        }
    })
}

#[tokio::test]
#[ignore = "takes up to a minute; scripts/test --all runs it"]
async fn what_a_dead_letter_held_runs_in_batches_and_catches_up_with_a_busy_aggregate() {
    let world = World::start().await;
    let mended = Switch::off();
    let _consumer = world.run(points().handler(batches(&mended)));
    world.enqueue(1..=3000, "1").await;
    world.wait_for("dead 1, held 2999").await;
    mended.turn_on();
    world.inbox().retry("points", "orders", "m1", "sam", "mended").await.unwrap();
    world.enqueue(3001..=5000, "1").await;
    world.wait_for("processed 5000").await;
    world.assert_once_each_in_order(5000).await;
    // The later ones run as they come, once it has caught up.
    let transactions = world.db.number(&format!("{TRANSACTIONS} where number <= 3000")).await;
    assert!(transactions < 150, "{transactions} transactions");
}

#[tokio::test]
async fn retries_of_many_aggregates_run_in_batches_too() {
    let world = World::start().await;
    let handler = Handler::batch_ack_after_commit(100, async |mut tx: Transaction, batch: Vec<Message<Counted>>| {
        for message in &batch {
            if message.attempt == 1 {
                return Err(Failure::reject("not yet"));
            }
            record(&mut tx, message).await?;
        }
        Ok(())
    });
    let _consumer = world.run(points().handler(handler));
    world.enqueue(1..=500, "n").await;
    world.wait_for("dead 500").await;
    world.db.run("select inbox.retry('points', 'orders', message_id, 'sam', 'mended') from inbox.parked").await;
    world.wait_for("processed 500").await;
    assert!(world.db.number(TRANSACTIONS).await < 50);
    assert_eq!(world.db.number("select count(*) from inbox.attempt where error is null").await, 500);
}

#[tokio::test]
async fn rows_left_over_from_a_slow_batch_go_together_with_what_follows_them() {
    let world = World::with_queue("'orders', partitions => 1").await;
    world.enqueue(1..=1000, "1").await;
    world.wait_until_published().await;
    let gate = Switch::off();
    let waiting = gate.clone();
    let handler = Handler::batch_ack_after_commit(100, move |mut tx: Transaction, batch: Vec<Message<Counted>>| {
        let gate = waiting.clone();
        async move {
            // The first few may come before the window has filled.
            if batch.len() > 20 {
                gate.wait().await;
            }
            for message in &batch {
                record(&mut tx, message).await?;
            }
            Ok(())
        }
    });
    let _consumer = world.run(points().prefetch(200, 1 << 20).timeout(Duration::from_secs(600)).handler(handler));
    // The running batch is parked together with the messages that wait behind it.
    world.db.wait_for("select count(*) > 800 from inbox.parked", "t").await;
    world
        .db
        .run(
            "create table removal (xid xid8 default pg_current_xact_id());
             create function note() returns trigger language plpgsql
             as $$ begin insert into public.removal default values; return null; end $$;
             create trigger note after delete on inbox.parked for each row execute function note()",
        )
        .await;
    gate.turn_on();
    world.wait_for("processed 1000").await;
    world.assert_once_each_in_order(1000).await;
    let removals = world.db.number("select count(distinct xid) from removal").await;
    assert!(removals < 40, "{removals} transactions removed the rows");
}

#[tokio::test]
async fn order_holds_when_an_operator_changes_messages_that_are_loaded_already() {
    let world = World::start().await;
    let (mended, gate) = (Switch::off(), Switch::off());
    let switches = (mended.clone(), gate.clone());
    let consumer = points().order(Order::PastDeadLetters).retry(crate::world::quick(u32::MAX));
    let _consumer = world.run(consumer.on(move |tx: Transaction, message: Message<Counted>| {
        let (mended, gate) = switches.clone();
        async move {
            match message.event.0 {
                1 if !mended.is_on() => return Err("not yet".into()),
                2 => gate.wait().await,
                _ => {}
            }
            apply(tx, message).await
        }
    }));
    world.enqueue(1..=6, "1").await;
    world.wait_for("held 5, retrying 1").await;
    mended.turn_on();
    gate.wait_for_visits(1).await;
    assert!(world.inbox().discard("points", "orders", "m4", "sam", "junk").await.unwrap());
    assert!(world.inbox().retry("points", "orders", "m6", "sam", "hurry").await.unwrap());
    gate.turn_on();
    world.wait_for("discarded 1, processed 5").await;
    assert_eq!(world.effects().await, "1 2 3 5 6");
}

#[tokio::test]
async fn a_discard_at_repeatable_read_lets_a_message_run_that_its_snapshot_has_missed() {
    let world = World::start().await;
    let _consumer = world.run(points().handler(batches(&Switch::off())));
    world.enqueue(1..=1, "1").await;
    world.wait_for("dead 1").await;
    let mut operator = world.db.pool().begin_with("begin isolation level repeatable read").await.unwrap();
    operator.execute("select from inbox.parked").await.unwrap();
    world.enqueue(2..=2, "1").await;
    world.wait_for("dead 1, held 1").await;
    let discard = "select inbox.discard('points', 'orders', 'm1', 'sam', 'junk')";
    operator.execute(discard).await.unwrap();
    operator.commit().await.unwrap();
    world.wait_for_each("m1 discarded, m2 processed").await;
}

#[tokio::test]
async fn jetboxs_own_work_runs_at_read_committed_whatever_the_default() {
    let world = World::start().await;
    world
        .db
        .run(
            "create table seen (level text, limited boolean);
             create function note() returns trigger language plpgsql as $$ begin
                 insert into public.seen
                 values (current_setting('transaction_isolation'), current_setting('statement_timeout') <> '0');
                 return null;
             end $$;
             do $$ declare name text; begin
                 foreach name in array '{consumer, instance, partition, outcome, parked, action}'::text[] loop
                     execute format('create trigger note after insert or update or delete on inbox.%s
                                     execute function note()', name);
                 end loop;
             end $$;
             alter database points set default_transaction_isolation = 'repeatable read'",
        )
        .await;
    let database = jetbox_testkit::Database::at(world.db.url());
    let _consumer =
        crate::world::Running::consumer(points().handler(batches(&Switch::off())), &database, world.broker());
    world.enqueue(1..=2, "1").await;
    world.wait_for("dead 1, held 1").await;
    let inbox = jetbox_consumer::Inbox::new(database.pool().clone());
    assert!(inbox.discard("points", "orders", "m1", "sam", "junk").await.unwrap());
    world.wait_for_each("m1 discarded, m2 processed").await;
    assert_eq!(world.db.rows("select distinct level, limited from seen").await, "read committed|t");
}

#[tokio::test]
async fn an_idle_consumer_reads_no_more_for_30_000_held_messages_with_statistics_from_the_empty_table() {
    let world = World::start().await;
    world.db.run("alter table inbox.parked set (autovacuum_enabled = off); analyze inbox.parked").await;
    let run = || world.run(points().handler(batches(&Switch::off())));
    let consumer = run();
    world.enqueue(1..=1, "1").await;
    world.wait_for("dead 1").await;
    consumer.stop().await;
    world
        .db
        .run(
            "insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id,
                 rank, stream_sequence, enqueued_at, delivered_at, body, holds)
             select consumer_id, 'held' || n, partition, event_type, aggregate_type, aggregate_id, rank + n, 1, now(),
                 now(), body, true
             from inbox.parked, generate_series(1, 30000) n",
        )
        .await;

    // A session reports what it has read when it ends, at the latest.
    let observer = jetbox_testkit::Database::at(&format!("{}?application_name=observer", world.db.url()));
    let rows_read = async || {
        let others = "select count(*) from pg_stat_activity
                      where datname = 'points' and backend_type = 'client backend' and application_name <> 'observer'";
        observer.run(&others.replace("count(*)", "pg_terminate_backend(pid)")).await;
        observer.wait_for(others, "0").await;
        let read =
            "select seq_tup_read + (select sum(idx_tup_read) from pg_stat_user_indexes i where i.relid = t.relid)
                    from pg_stat_user_tables t where relname = 'parked'";
        observer.number(read).await
    };
    let before = rows_read().await;
    let consumer = run();
    observer.wait_for("select beat >= 8 from inbox.instance", "t").await;
    consumer.stop().await;
    let read = rows_read().await - before;
    assert!((1..1000).contains(&read), "{read} rows were read");
}
