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
