//! Binary payloads, from SQL and from Rust.

use std::time::Duration;

use jetbox_core::{Error, OUTBOX, Outgoing, content_type, enqueue, enqueue_all};
use jetbox_testkit::{Database, Postgres};

use crate::call_shapes::call;
use crate::orders;

fn with(arguments: &str) -> String {
    format!("select outbox.enqueue('orders', 'T', 'A', '1', {arguments})")
}

#[tokio::test]
async fn every_mix_of_parameter_types_resolves_with_a_content_type() {
    let (_postgres, db) = orders().await;
    let mut expected = Vec::new();
    for text in ["unknown", "text", "varchar"] {
        for (aggregate, id_type) in [(text, text), ("int4", text), (text, "int8")] {
            for payload in ["bytea", "unknown", "text", "varchar", "json", "jsonb"] {
                for headers in ["", "unknown", "text", "json", "jsonb"] {
                    let id = expected.len().to_string();
                    let (value, content_type, kept) = match payload {
                        "bytea" => (r"\x00ff", "a/b", "AP8=|a/b"),
                        _ => (r#""\\""#, "application/json", r#""\\"|"#),
                    };
                    let mut parameters = vec![
                        (text, "orders"),
                        (text, "T"),
                        (aggregate, "1"),
                        (payload, value),
                        (id_type, &id),
                        (text, content_type),
                    ];
                    let mut sql =
                        "outbox.enqueue($1, $2, 'A', $3, $4, message_id => $5, content_type => $6)".to_owned();
                    if !headers.is_empty() {
                        parameters.push((headers, r#"{"a": "b"}"#));
                        sql = sql.replace(')', ", headers => $7)");
                    }
                    assert_eq!(call(&db, &sql, &parameters).await, Ok(id.clone()));
                    expected.push(format!("{id}|{kept}|{}", if headers.is_empty() { "" } else { r#"{"a": "b"}"# }));
                }
            }
        }
    }
    let kept = "select message_id, payload, content_type, headers from outbox.message order by position";
    assert_eq!(db.rows(kept).await, expected.join("\n"));
}

#[tokio::test]
async fn a_payload_and_its_content_type_must_agree() {
    let (_postgres, db) = orders().await;
    db.run("select outbox.create_queue('orders', max_payload_bytes => 400)").await;
    let zeros = |count| format!("decode(repeat('00', {count}), 'hex'), content_type => 'a/b'");
    for (arguments, kept) in [
        ("''::bytea, content_type => 'a/b'", "''|'a/b'"),
        ("null::bytea", "NULL|NULL"),
        ("'1', content_type => null", "'1'|NULL"),
        ("content_type => 'Application/JSON; charset=utf-8'", "NULL|NULL"),
        ("'1'::bytea, content_type => 'application/json'", "'MQ=='|'application/json'"),
        ("'1', content_type => 'application/a+json'", "'MQ=='|'application/a+json'"),
        (&zeros(300), &format!("'{}'|'a/b'", "A".repeat(400))),
    ] {
        let id = db.rows(&with(arguments)).await;
        let row = "select quote_nullable(payload), quote_nullable(content_type) from outbox.message";
        assert_eq!(db.rows(&format!("{row} where message_id = '{id}'")).await, kept, "{arguments}");
    }
    for (arguments, refusal) in [
        ("'a'::bytea", "content_type must be given with a bytea payload"),
        ("'a'::bytea, headers => '{}'::jsonb", "content_type must be given with a bytea payload"),
        ("'a'::bytea, content_type => 'protobuf'", "content_type must be like type/subtype"),
        ("'{}'::jsonb, content_type => 'application/protobuf'", "content_type must be a JSON type"),
        (r"'\x00', content_type => 'application/protobuf'", "cast a binary payload to bytea"),
        ("null::bytea, content_type => 'a/b'", "payload must be a bytea, which may be empty"),
        ("'{', content_type => 'application/json'", "payload must be JSON"),
        ("'{', content_type => 'application/a+json'", "invalid input syntax for type json"),
        (&zeros(301), "payload size must be at most 400 bytes in base64"),
    ] {
        let error = db.refusal(&with(arguments)).await;
        assert!(error.contains(refusal), "{arguments}: {error}");
    }
}

#[tokio::test]
async fn the_database_and_the_relay_accept_the_same_content_types() {
    let (_postgres, db) = orders().await;
    let [longest, too_long] = [253, 254].map(|length| format!("a/{}", "b".repeat(length)));
    let valid =
        ["A/B", "application/vnd.a-b+c", "a/b;c=d", "a/b ; c=d/e.F; g=\"h; i\"", "a/b;", "a/b;c=\"\"", &longest];
    let invalid = [
        "",
        "a",
        "a/",
        "/b",
        "a/b/c",
        "*/*",
        " a/b",
        "a/b ",
        "a /b",
        "a/b; c",
        "a/b; c=",
        "a/b; =d",
        "a/b; c=\"d",
        "a/b; c=d\"",
        "a/b; c=d e",
        "a/b\n",
        "a/b;\tc=d",
        "a/b; c=\"\r\nX: y\"",
        "a/é",
        "a/b; c=é",
        &too_long,
    ];
    for (text, is_valid) in valid.map(|text| (text, true)).into_iter().chain(invalid.map(|text| (text, false))) {
        let enqueued = db.try_rows(&with(&format!("''::bytea, content_type => '{text}'"))).await;
        assert_eq!([enqueued.is_ok(), content_type::is_valid(text)], [is_valid; 2], "{text:?}");
    }
}

#[tokio::test]
async fn a_repeated_id_needs_the_same_bytes_and_content_type_unless_its_message_was_cancelled() {
    let (_postgres, db) = orders().await;
    let later = |payload: &str| with(&format!("{payload}, message_id => 'one', deliver_at => '2999-01-01'"));
    // In base64 these two are also JSON numbers, and equal as such.
    let [first, other] = ["1e10", "1E10"].map(|text| format!("decode('{text}', 'base64'), content_type => 'a/b'"));
    assert_eq!([db.rows(&later(&first)).await, db.rows(&later(&first)).await], ["one", "one"]);
    for payload in [&*other, &first.replace("a/b", "a/c"), "'1e10'"] {
        assert!(db.refusal(&later(payload)).await.contains("already used"), "{payload}");
    }
    assert_eq!(db.rows("select outbox.cancel('orders', 'one')").await, "t");
    db.run(&later(&other)).await;
    let kept = "select payload, status from outbox.message join outbox.message_status using (message_id)";
    assert_eq!(db.rows(kept).await, "1E10|scheduled");
}

#[tokio::test]
async fn one_message_many_and_the_statement_store_the_same_for_a_producer_from_before_the_migration() {
    let postgres = Postgres::start().await;
    let db = postgres.database("shop").await;
    db.run(OUTBOX.sql(0).strip_suffix(&OUTBOX.sql(4)).unwrap()).await;
    db.run("select outbox.create_queue('orders'); create role shop login password 'pw'").await;
    db.run("select outbox.grant_access('shop', 'producer')").await;
    let shop = Database::at(&format!("postgres://shop:pw@{}", db.url().split_once('@').unwrap().1));
    let bytes = Vec::from_iter(0..=255_u8);
    let message = |id: &str| {
        let message = Outgoing::of_bytes("orders", "T", "A", 1, "a/b", &*bytes).event_version(2);
        message.message_id(id).header("tenant", "acme").correlation_id("req-1")
    };
    let attempt = async |message| enqueue(&mut shop.pool().begin().await.unwrap(), message).await;
    assert!(matches!(attempt(message("early")).await, Err(Error::NotMigrated)));
    db.run(&OUTBOX.sql(4)).await;

    let mut tx = shop.pool().begin().await.unwrap();
    enqueue(&mut tx, message("one")).await.unwrap();
    let json = Outgoing::of_type("orders", "T", "A", 1, &[7]).message_id("json");
    let many = [message("many"), json, message("later").deliver_after(Duration::from_secs(3600))];
    assert_eq!(enqueue_all(&mut tx, many).await.unwrap(), ["many", "json", "later"]);
    let statement = message("statement").statement().unwrap();
    let query = statement.parameters.into_iter().fold(sqlx::query(statement.sql), |query, value| query.bind(value));
    query.execute(&mut *tx).await.unwrap();
    tx.commit().await.unwrap();

    let sql = "select string_agg(message_id, ' ' order by position), decode(payload, 'base64'),
                   concat_ws('|', content_type, event_version, headers, correlation_id)
               from outbox.message where message_id <> 'json' group by 2, 3";
    let kept: Vec<(String, Vec<u8>, String)> = sqlx::query_as(sql).fetch_all(db.pool()).await.unwrap();
    assert_eq!(kept, [("later one many statement".into(), bytes.clone(), r#"a/b|2|{"tenant": "acme"}|req-1"#.into())]);
    assert_eq!(db.rows("select position, payload from outbox.message where content_type is null").await, "3|[7]");
    let refused = attempt(Outgoing::of_bytes("orders", "T", "A", 1, "protobuf", b"")).await;
    assert!(matches!(refused, Err(Error::Refused(why)) if why.starts_with("content_type must be")));
}
