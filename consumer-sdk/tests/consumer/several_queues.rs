//! Consumers of several queues in one process, with one set of workers and connections.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use jetbox_consumer::{Consumer, Consumers, Message, Start, Transaction, WithState};
use jetbox_testkit::{Database, Proxy, in_time};
use tokio_util::task::AbortOnDropHandle;

use crate::world::{Counted, Switch, World, apply, points, record};

const QUEUES: i32 = 6;

async fn world() -> World {
    let world = World::with_queue("'orders', partitions => 2").await;
    world.shop.run(&format!("select outbox.create_queue('q' || n, 2) from generate_series(1, {QUEUES}) n")).await;
    world
}

async fn enqueue_in_each(world: &World, numbers: &str) {
    let enqueue = format!(
        "select outbox.enqueue('q' || q, 'Counted', 'Order', n % 20, n::text, 1, 'm' || n)
         from generate_series(1, {QUEUES}) q, generate_series({numbers}) n order by n"
    );
    world.shop.run(&enqueue).await;
}

fn of_queue(number: i32) -> Consumer {
    Consumer::new("points", format!("q{number}"), Start::Beginning)
}

#[tokio::test]
async fn once_and_order_they_share_workers_and_connections_and_all_come_back_after_a_cut() {
    let mut world = world().await;
    // The relay has the other.
    world.nats.reload_with("max_connections: 2").await;
    let database = Proxy::to(world.postgres.port()).await;
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let counted = async |counts: Arc<[AtomicUsize; 2]>, mut tx: Transaction, message: Message<Counted>| {
        let [running, peak] = &*counts;
        peak.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
        // Or on a busy machine, each might end before the fourth begins.
        while peak.load(SeqCst) < 4 {
            tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        }
        let result = record(&mut tx, &message).await;
        running.fetch_sub(1, SeqCst);
        result
    };
    let state = WithState::new(counts.clone());
    let all = Consumers::new((1..=QUEUES).map(|queue| of_queue(queue).handler(state.ack_after_commit(counted))))
        .concurrency(4);
    let health = all.health();
    assert!(health.ready().is_err());
    let pool = Database::at(&database.reroute(world.db.url())).pool().clone();
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let running = AbortOnDropHandle::new(tokio::spawn(all.run(pool, world.broker(), async { _ = stopped.await })));

    enqueue_in_each(&world, "1, 100").await;
    world.wait_for("processed 600").await;
    assert_eq!((health.ready(), counts[1].load(SeqCst)), (Ok(()), 4));
    // Four for the handlers, up to four more, and the test's own.
    let sessions = "select count(*) from pg_stat_activity where datname = 'points' and backend_type = 'client backend'";
    assert!(world.db.number(sessions).await <= 8 + i64::from(world.db.pool().size()));

    database.refuse();
    enqueue_in_each(&world, "101, 200").await;
    database.heal();
    world.wait_for("processed 1200").await;
    world.assert_once_each_in_order(1200).await;
    drop(stop);
    in_time(running).await.unwrap().unwrap();
    assert_eq!((world.db.number("select count(*) from inbox.instance").await, health.live().is_err()), (0, true));
}

#[tokio::test]
async fn isolation_handlers_that_hang_on_one_queue_leave_workers_for_the_others() {
    let (world, stuck) = (world().await, Switch::off());
    let hang = async |stuck: Switch, _: Transaction, _: Message<Counted>| {
        stuck.wait().await;
        Ok(())
    };
    let hanging =
        points().handler(WithState::new(stuck.clone()).ack_after_commit(hang)).timeout(jetbox_testkit::DEADLINE);
    let all = Consumers::new([hanging, of_queue(1).on(apply)]).run(world.db.pool().clone(), world.broker(), pending());
    let _running = AbortOnDropHandle::new(tokio::spawn(all));
    world.enqueue(1..=50, "n").await;
    stuck.wait_for_visits(6).await;
    enqueue_in_each(&world, "1, 50").await;
    world.wait_for("processed 50").await;
    assert_eq!(stuck.visits(), 6);
}

#[tokio::test]
async fn one_that_cannot_start_ends_them_all_with_its_error() {
    let world = world().await;
    let error = async |all: Consumers| {
        in_time(all.run(world.db.pool().clone(), world.broker(), pending())).await.unwrap_err().to_string()
    };
    assert!(error(Consumers::new([])).await.contains("no consumer"));
    assert!(error(Consumers::new([points().on(apply), points().on(apply)])).await.contains("twice"));
    let first = world.run(points().on(apply));
    world.db.wait_for("select count(owner) from inbox.partition", "2").await;
    first.stop().await;
    world.db.run("update inbox.consumer set namespace = 'other'").await;
    assert!(error(Consumers::new([of_queue(1).on(apply), points().on(apply)])).await.contains("in namespace other"));
    assert_eq!(world.db.number("select count(*) from inbox.instance").await, 0);
}
