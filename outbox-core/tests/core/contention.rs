//! Transactions that meet each other, at any isolation level.

use jetbox_core::Queue;
use jetbox_testkit::Database;
use sqlx::postgres::PgDatabaseError;
use sqlx::{AssertSqlSafe, Executor};
use tokio::task::JoinSet;

use crate::orders;

const MANUAL: &str = include_str!("../../../docs/producers.md");

fn code(error: &sqlx::Error) -> String {
    error.as_database_error().and_then(|error| error.code()).unwrap_or_default().into_owned()
}

#[tokio::test]
async fn replicas_create_one_queue_together_at_repeatable_read_and_sql_gets_a_hint() {
    let (postgres, db) = orders().await;
    db.run("alter database shop set default_transaction_isolation = 'repeatable read'").await;
    let strict = Database::at(&postgres.url("shop"));
    let waiting = "select count(*) from pg_locks where locktype = 'advisory' and not granted";
    // A new queue, and then a change to one.
    for owner in ["a", "it's $$ b"] {
        let mut first = strict.pool().begin().await.unwrap();
        Queue::new("mail").owner("first").create(&mut *first).await.unwrap();
        let by_sql = strict.try_rows("select outbox.create_queue('mail')");
        let commit = async {
            db.wait_for(waiting, "2").await;
            first.commit().await.unwrap();
        };
        let (by_rust, by_sql, ()) = tokio::join!(Queue::new("mail").owner(owner).create(strict.pool()), by_sql, commit);
        by_rust.unwrap();
        assert_eq!(db.rows("select owner from outbox.queue where name = 'mail'").await, owner);
        let error = by_sql.unwrap_err().into_database_error().unwrap().downcast::<PgDatabaseError>();
        assert!(error.code() == "40001" && error.hint().unwrap().contains("read committed"), "{error}");
    }
}

#[tokio::test]
async fn serializable_producers_of_delayed_messages_all_commit_if_they_retry_as_the_manual_says() {
    assert!(MANUAL.contains("Retry on 40001"));
    let (_postgres, db) = orders().await;
    let produce = |writer: u32| {
        let db = db.clone();
        async move {
            for order in (0..50).map(|number| writer * 50 + number) {
                let sql = format!(
                    "set transaction isolation level serializable;
                     select outbox.enqueue('orders', 'Placed', 'Order', '{order}');
                     select outbox.enqueue('orders', 'Overdue', 'Order', '{order}', deliver_at => now() + '1h')"
                );
                while let Err(error) = db.try_rows(&sql).await {
                    assert_eq!(code(&error), "40001");
                }
            }
        }
    };
    (0..8).map(produce).collect::<JoinSet<_>>().join_all().await;
    let counts =
        "select status, count(*), count(distinct aggregate_id) from outbox.message_status group by 1 order by 1";
    assert_eq!(db.rows(counts).await, "pending|400|400\nscheduled|400|400");
}

#[tokio::test]
async fn two_aggregates_with_messages_due_deadlock_only_in_opposite_orders_as_the_manual_says() {
    assert!(MANUAL.contains("Enqueue for several aggregates in one fixed order"));
    let (_postgres, db) = orders().await;
    let enqueue = |order: &str| format!("select outbox.enqueue('orders', 'Now', 'Order', '{order}')");
    for (others, deadlocks) in [(["b", "a"], 1), (["a", "b"], 0)] {
        let due = "select outbox.enqueue('orders', 'Due', 'Order', id, deliver_at => now() + '1h')
                   from unnest(array['a', 'b']) id; update outbox.schedule set deliver_at = now()";
        db.run(due).await;
        let mut first = db.pool().begin().await.unwrap();
        first.execute(AssertSqlSafe(enqueue("a"))).await.unwrap();
        let (both, finish) = (others.map(enqueue).join(";"), async {
            db.wait_for("select count(*) from pg_locks where not granted", "1").await;
            first.execute(AssertSqlSafe(enqueue("b"))).await?;
            first.commit().await
        });
        let (second, first) = tokio::join!(db.try_rows(&both), finish);
        let errors = Vec::from_iter(second.err().iter().chain(&first.err()).map(code));
        assert_eq!(errors, vec!["40P01"; deadlocks]);
        assert_eq!(db.number("select count(*) from outbox.schedule").await, 0);
    }
}
