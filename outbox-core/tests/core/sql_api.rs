use sqlx::postgres::PgListener;

use crate::orders;

const PAID: &str = "queue => 'orders', event_type => 'OrderPaid', aggregate_type => 'Order', aggregate_id => 'ord-1'";

#[tokio::test]
async fn a_payload_may_be_a_literal_text_json_or_jsonb_or_missing() {
    let (_postgres, db) = orders().await;
    let payload = r#"'{"b": 1.50,  "a": 2}'"#;
    for cast in ["", "::text", "::json", "::jsonb"] {
        db.run(&format!("select outbox.enqueue({PAID}, payload => {payload}{cast})")).await;
    }
    db.run(&format!("select outbox.enqueue({PAID}); select outbox.enqueue({PAID}, payload => null)")).await;
    let kept = db.rows("select coalesce(payload, 'none') from outbox.message order by position").await;
    let as_written = r#"{"b": 1.50,  "a": 2}"#;
    let expected = [as_written, as_written, as_written, r#"{"a": 2, "b": 1.50}"#, "none", "none"];
    assert_eq!(kept.lines().collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn the_default_id_is_a_uuid_v7_of_the_enqueue_time() {
    let (_postgres, db) = orders().await;
    let id: uuid::Uuid = db.rows(&format!("select outbox.enqueue({PAID})")).await.parse().unwrap();
    assert_eq!((id.get_version_num(), id.get_variant()), (7, uuid::Variant::RFC4122));
    let enqueued = db.number("select round(extract(epoch from enqueued_at) * 1000) from outbox.message").await;
    assert!(((id.as_u128() >> 80) as i64 - enqueued).abs() <= 1);
    let status = db.rows("select queue, message_id, status, published_at from outbox.message_status").await;
    assert_eq!(status, format!("orders|{id}|pending|"));
}

#[tokio::test]
async fn a_kept_id_again_is_a_no_op_unless_the_message_differs() {
    let (_postgres, db) = orders().await;
    let enqueue = |rest: &str| format!("select outbox.enqueue({PAID}, message_id => 'm-1', {rest})");
    for same in [r#"payload => '{"a":1}'"#, r#"payload => '{"a":1}'::jsonb, correlation_id => 'other'"#] {
        assert_eq!(db.rows(&enqueue(same)).await, "m-1");
    }
    for other in [r#"payload => '{"a":2}'"#, r#"payload => '{"a":1}', event_version => 2"#, "payload => null"] {
        assert!(db.refusal(&enqueue(other)).await.contains(r#"message_id "m-1" is already used in queue orders"#));
    }
    db.run("select outbox.create_queue('mail'); select outbox.enqueue('mail', 'T', 'A', '1', message_id => 'm-1')")
        .await;
    assert_eq!(db.number("select count(*) from outbox.message").await, 2);
}

#[tokio::test]
async fn each_limit_is_refused_at_once_with_its_name_and_value() {
    let (_postgres, db) = orders().await;
    for (arguments, expected) in [
        ("'ordres', 'T', 'A', '1'", r#"queue "ordres" does not exist; create it with"#),
        ("'Orders', 'T', 'A', '1'", r#"queue name must be 1 to 64 of a-z 0-9 _ -, but is "Orders""#),
        ("'orders', 'Order Paid', 'A', '1'", r#"event_type must be 1 to 128 of A-Z a-z 0-9 _ - and single inner dots"#),
        ("'orders', 'a..b', 'A', '1'", r#"but is "a..b""#),
        ("'orders', 'a.', 'A', '1'", r#"but is "a.""#),
        ("'orders', 'a.>', 'A', '1'", r#"but is "a.>""#),
        ("'orders', repeat('T', 129), 'A', '1'", "event_type must be"),
        ("'orders', 'T', '', '1'", r#"aggregate_type must be 1 to 255 characters, but is """#),
        ("'orders', 'T', 'A', null", "aggregate_id must be 1 to 255 characters, but is null"),
        ("'orders', 'T', 'A', repeat('주', 256)", "(256 characters)"),
        ("'orders', 'T', 'A', '1', message_id => 'a b'", r#"message_id must be 1 to 100 visible ASCII characters"#),
        ("'orders', 'T', 'A', '1', message_id => repeat('m', 101)", "message_id must be"),
        ("'orders', 'T', 'A', '1', correlation_id => ''", "correlation_id must be"),
        ("'orders', 'T', 'A', '1', event_version => 0", r#"event_version must be 1 or more, but is "0""#),
        ("'orders', 'T', 'A', '1', occurred_at => 'infinity'", "occurred_at must be"),
        ("'orders', 'T', 'A', '1', traceparent => E'x\\r\\nEvil: 1'", "traceparent must be"),
        ("'orders', 'T', 'A', '1', '{oops}'", r#"payload must be JSON (Token "oops" is invalid.), but is "{oops}""#),
        ("'orders', 'T', 'A', '1', to_json(repeat('x', 524287))", r#"at most 524288 bytes"#),
    ] {
        let refusal = db.refusal(&format!("select outbox.enqueue({arguments})")).await;
        assert!(refusal.contains(expected), "{arguments}: {refusal}");
    }
    db.run(
        "select outbox.enqueue('orders', repeat('T', 128), repeat('𠮷', 255), repeat('주', 255),
             to_json(repeat('x', 524286)), message_id => repeat('~', 100), correlation_id => repeat('é', 255))",
    )
    .await;
    assert_eq!(db.number("select count(*) from outbox.message").await, 1);
}

#[tokio::test]
async fn enqueue_makes_an_asynchronous_transaction_durable() {
    let (_postgres, db) = orders().await;
    let answers = db
        .rows(&format!(
            "set synchronous_commit = off; commit; begin; select outbox.enqueue({PAID}, payload => '1'::json) is null;
             show synchronous_commit; commit; show synchronous_commit"
        ))
        .await;
    assert_eq!(answers, "f\non\noff");
}

#[tokio::test]
async fn producers_notify_only_while_the_wake_lock_is_held() {
    let (_postgres, db) = orders().await;
    let mut relay = PgListener::connect(db.url()).await.unwrap();
    relay.listen("outbox_wake").await.unwrap();
    db.run(&format!("select outbox.enqueue({PAID})")).await;
    db.run("notify outbox_wake, 'nothing before this'").await;
    assert_eq!(relay.recv().await.unwrap().payload(), "nothing before this");

    sqlx::query("select pg_advisory_lock(x'4a425857'::integer, 1)").execute(&mut relay).await.unwrap();
    db.run(&format!("select outbox.enqueue({PAID})")).await;
    assert_eq!(jetbox_testkit::in_time(relay.recv()).await.unwrap().payload(), "1");
}
