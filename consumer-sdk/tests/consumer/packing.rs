//! Outcomes are stored packed, and read as they were written.

use jetbox_testkit::{Database, Postgres};
use sqlx::Executor;

const FACTS: &str = "message_id, event_type, aggregate_type, attempts, status";

async fn inbox(postgres: &Postgres) -> Database {
    let database = postgres.inbox("points").await;
    let consumers = "insert into inbox.consumer (name, queue, namespace, ordering, retention, contract)
                     select 'points', unnest('{orders, stream:sensors}'::text[]), '', 'strict', '1 day', '{}'";
    database.run(consumers).await;
    database
}

fn insert(consumer: i32, rows: &str) -> String {
    format!(
        "insert into inbox.outcome (consumer_id, enqueued_at, delivered_at, stream_sequence, {FACTS})
         select {consumer}, now(), now(), 1, * from ({rows}) r"
    )
}

#[tokio::test]
async fn any_names_come_back_whether_or_not_they_have_got_a_code() {
    let postgres = Postgres::start().await;
    let database = inbox(&postgres).await;
    let rows = r#"values ('a', 'Paid', 'Order', 1, 'processed'), ('b', 'Paid', 'Order', 1, 'erased'),
        ('c', null, null, 0, 'discarded'), ('d', 'NULL', '{"\, größe', 70000, 'processed'), ('e', '0', '', 0, 'ignored')"#;
    for consumer in [2, 1] {
        database.run(&insert(consumer, rows)).await;
        let differing =
            format!("({rows}) except select {FACTS} from inbox.message_status where consumer_id = {consumer}");
        assert_eq!(database.rows(&differing).await, "");
        // A foreign stream's subjects and a retry's attempts get no code.
        assert_eq!(database.number("select count(*) from inbox.kind").await, if consumer == 2 { 0 } else { 3 });
    }

    database.run(&insert(1, "select n::text, 'T' || n, 'A', 1, 'processed' from generate_series(1, 5000) n")).await;
    assert_eq!(database.number("select count(*) from inbox.kind").await, 4096);
    assert_eq!(database.number("select count(*) from inbox.outcome where event_type = 'T' || message_id").await, 5000);
}

#[tokio::test]
async fn a_claim_does_not_wait_for_another_that_is_adding_its_kind_nor_depend_on_its_commit() {
    let postgres = Postgres::start().await;
    let database = inbox(&postgres).await;
    let claim = |id: &str| insert(1, &format!("values ('{id}', 'Paid', 'Order', 1, 'processed')"));
    let mut first = database.pool().begin().await.unwrap();
    first.execute(sqlx::AssertSqlSafe(claim("a"))).await.unwrap();
    database.run(&format!("set local lock_timeout = '1s'; {}", claim("b"))).await;
    first.rollback().await.unwrap();
    database.run(&insert(1, "values ('c', 'Shipped', 'Parcel', 1, 'processed')")).await;
    let all = format!("select {FACTS} from inbox.outcome order by 1");
    assert_eq!(database.rows(&all).await, "b|Paid|Order|1|processed\nc|Shipped|Parcel|1|processed");
}

#[tokio::test]
async fn the_views_find_a_message_or_an_aggregate_by_an_index() {
    let postgres = Postgres::start().await;
    let database = inbox(&postgres).await;
    for (view, column, index) in [
        ("message_status", "message_id", "packed_outcome_pkey"),
        ("processed_message", "message_id", "packed_outcome_pkey"),
        ("message_status", "aggregate_id", "outcome_aggregate"),
    ] {
        let plan = database.rows(&format!("explain select * from inbox.{view} where {column} = 'x'")).await;
        assert!(plan.contains(index), "{plan}");
    }
}
