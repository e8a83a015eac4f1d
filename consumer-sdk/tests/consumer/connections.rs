//! A consumer's database connections: too few of them, blocked ones, and ones with another role or a new password.

use std::time::Duration;

use jetbox_consumer::{Message, Transaction};
use jetbox_testkit::{Database, eventually};
use sqlx::Executor;

use crate::world::{Counted, Running, World, apply, logs, points};

/// Makes the login `service` with these options, and the role `app` that it may switch to. Both may consume.
async fn login(world: &World, options: &str) -> Database {
    let roles = format!(
        "create role app; create role service login password 'pw' {options} in role app;
         select inbox.grant_access('app', 'consumer'); grant all on effect, effect_id_seq to app"
    );
    world.db.run(&roles).await;
    Database::at(&format!("postgres://service:pw@127.0.0.1:{}/points", world.postgres.port()))
}

async fn flaky(tx: Transaction, message: Message<Counted>) -> Result<(), jetbox_consumer::Failure> {
    if message.event.0 % 20 == 0 && message.attempt == 1 { Err("once".into()) } else { apply(tx, message).await }
}

#[tokio::test]
async fn a_consumer_that_is_short_of_connections_is_slower_and_logs_the_servers_refusal() {
    let (world, logs) = (World::start().await, logs());
    let database = login(&world, "connection limit 9").await;
    // A handler that takes a while keeps every worker busy.
    let slow = async |tx: Transaction, message: Message<Counted>| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        flaky(tx, message).await
    };
    let _consumer = Running::consumer(points().concurrency(12).on(slow), &database, world.broker());
    world.enqueue(1..=500, "n % 100").await;
    world.wait_for("processed 500").await;
    world.assert_once_each_in_order(500).await;
    eventually(true, async || logs.all().iter().any(|line| line.contains("too many connections for role"))).await;
}

#[tokio::test]
async fn two_instances_with_two_connections_between_them_finish_the_work() {
    let world = World::start().await;
    let database = login(&world, "connection limit 2").await;
    let start = || Running::consumer(points().lease(Duration::from_secs(2)).on(flaky), &database, world.broker());
    let _instances = [start(), start()];
    world.enqueue(1..=500, "n % 100").await;
    world.wait_for("processed 500").await;
    world.assert_once_each_in_order(500).await;
}

#[tokio::test]
async fn statements_behind_a_table_lock_are_ended_by_the_server_and_no_sessions_pile_up() {
    let world = World::start().await;
    let database = login(&world, "").await;
    let _consumer = Running::consumer(points().on(apply), &database, world.broker());
    world.enqueue(1..=50, "n").await;
    world.wait_until_caught_up().await;
    let mut lock = world.db.pool().begin().await.unwrap();
    lock.execute("lock inbox.outcome").await.unwrap();
    let since = world.db.rows("select now()").await;
    world.enqueue(51..=300, "n").await;

    // Until a statement waits that began long after the first ones, which must have been ended by then.
    let mut most = 0;
    let waiting = format!(
        "select count(*), coalesce(max(query_start) filter (where wait_event_type = 'Lock'), '{since}')
             > timestamptz '{since}' + '14s'
         from pg_stat_activity where usename = 'service'"
    );
    eventually(true, async || {
        let answer = world.db.rows(&waiting).await;
        let (sessions, is_late) = answer.split_once('|').unwrap();
        most = sessions.parse::<i32>().unwrap().max(most);
        is_late == "t"
    })
    .await;
    assert!(most <= 12, "{most} sessions");
    let first_ones = format!(
        "select count(*) from pg_stat_activity
         where wait_event_type = 'Lock' and query_start < timestamptz '{since}' + '3s'"
    );
    assert_eq!(world.db.number(&first_ones).await, 0);
    lock.rollback().await.unwrap();
    world.wait_for("processed 300").await;
    assert_eq!(world.db.number("select max(attempt) from effect").await, 1);
}

#[tokio::test]
async fn an_abandoned_session_is_ended_when_the_login_switches_to_another_role() {
    let world = World::start().await;
    let database = login(&world, "").await;
    // The handler's own limit stands, so only ending its session can free the claim.
    world.db.run("alter role service set role app; alter role service set statement_timeout = '1h'").await;
    let consumer =
        points().timeout(Duration::from_secs(1)).on(async |mut tx: Transaction, message: Message<Counted>| {
            if message.attempt == 1 {
                tx.execute("select pg_sleep(3600)").await?;
            }
            tx.execute("insert into effect (key) values (current_user || ' ' || current_setting('statement_timeout'))")
                .await?;
            Ok(())
        });
    let _consumer = Running::consumer(consumer, &database, world.broker());
    world.enqueue(1..=1, "1").await;
    world.db.wait_for("select key from effect", "app 1h").await;
    assert_eq!(world.db.number("select count(*) from pg_stat_activity where wait_event = 'PgSleep'").await, 0);
}

#[tokio::test]
async fn new_connections_use_the_password_that_the_applications_pool_has_now() {
    let world = World::start().await;
    let database = login(&world, "").await;
    let _consumer = Running::consumer(points().on(apply), &database, world.broker());
    world.enqueue(1..=1, "1").await;
    world.wait_for("processed 1").await;
    let member = world.db.rows("select id from inbox.instance").await;

    // Open connections stay, the instance's own among them. Most workers have yet to make their first.
    world.db.run("alter role service password 'new'").await;
    database.pool().set_connect_options((*database.pool().connect_options()).clone().password("new"));
    let mut lock = world.db.pool().begin().await.unwrap();
    lock.execute("lock effect").await.unwrap();
    world.enqueue(2..=100, "n").await;
    world.db.wait_for("select count(*) from pg_stat_activity where wait_event_type = 'Lock'", "8").await;
    lock.rollback().await.unwrap();
    world.wait_for("processed 100").await;
    assert_eq!(world.db.rows("select id from inbox.instance").await, member);
}
