use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor};
use tokio::task::JoinSet;

use crate::world::{World, envelope, messages, numbered};

#[tokio::test]
async fn no_phantom_a_rollback_publishes_nothing() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.db.run(&format!("begin; {}; rollback", numbered(1, 10))).await;
    world
        .db
        .run(&format!("begin; savepoint s; {}; rollback to s; {}; commit", numbered(11, 20), numbered(21, 21)))
        .await;
    // The floor passes the rolled-back positions only once the relay has proof that they will never come.
    world.db.wait_for("select floor_position from outbox.relay_state", "21").await;
    assert_eq!(world.ids().await, ["m21"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_skip_and_order_24_writers_with_slow_commits_and_rollbacks() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.db.run("create table counter as select n as id, 0 as value from generate_series(1, 100) n").await;
    // For the first half, gaps pile up and become dormant, and the slow commits wake them.
    let mut old = world.db.pool().begin().await.unwrap();
    old.execute("select pg_current_xact_id()").await.unwrap();
    let mut writers = JoinSet::new();
    for writer in 0..24 {
        let pool = world.db.pool().clone();
        writers.spawn(async move {
            let mut random = fastrand::Rng::with_seed(writer);
            let (mut left, mut rollbacks) = ((0..5000).filter(|number| number % 24 == writer).count(), 0);
            while left > 0 {
                let mut tx = pool.begin().await.unwrap();
                let write = sqlx::query(
                    "with row as (update counter set value = value + 4 where id = $1 returning id, value)
                     select outbox.enqueue('orders', 'Counted', 'Order', id::text, (value + n)::text)
                     from row, generate_series(1, 4) n order by n",
                );
                write.bind(random.i32(1..=100)).execute(&mut *tx).await.unwrap();
                if random.u8(..10) == 0 {
                    tokio::time::sleep(Duration::from_millis(random.u64(..150))).await;
                }
                if random.u8(..10) == 0 {
                    tx.rollback().await.unwrap();
                    rollbacks += 1;
                } else {
                    tx.commit().await.unwrap();
                    left -= 1;
                }
            }
            rollbacks
        });
    }
    world.db.wait_for("select sum(value) >= 10000 from counter", "t").await;
    old.rollback().await.unwrap();
    assert!(writers.join_all().await.iter().sum::<u32>() > 100);
    world.wait_for("published 20000").await;
    world.assert_whole_and_in_order(20_000).await;
    let late = "select count(*) from (select stream_sequence < lag(stream_sequence) over (order by position) as late
                from outbox.receipt) r where late";
    assert!(world.db.number(late).await > 0, "no message was published out of position order");
}

#[tokio::test]
async fn no_skip_a_transaction_stays_open_past_every_timeout_and_a_restart() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    let mut slow = world.db.pool().begin().await.unwrap();
    slow.execute("select outbox.enqueue('orders', 'Counted', 'Order', 'slow', '1')").await.unwrap();
    world.publish(1, 10).await;
    // The relay's longest timeout is 10 s.
    let age = "select now() - min(xact_start) > '11s' from pg_stat_activity where backend_xid is not null";
    world.db.wait_for(age, "t").await;
    relay.restart();
    world.publish(11, 20).await;
    slow.commit().await.unwrap();
    world.wait_for("published 21").await;
    world.assert_whole_and_in_order(21).await;
    assert_eq!(world.ids().await.len(), 21);
}

#[tokio::test]
async fn no_skip_a_gap_kept_open_by_another_databases_transaction_stalls_nothing() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    let mut unrelated = world.postgres.database("other").await.pool().begin().await.unwrap();
    unrelated.execute("create table t ()").await.unwrap();
    world.db.run(&format!("begin; {}; rollback", numbered(1, 1))).await;
    world.publish(1, 3000).await;
    assert_eq!(world.db.number("select floor_position from outbox.relay_state").await, 0);
    unrelated.rollback().await.unwrap();
    world.db.wait_for("select floor_position from outbox.relay_state", "3001").await;
}

#[tokio::test]
async fn order_holds_when_one_read_finds_a_late_commit_and_its_successor() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    let mut slow = world.db.pool().begin().await.unwrap();
    slow.execute(AssertSqlSafe(numbered(1, 1500))).await.unwrap();
    world.db.run("select outbox.enqueue('orders', 'Counted', 'Order', 'other', '1')").await;
    world.wait_for("published 1").await;
    relay.freeze();
    slow.commit().await.unwrap();
    world.enqueue(1501, 1600).await;
    relay.thaw();
    world.wait_for("published 1601").await;
    world.assert_whole_and_in_order(1601).await;
}

#[tokio::test]
async fn no_skip_and_order_a_late_commit_among_more_gaps_than_one_read_covers() {
    let world = World::start().await;
    let mut relay = world.relay(&[]);
    // Each of these leaves a position unused, as a rollback does.
    let between_gaps = |first, last| {
        format!(
            "select count(nextval('outbox.position_1') || outbox.enqueue('orders', 'Counted', 'Other', n::text, '1'))
             from generate_series({first}, {last}) n"
        )
    };
    let mut slow = world.db.pool().begin().await.unwrap();
    slow.execute(AssertSqlSafe(numbered(1, 7))).await.unwrap();
    world.db.run(&between_gaps(1, 10_500)).await;
    slow.execute(AssertSqlSafe(numbered(8, 14))).await.unwrap();
    world.db.run(&between_gaps(10_501, 11_000)).await;
    world.wait_for("published 11000").await;
    // Enough reads to make the last gaps dormant as well.
    for number in 11_001..=11_010 {
        world.db.run(&between_gaps(number, number)).await;
        world.wait_for(&format!("published {number}")).await;
    }
    relay.freeze();
    slow.commit().await.unwrap();
    world.enqueue(15, 21).await;
    relay.thaw();
    world.wait_for("published 11031").await;
    let orders = "select string_agg(message_id, ' ' order by stream_sequence) from outbox.message_status
                  where aggregate_id = 'ord-1'";
    assert_eq!(world.db.rows(orders).await, "m1 m8 m15");
    world
        .db
        .wait_for("select floor_position = (select max(position) from outbox.message) from outbox.relay_state", "t")
        .await;
}

#[tokio::test]
async fn receipt_points_at_a_message_in_the_wire_format() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let payload = "{\"z\": 1.50,\n \"a\": \"\\u0000 주문\"}";
    world
        .db
        .run(&format!(
            "select outbox.enqueue('orders', 'Order.Paid', 'Order', 'ord-1001', '{payload}', 2, 'm\"1',
                 '2026-06-30T10:00:00+09:00', 'req-7788', 'cmd-1', '{traceparent}');
             select outbox.enqueue('orders', 'Seen', '주문', '주문-7', message_id => 'm2')"
        ))
        .await;
    world.wait_for("published 2").await;

    let [full, bare] = &messages(&world.stream().await).await[..] else { panic!("expected two messages") };
    assert_eq!((full.subject.as_str(), bare.subject.as_str()), ("outbox.orders.10.Order.Paid", "outbox.orders.9.Seen"));
    assert_eq!(full.headers.get("Outbox-Position").unwrap().as_str(), "1");
    assert_eq!(full.headers.get("traceparent").unwrap().as_str(), traceparent);
    assert_eq!(envelope(full).payload.unwrap().get(), payload);
    let mut body: serde_json::Map<_, _> = serde_json::from_slice(&full.payload).unwrap();
    assert!(body.remove("enqueuedAt").is_some() && body.remove("payload").is_some());
    let expected = serde_json::json!({
        "messageId": "m\"1", "eventType": "Order.Paid", "eventVersion": 2, "aggregateType": "Order",
        "aggregateId": "ord-1001", "occurredAt": "2026-06-30T01:00:00Z", "correlationId": "req-7788",
        "causationId": "cmd-1",
    });
    assert_eq!(serde_json::Value::from(body), expected);
    assert!(envelope(bare).payload.is_none() && bare.headers.get("traceparent").is_none());

    let receipts =
        "select message_id, stream_sequence, published_at >= enqueued_at from outbox.message_status order by 2";
    assert_eq!(world.db.rows(receipts).await, "m\"1|1|t\nm2|2|t");
}
