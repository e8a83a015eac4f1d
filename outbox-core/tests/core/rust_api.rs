use std::collections::HashMap;

use jetbox_core::{Error, Event, Outgoing, enqueue, enqueue_all};
use jetbox_testkit::Postgres;
use serde::Serialize;

use crate::orders;

#[derive(Serialize)]
struct Paid<P>(P);

impl<P> Event for Paid<P> {
    const TYPE: &str = "OrderPaid";
    const VERSION: i32 = 2;
    const AGGREGATE: &str = "Order";
}

#[tokio::test]
async fn one_message_and_many_store_the_same_fields() {
    let (_postgres, db) = orders().await;
    let traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let message = |id: &str| {
        let time = chrono::DateTime::parse_from_rfc3339("2026-06-30T10:00:00+09:00").unwrap();
        let message = Outgoing::new("orders", 1001, &Paid([7])).message_id(id).occurred_at(time);
        message.correlation_id("req-1").causation_id("cmd-1").continue_trace("not one").continue_trace(traceparent)
    };
    let mut tx = db.pool().begin().await.unwrap();
    assert_eq!(enqueue(&mut tx, message("a")).await.unwrap(), "a");
    assert_eq!(enqueue_all(&mut tx, [message("c"), message("b")]).await.unwrap(), ["c", "b"]);
    assert!(enqueue_all(&mut tx, []).await.unwrap().is_empty());
    tx.commit().await.unwrap();

    let stored = db.rows(
        "select string_agg(message_id, '' order by position), event_type, event_version, aggregate_type, aggregate_id,
             occurred_at at time zone 'UTC', correlation_id, causation_id, traceparent, payload
         from outbox.message group by 2, 3, 4, 5, 6, 7, 8, 9, 10",
    );
    assert_eq!(stored.await, format!("acb|OrderPaid|2|Order|1001|2026-06-30 01:00:00|req-1|cmd-1|{traceparent}|[7]"));
}

#[tokio::test]
async fn errors_say_what_to_do() {
    let (_postgres, db) = orders().await;
    let attempt = async |pool: &sqlx::PgPool, message| enqueue(&mut pool.begin().await.unwrap(), message).await;
    let no_queue = attempt(db.pool(), Outgoing::new("mail", 1, &Paid(1))).await;
    assert!(matches!(no_queue, Err(Error::Refused(why)) if why.contains("select outbox.create_queue('mail')")));
    let no_id = attempt(db.pool(), Outgoing::new("orders", "", &Paid(1))).await;
    assert!(matches!(no_id, Err(Error::Refused(why)) if why.starts_with("aggregate_id must be")));
    let no_json = attempt(db.pool(), Outgoing::new("orders", 1, &Paid(HashMap::from([((1, 2), 3)])))).await;
    assert!(matches!(no_json, Err(Error::Serialize(_))));

    let other = Postgres::start().await;
    let no_schema = attempt(other.database("empty").await.pool(), Outgoing::new("orders", 1, &Paid(1))).await;
    assert!(no_schema.unwrap_err().to_string().contains("run `jetbox migrate`"));
}

#[tokio::test]
async fn the_statement_stores_the_same_through_tokio_postgres_with_the_producers_rights() {
    let (_postgres, db) = orders().await;
    db.run("create role shop login password 'pw'; select outbox.grant_access('shop', 'producer')").await;
    let url = format!("postgres://shop:pw@{}", db.url().split_once('@').unwrap().1);
    let (mut client, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    let message = |id: &str| {
        let time = chrono::DateTime::parse_from_rfc3339("2026-06-30T10:00:00.123456+09:00").unwrap();
        let message = Outgoing::of_type("orders", format!("Order{}", "Paid"), "Order", "'1", &[7]).event_version(3);
        let message = message.message_id(id).occurred_at(time).correlation_id("req-1").causation_id("cmd-1");
        message.header("tenant", "acme").continue_trace("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
    };

    for (message, commits) in [
        (message("other"), true),
        (message("rolled-back"), false),
        (message("after").deliver_after(std::time::Duration::from_millis(3_600_500)), true),
        (message("at").deliver_at(chrono::Utc::now() + chrono::TimeDelta::hours(1)), true),
    ] {
        let (statement, tx) = (message.statement().unwrap(), client.transaction().await.unwrap());
        let parameters = statement.parameters.iter().map(|value| value as &(dyn tokio_postgres::types::ToSql + Sync));
        let row = tx.query_one(statement.sql, &Vec::from_iter(parameters)).await.unwrap();
        assert_eq!(row.get::<_, Option<String>>("message_id"), statement.parameters[6]);
        if commits { tx.commit().await.unwrap() } else { tx.rollback().await.unwrap() }
    }
    let mut tx = db.pool().begin().await.unwrap();
    enqueue(&mut tx, message("sqlx")).await.unwrap();
    tx.commit().await.unwrap();

    let alike = "select string_agg(message_id, ' ' order by message_id), min(event_type), min(event_version)
                 from outbox.message m group by to_jsonb(m) - '{message_id, position, enqueued_at}'::text[]";
    assert_eq!(db.rows(alike).await, "after at other sqlx|OrderPaid|3");
    assert_eq!(
        db.number("select count(*) from outbox.schedule where deliver_at - now() between '50 min' and '61 min'").await,
        2
    );
}
