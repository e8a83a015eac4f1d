//! A busy worker sends its next claim with its commit.

use jetbox_consumer::{Message, Transaction};
use jetbox_core::wire;
use jetbox_testkit::{Nats, Postgres, eventually};
use sqlx::Executor;

use crate::world::{Counted, Running, Switch, World, apply, points, record};

const CLAIMED_AHEAD: &str = "select count(*) from claimed_ahead";

/// `also` is PL/pgSQL, which runs in each claim that has come with a commit.
async fn watching_claims(queue: &str, also: &str) -> World {
    let postgres = Postgres::start_with(&["fsync=off", "shared_preload_libraries=pg_stat_statements"]).await;
    let mut world = World::on(postgres, Nats::start().await, queue).await;
    world.relay = Some(Running::relay(&world.shop, world.broker()));
    let watch = format!(
        "create table claimed_ahead (message_id text); create sequence tries;
         create function watch() returns trigger language plpgsql as $$
         begin
             if current_query() like '%claim_next%' then
                 perform nextval('public.tries');
                 insert into public.claimed_ahead values (new.message_id);
                 {also}
             end if;
             return new;
         end $$;
         create trigger watch before insert on inbox.packed_outcome for each row execute function watch()"
    );
    world.db.run(&watch).await;
    world
}

#[tokio::test]
async fn a_backlog_is_claimed_with_the_commits_and_every_name_stays_as_it_is() {
    let world = watching_claims("'orders'", "").await;
    world.db.run("alter database points set standard_conforming_strings = off").await;
    let names = r"(array['plain', 'it''s', 'back\slash\', '''); commit; --', 'größe', '$1 %s'])[n % 6 + 1] || n % 50";
    world.enqueue(1..=600, names).await;
    world.wait_until_published().await;
    let _consumer = world.run(points().concurrency(1).on(apply));
    world.wait_for("processed 600").await;
    world.assert_once_each_in_order(600).await;
    let changed = "select count(*) from effect e join inbox.outcome o on o.message_id = 'm' || e.number
                   where o.aggregate_id <> e.aggregate";
    assert_eq!(world.db.number(changed).await, 0);
    let facts = "select distinct event_type, aggregate_type, correlation_id, status, attempts, fingerprint is not null,
                     enqueued_at < delivered_at, stream_sequence between 1 and 600 from inbox.outcome";
    assert_eq!(world.db.rows(facts).await, "Counted|Order||processed|1|t|t|t");
    // A third of the names need no escaping.
    assert!((100..=200).contains(&world.db.number(CLAIMED_AHEAD).await));
    world.db.run("create extension pg_stat_statements").await;
    let entries = "select count(*) from pg_stat_statements where query like '%inbox.claim_next(%' and query !~ 'create|revoke|owner'";
    assert_eq!(world.db.number(entries).await, 1);
}

#[tokio::test]
async fn a_claim_that_fails_leaves_the_commit_before_it_standing_and_a_commit_that_fails_is_charged() {
    let world = watching_claims("'orders'", "raise 'no claim';").await;
    let clash = "insert into effect (number) values (100); alter table effect add unique (number) initially deferred";
    world.db.run(clash).await;
    world.enqueue(1..=200, "n").await;
    world.wait_until_published().await;
    let _consumer = world.run(points().concurrency(1).on(apply));
    world.wait_for("dead 1, processed 199").await;
    assert!(world.db.number("select last_value from tries").await > 100);
    assert_eq!(world.db.rows("select distinct message_id from inbox.attempt").await, "m100");
    assert_eq!(world.db.rows("select count(*), count(distinct number) from effect").await, "200|200");
}

#[tokio::test]
async fn a_claim_whose_partition_is_handed_over_does_not_commit_with_the_next_message() {
    let world = watching_claims("'orders', partitions => 2", "").await;
    let slow_commit = "create function wait() returns trigger language plpgsql as $$
                       begin perform pg_advisory_xact_lock_shared(1); return null; end $$;
                       create constraint trigger wait after insert on effect initially deferred
                       for each row execute function wait()";
    world.db.run(slow_commit).await;
    let mut lock = world.db.pool().acquire().await.unwrap();
    lock.execute("select pg_advisory_lock(1)").await.unwrap();
    let go_on = Switch::off();
    let state = go_on.clone();
    let _first = world.run(points().concurrency(1).on(move |mut tx: Transaction, message: Message<Counted>| {
        let state = state.clone();
        async move {
            state.wait().await;
            record(&mut tx, &message).await
        }
    }));
    // The second message is in the partition that goes to the next instance.
    let mut aggregates = (0..).map(|n: u32| n.to_string());
    for (number, partition) in [(1, 0), (2, 1), (3, 0)] {
        let aggregate = aggregates.find(|id| wire::partition("Order", id, 2) == partition).unwrap();
        world.enqueue(number..=number, &aggregate).await;
        eventually(number as u64, async || world.unacked().await).await;
    }
    go_on.turn_on();
    world.db.wait_for("select count(*) from pg_locks where locktype = 'advisory' and not granted", "1").await;

    let _second = world.run(points().on(apply));
    world.db.wait_for("select count(*), min(beat) >= 3 from inbox.instance", "2|t").await;
    lock.execute("select pg_advisory_unlock(1)").await.unwrap();
    world.wait_for("processed 3").await;
    assert_eq!(world.db.rows("select last_value > 0 and is_called from tries").await, "t");
    assert_eq!(world.db.rows("select count(*) from claimed_ahead where message_id = 'm2'").await, "0");
    world.assert_once_each_in_order(3).await;
}

#[tokio::test]
async fn a_message_behind_a_dead_one_is_held_and_each_transaction_has_the_same_settings() {
    let world = watching_claims("'orders'", "").await;
    let settings = "alter database points set synchronous_commit = off;
        alter database points set default_transaction_isolation = serializable;
        alter table effect add check (number <> 7), add settings text default concat_ws(' ',
            current_setting('application_name') like 'jetbox % %', current_setting('statement_timeout'),
            current_setting('idle_in_transaction_session_timeout'), current_setting('lock_timeout'),
            current_setting('synchronous_commit'), current_setting('transaction_isolation'))";
    world.db.run(settings).await;
    world.enqueue(1..=500, "n % 50").await;
    world.wait_until_published().await;
    let _consumer = world.run(points().concurrency(1).on(apply));
    world.wait_for("dead 1, held 9, processed 490").await;
    world.assert_once_each_in_order(490).await;
    assert!(world.db.number(CLAIMED_AHEAD).await > 100);
    assert_eq!(world.db.rows("select distinct settings from effect").await, "t 31s 35s 0 on read committed");
}
