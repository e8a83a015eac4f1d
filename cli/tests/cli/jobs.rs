//! What the tests of an operator's jobs share: messages that flow meanwhile, and a kill at a chosen step.

use std::time::Duration;

use jetbox_testkit::{Database, Process};
use sqlx::{AssertSqlSafe, Executor, Postgres, Transaction};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::world::World;

const AGGREGATES: i64 = 40;

/// Messages `flow<aggregate>.<number>`.
pub struct Flow(CancellationToken, JoinHandle<i64>);

impl Flow {
    pub async fn start(world: &World) -> Self {
        world.points.run("alter table effect add column if not exists id bigserial").await;
        let (shop, stop) = (world.shop.clone(), CancellationToken::new());
        let stopped = stop.clone();
        let produce = async move {
            let mut rounds = 0;
            while !stopped.is_cancelled() {
                rounds += 1;
                let enqueue = format!(
                    "outbox.enqueue('orders', 'OrderPaid', 'Order', 'flow' || n, '{{}}', 1, 'flow' || n || '.{rounds}')"
                );
                shop.run(&format!("select count({enqueue}) from generate_series(1, {AGGREGATES}) n")).await;
                // On a busy machine a test takes longer, and must not get a backlog that grows as fast.
                tokio::time::sleep(Duration::from_millis(if rounds < 50 { 400 } else { 2000 })).await;
            }
            rounds
        };
        Self(stop, tokio::spawn(produce))
    }

    /// Stops, and waits until each message has taken effect once, in its order.
    pub async fn finish(self, world: &World) {
        self.0.cancel();
        let expected = format!("{}|0", self.1.await.unwrap() * AGGREGATES);
        let misplaced = "select count(*), count(*) filter (where split_part(message_id, '.', 2) <> place::text) from (
            select *, row_number() over (partition by split_part(message_id, '.', 1) order by id) as place
            from effect where message_id like 'flow%') e";
        world.points.wait_for(misplaced, &expected).await;
    }
}

/// Keeps the locks that `sql` takes until it is rolled back.
pub async fn holding(database: &Database, sql: &str) -> Transaction<'static, Postgres> {
    let mut tx = database.pool().begin().await.unwrap();
    tx.execute(AssertSqlSafe(sql.to_owned())).await.unwrap();
    tx
}

/// Runs a command until it waits for `lock` in a statement that has `step` in it, and kills it there.
pub async fn kill_at(world: &World, arguments: &str, (database, lock): (&Database, &str), step: &str) {
    let (held, mut process) = (holding(database, lock).await, Process::start(world.command(arguments)));
    let waits = format!(
        "select count(*) > 0 from pg_stat_activity
         where application_name = 'jetbox-cli' and wait_event_type = 'Lock' and strpos(query, '{step}') > 0"
    );
    database.wait_for(&waits, "t").await;
    assert!(process.is_running(), "{}", process.log());
    process.kill();
    held.rollback().await.unwrap();
}
