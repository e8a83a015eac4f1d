//! Group commit.

use std::time::Duration;

use jetbox_consumer::{Consumer, Failure, Handler, Message, Transaction};
use sqlx::Executor;

use crate::world::{Counted, Log, Switch, World, apply, points, record};

const LARGEST_TRANSACTION: &str = "select max(n) from (select count(*) n from effect group by xmin::text) t";
const CHARGED: &str = "select message_id, attempts, last_error from inbox.message_status
                       where attempts > 1 or last_error is not null";

async fn with_backlog(messages: i32) -> World {
    let world = World::start().await;
    world.enqueue(1..=messages, "n % 100").await;
    world.wait_until_published().await;
    world
}

fn grouped() -> Consumer {
    points().group_commit(8).concurrency(2)
}

/// Whether other messages have taken effect in this transaction.
async fn has_company(tx: &mut Transaction) -> Result<bool, Failure> {
    let sql = "select exists (select from effect where xmin = pg_current_xact_id()::xid)";
    Ok(sqlx::query_scalar(sql).fetch_one(&mut **tx).await?)
}

#[tokio::test]
async fn messages_share_a_commit_and_a_failure_is_charged_only_to_its_own() {
    let (world, mended) = (with_backlog(2000).await, Switch::off());
    let state = mended.clone();
    let _consumer = world.run(grouped().on(move |mut tx: Transaction, message: Message<Counted>| {
        let is_bad = message.event.0 == 1007 && !state.is_on();
        async move {
            record(&mut tx, &message).await?;
            if is_bad { Err(Failure::retry("bad")) } else { Ok(()) }
        }
    }));
    world.wait_for("dead 1, held 9, processed 1990").await;
    assert_eq!(world.db.rows(CHARGED).await, "m1007|3|bad");
    assert_eq!(world.db.number(LARGEST_TRANSACTION).await, 8);

    world.enqueue(2001..=2500, "n % 100").await;
    world.publish_copy(1).await;
    world.wait_for("dead 1, held 14, processed 2485").await;
    mended.turn_on();
    world.inbox().retry("points", "orders", "m1007", "sam", "mended").await.unwrap();
    world.wait_for("processed 2500").await;
    world.assert_once_each_in_order(2500).await;
}

#[tokio::test]
async fn whatever_a_handler_does_to_its_group_each_message_takes_effect_once_and_none_is_charged() {
    const MISDEEDS: [&str; 12] = [
        "rollback",
        "commit",
        "rollback; begin",
        "commit; begin",
        "commit and chain",
        "rollback and chain",
        "set constraints all immediate; commit",
        "select 1 / 0",
        "select pg_terminate_backend(pg_backend_pid())",
        "select pg_sleep(3600)",
        "panic",
        "reject",
    ];
    let (world, done) = (with_backlog(3000).await, Log::new());
    let log = done.clone();
    let handler = move |mut tx: Transaction, message: Message<Counted>| {
        let log = log.clone();
        async move {
            let is_in_group = message.event.0 % 20 == 0 && has_company(&mut tx).await?;
            record(&mut tx, &message).await?;
            let Some(&misdeed) = MISDEEDS.get(log.all().len()).filter(|_| is_in_group) else { return Ok(()) };
            log.push(misdeed);
            match misdeed {
                "panic" => panic!("as asked"),
                "reject" => return Err(Failure::reject("as asked")),
                sql => drop(tx.execute(sql).await),
            }
            Ok(())
        }
    };
    let _consumer = world.run(grouped().concurrency(1).timeout(Duration::from_secs(3600)).on(handler));
    world.wait_for("processed 3000").await;
    assert_eq!(done.all(), MISDEEDS);
    world.assert_once_each_in_order(3000).await;
    assert_eq!(world.db.rows(CHARGED).await, "");
}

#[tokio::test]
async fn the_first_handler_ever_to_end_its_groups_transaction_does_no_harm_though_the_next_one_runs() {
    let world = with_backlog(1).await;
    for (round, misdeed) in (0..).zip(["rollback", "commit", "rollback; begin", "rollback and chain", "select 1 / 0"]) {
        world.enqueue(round * 300 + 2..=round * 300 + 301, "n % 100").await;
        world.wait_until_published().await;
        let (done, in_group) = (Switch::off(), "select count(*) from effect where xmin = pg_current_xact_id()::xid");
        let state = done.clone();
        let consumer = world.run(grouped().concurrency(1).on(move |mut tx: Transaction, message: Message<Counted>| {
            let state = state.clone();
            async move {
                record(&mut tx, &message).await?;
                if sqlx::query_scalar::<_, i64>(in_group).fetch_one(&mut *tx).await? == 3 && !state.is_on() {
                    state.turn_on();
                    drop(tx.execute(misdeed).await);
                    drop(record(&mut tx, &message).await);
                }
                Ok(())
            }
        }));
        world.wait_for(&format!("processed {}", round * 300 + 301)).await;
        assert!(done.is_on(), "{misdeed}");
        world.assert_once_each_in_order((round * 300 + 301).into()).await;
        consumer.stop().await;
    }
    assert_eq!(world.db.rows(CHARGED).await, "");
}

#[tokio::test]
async fn groups_that_update_shared_rows_give_way_to_each_other_and_spend_no_attempt() {
    let world = with_backlog(1500).await;
    world.db.run("create table account as select generate_series(0, 4) as id, 0 as points").await;
    // Only the groups' own limit can end a deadlock.
    world.db.run("alter database points set deadlock_timeout = '1h'").await;
    let timed_out = Switch::off();
    let state = timed_out.clone();
    let _consumer = world.run(grouped().concurrency(4).on(move |mut tx: Transaction, message: Message<Counted>| {
        let state = state.clone();
        async move {
            let update = sqlx::query("update account set points = points + 1 where id = $1");
            let updated = update.bind(fastrand::i32(0..5)).execute(&mut *tx).await;
            updated.inspect_err(|error| _ = error.to_string().contains("lock timeout") && state.is_on())?;
            record(&mut tx, &message).await
        }
    }));
    world.wait_for("processed 1500").await;
    assert!(timed_out.visits() > 0, "no groups collided");
    assert_eq!(world.db.number("select sum(points) from account").await, 1500);
    assert_eq!(world.db.rows(CHARGED).await, "");
    world.assert_once_each_in_order(1500).await;
}

#[tokio::test]
async fn a_commit_that_fails_is_charged_to_the_message_that_fails_it_alone() {
    let world = with_backlog(1000).await;
    let clash = "insert into effect (number) values (700); alter table effect add unique (number) initially deferred";
    world.db.run(clash).await;
    let _consumer = world.run(grouped().on(apply));
    world.wait_for("dead 1, held 3, processed 996").await;
    assert!(world.db.rows(CHARGED).await.starts_with("m700|3|the commit failed"));
    assert_eq!(world.db.number(&format!("select count(*) from ({CHARGED}) c")).await, 1);
}

#[tokio::test]
async fn a_handler_can_stay_out_of_groups_and_only_one_for_single_messages_can_join() {
    let world = with_backlog(300).await;
    let _consumer = world.run(grouped().handler(Handler::ack_after_commit(apply).group_commit(1)));
    world.wait_for("processed 300").await;
    assert_eq!(world.db.number(LARGEST_TRANSACTION).await, 1);

    let call = Handler::ack_after_call(async |_: Message<Counted>| Ok(())).group_commit(8);
    assert!(world.run(points().handler(call)).error().await.contains("group commit is for handlers that take one"));
    assert!(world.run(points().group_commit(0).on(apply)).error().await.contains("a group must be 1 to 1000"));
}
