use std::time::Duration;

use jetbox_testkit::{Proxy, eventually};
use sqlx::postgres::PgListener;
use sqlx::{AssertSqlSafe, Executor};

use crate::world::{WAKE_LOCKS, World, numbered, relay};

const LISTENER: &str = "select pid from pg_locks where locktype = 'advisory' and classid = x'4a425857'::integer
                        and mode = 'ExclusiveLock'";

#[tokio::test]
async fn with_the_safety_poll_off_no_wake_up_is_lost() {
    let world = World::start().await;
    let _relay = world.relay(&["--safety-poll", "0"]);
    let mut notifications = PgListener::connect(world.db.url()).await.unwrap();
    notifications.listen("outbox_wake").await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    // Each message is alone, so nothing later can make up for a lost wake-up. The pauses straddle falling asleep.
    let stream = world.stream().await;
    for number in 1..=300 {
        let mut tx = world.db.pool().begin().await.unwrap();
        tokio::time::sleep(Duration::from_micros(random.u64(..30_000))).await;
        tx.execute(AssertSqlSafe(numbered(number, number))).await.unwrap();
        tokio::time::sleep(Duration::from_micros(random.u64(..10_000))).await;
        tx.commit().await.unwrap();
        eventually(true, async || matches!(stream.message(number.into()).await, Ok(Some(_)))).await;
    }
    notifications.execute("select").await.unwrap();
    let notified = std::iter::from_fn(|| notifications.next_buffered()).count();
    assert!(notified > 0 && notified < 300, "both a sleeping and a wakeful relay must be met, not {notified} of 300");
}

#[tokio::test]
async fn poll_mode_never_makes_producers_notify_so_they_can_prepare() {
    let postgres = jetbox_testkit::Postgres::start_with(&["fsync=off", "max_prepared_transactions=1"]).await;
    let world = World { db: postgres.outbox("shop").await, nats: jetbox_testkit::Nats::start().await, postgres };
    world.db.run("select outbox.create_queue('orders')").await;
    let _relay = world.relay(&["--wake", "POLL"]);
    world.publish(1, 1).await;
    world
        .db
        .wait_for(
            "select heartbeat_at > (select max(recorded_at) + '0.5s' from outbox.receipt) from outbox.relay_state",
            "t",
        )
        .await;
    assert_eq!(world.db.number(WAKE_LOCKS).await, 0);
    // PostgreSQL refuses to prepare a transaction that has notified.
    world.db.run(&format!("begin; {}; prepare transaction 'one'", numbered(2, 2))).await;
    world.db.run("commit prepared 'one'").await;
    world.wait_for("published 2").await;
}

#[tokio::test]
async fn a_killed_listen_connection_loses_no_message_and_comes_back() {
    let world = World::start().await;
    let _relay = world.relay(&["--safety-poll", "0"]);
    world.wait_until_asleep().await;
    let killed = world.db.rows(LISTENER).await;
    world.db.run(&format!("select pg_terminate_backend({killed}, 5000)")).await;
    world.publish(1, 1).await;
    world.wait_until_asleep().await;
    assert_ne!(world.db.rows(LISTENER).await, killed);
    world.publish(2, 2).await;
}

#[tokio::test]
async fn a_silent_listen_connection_loses_no_message_and_is_replaced() {
    let world = World::start().await;
    let proxy = Proxy::to(world.postgres.port()).await;
    let _relay = relay(&proxy.reroute(world.db.url()), &world.nats.url(), &[]);
    world.wait_until_asleep().await;
    let silent = world.db.rows(LISTENER).await;
    proxy.black_hole_on("listen outbox_wake");
    eventually(1, async || proxy.silenced()).await;
    proxy.heal();
    world.publish(1, 1).await;
    world.db.wait_for(&format!("select pid <> {silent} from ({LISTENER}) l"), "t").await;
    world.publish(2, 2).await;
}
