//! An old transaction keeps deleted rows and old versions in the indexes. No frequent step may have to go through them.

use jetbox_consumer::{Failure, Message, Transaction};
use jetbox_testkit::Database;
use sqlx::{Executor, PgConnection};

use crate::world::{Counted, World, points, record};

async fn old_transaction(database: &Database) -> PgConnection {
    let mut connection = database.pool().acquire().await.unwrap().detach();
    connection.execute("begin isolation level repeatable read; select from pg_class").await.unwrap();
    connection
}

/// How many buffers a statement reads, once the plans of its functions are settled.
async fn buffers(database: &Database, sql: &str) -> i64 {
    let mut tx = database.pool().begin().await.unwrap();
    let (explain, mut plan) = (format!("explain (analyze, buffers, format json) {sql}"), serde_json::Value::Null);
    for _ in 0..8 {
        tx.execute("set local enable_seqscan = off; savepoint before").await.unwrap();
        plan = sqlx::query_scalar(sqlx::AssertSqlSafe(explain.as_str())).fetch_one(&mut *tx).await.unwrap();
        tx.execute("rollback to before").await.unwrap();
    }
    ["Shared Hit Blocks", "Shared Read Blocks"].iter().map(|name| plan[0]["Plan"][name].as_i64().unwrap()).sum()
}

const HOLDER: &str = "select * from inbox.first_holder(1, 'Order', '7')";

async fn assert_holder_is_found_from_a_mark(database: &Database) {
    // The same walk through the index. A bitmap scan would count each page once, however the rows' versions are spread.
    let unmarked =
        "select from inbox.parked where (aggregate_id, aggregate_type, consumer_id) = ('7', 'Order', 1) and holds
                    order by rank, arrival limit 1";
    let (from_the_start, from_the_mark) = (buffers(database, unmarked).await, buffers(database, HOLDER).await);
    assert!(from_the_mark * 3 < from_the_start, "{from_the_mark} and {from_the_start}");
}

/// Message 1 is a dead letter at its first attempt.
async fn rejecting(mut tx: Transaction, message: Message<Counted>) -> Result<(), Failure> {
    if message.event.0 == 1 && message.attempt == 1 {
        Err(Failure::reject("no"))
    } else {
        record(&mut tx, &message).await
    }
}

#[tokio::test]
#[ignore = "takes up to a minute; scripts/test --all runs it"]
async fn a_long_line_that_has_been_worked_off_is_not_stepped_over_and_an_earlier_message_can_still_hold() {
    let world = World::start().await;
    let consumer = world.run(points().group_commit(32).on(rejecting));
    world.enqueue(1..=4000, "7").await;
    world.wait_for("dead 1, held 3999").await;
    let _old = old_transaction(&world.db).await;
    world.inbox().retry("points", "orders", "m1", "sam", "mended").await.unwrap();
    world.wait_for("processed 4000").await;
    world.assert_once_each_in_order(4000).await;
    consumer.stop().await;

    assert_holder_is_found_from_a_mark(&world.db).await;

    let rerun = "select inbox.rerun('points', 'orders', 'sam', 'again', '{m5}', array['{}'::bytea], '{null}', '{0}')";
    assert_eq!(world.db.number(&format!("select ({rerun})::bigint")).await, 1);
    assert_eq!(world.db.rows(&format!("select rank from ({HOLDER}) h")).await, "0");
}

#[tokio::test]
#[ignore = "takes a quarter of a minute; scripts/test --all runs it"]
async fn many_short_lines_that_have_been_worked_off_are_not_stepped_over() {
    const LINE: i32 = 20;
    async fn flaky(mut tx: Transaction, message: Message<Counted>) -> Result<(), Failure> {
        if message.event.0 % LINE == 1 && message.attempt == 1 {
            Err(Failure::retry("not yet"))
        } else {
            record(&mut tx, &message).await
        }
    }
    let world = World::start().await;
    let consumer = world.run(points().on(flaky));
    let _old = old_transaction(&world.db).await;
    for last in (1..=30).map(|line| line * LINE) {
        world.enqueue(last - LINE + 1..=last, "7").await;
        world.wait_for(&format!("processed {last}")).await;
    }
    world.assert_once_each_in_order((30 * LINE).into()).await;
    consumer.stop().await;

    assert_holder_is_found_from_a_mark(&world.db).await;
}

#[tokio::test]
async fn the_latest_lease_checkpoint_and_relay_state_are_found_without_their_older_versions() {
    let mut world = World::start().await;
    let consumer = world.run(points().on(rejecting));
    world.wait_until_caught_up().await;
    consumer.stop().await;
    world.relay.take().unwrap().stop().await;
    let _old = [old_transaction(&world.shop).await, old_transaction(&world.db).await];
    let instance =
        "set jetbox.schema_version = 5; insert into inbox.instance (id, consumer_id, name, expires_at, contract)
                    values ('00000000-0000-0000-0000-000000000001', 1, 'other', now(), '{}')";
    world.db.run(instance).await;
    let often = |update: &str| format!("do $$ begin for n in 1..5000 loop {update}; end loop; end $$");
    world
        .shop
        .run(&often("update outbox.relay_state set holes = n where queue_id = 1 and revision >= outbox.revision(1)"))
        .await;
    let updates = "set local jetbox.schema_version = 5; update inbox.instance set beat = n;
                   update inbox.checkpoint set writes = writes + 1, revision = (writes + 1) / 8 where partition = 3";
    world.db.run(&often(updates)).await;
    // The planner then expects one row, and sees little harm in sorting all of them.
    tokio::join!(world.shop.run("analyze"), world.db.run("analyze"));

    for (database, every_version, latest) in [
        (
            &world.shop,
            "select holes from outbox.relay_state where queue_id = 1",
            "select holes from outbox.state_of(1)",
        ),
        (
            &world.db,
            "select number from inbox.checkpoint where (consumer_id, partition) = (1, 3)",
            "select number from inbox.place where (consumer_id, partition) = (1, 3)",
        ),
        (
            &world.db,
            "select name from inbox.instance where id = '00000000-0000-0000-0000-000000000001'",
            "select name from inbox.instance where id = '00000000-0000-0000-0000-000000000001' and beat >= 5000",
        ),
    ] {
        let (few, many) = (buffers(database, latest).await, buffers(database, every_version).await);
        assert!(few * 5 < many, "{latest}: {few} and {many}");
    }
}

#[tokio::test]
async fn a_backlog_is_measured_without_the_deleted_rows_of_the_log() {
    let mut world = World::start().await;
    world.relay.take().unwrap().stop().await;
    let rows = "insert into outbox.log (queue_id, number, total, recorded_at, numbers, positions, hashes)
                select 1, n, n, now() - (5000 - n) * interval '1s', array[n], array[n], '{0}' from generate_series(1, 5000) n";
    world.shop.run(rows).await;
    let _old = old_transaction(&world.shop).await;
    world.shop.run("delete from outbox.log where number < 5000").await;
    world.shop.run("vacuum analyze outbox.log").await;

    let waiting = |before: &str| format!("select messages from outbox.backlog(1, '{{4999}}', {before})");
    let long_ago = "now() - interval '10min'";

    let many = buffers(&world.shop, &format!("select outbox.number_before(1, {long_ago})")).await;
    for (before, messages) in [(long_ago, 0), ("now()", 1)] {
        let few = buffers(&world.shop, &waiting(before)).await;
        assert!(few * 5 < many, "{before}: {few} and {many}");
        assert_eq!(world.shop.number(&waiting(before)).await, messages);
    }
}

#[tokio::test]
async fn a_retry_whose_transaction_commits_late_is_still_found() {
    let world = World::start().await;
    let _consumer = world.run(points().on(rejecting));
    world.enqueue(1..=2, "7").await;
    world.wait_for("dead 1, held 1").await;
    world.db.run("select inbox.retry('points', 'orders', 'm1', 'sam', 'slowly'); select pg_sleep(4)").await;
    world.wait_for("processed 2").await;
}
