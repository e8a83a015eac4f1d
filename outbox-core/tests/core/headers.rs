//! A message's own headers, from SQL and from Rust.

use jetbox_core::wire::is_safe_header;
use jetbox_core::{Envelope, Error, Outgoing, enqueue, enqueue_all};
use serde_json::{Value, json};

use crate::orders;

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

fn message() -> Outgoing {
    Outgoing::of_type("orders", "T", "A", 1, &())
}

#[tokio::test]
async fn sql_and_rust_agree_on_which_headers_could_pass_for_those_of_jetbox_or_nats() {
    let (_postgres, db) = orders().await;
    let (long, too_long) = ("x".repeat(64), "x".repeat(65));
    let safe = [
        ("tenant", "é '; --"),
        ("X-Request.Id_2", ""),
        (&long, "nats-server"),
        ("tracestate", "a=1"),
        ("statuses", " "),
    ];
    let names =
        ["", "a b", "a:b", "é", "a\n", &too_long, "Nats-Msg-Id", "nats-rollup", "X-Nats-Msg-Id", "Outbox-Position"];
    let names = names.into_iter().chain(["JETBOX-Delivery", "Status", "description", "TraceParent"]);
    let values = ["a\r\nNats-Rollup: all", "a\nb", "\t", "\u{7f}", "\0", "see Nats-Msg-Id"];
    let others = names.map(|name| (name, "v")).chain(values.map(|value| ("name", value)));
    for ((name, value), is_safe) in safe.map(|one| (one, true)).into_iter().chain(others.map(|one| (one, false))) {
        let mut tx = db.pool().begin().await.unwrap();
        match enqueue(&mut tx, message().header(name, value)).await {
            Ok(_) => assert!(is_safe, "{name:?}: {value:?}"),
            Err(error) => {
                assert!(!is_safe && matches!(&error, Error::Refused(why) if why.contains("header")), "{error}")
            }
        }
        assert_eq!(is_safe_header(name, value), is_safe, "{name:?}: {value:?}");
    }
}

#[tokio::test]
async fn headers_are_an_object_of_strings_within_the_limits() {
    let (_postgres, db) = orders().await;
    let enqueue = |headers: &str| format!("select outbox.enqueue('orders', 'T', 'A', '1', headers => {headers})");
    let many = |count| format!("(select jsonb_object_agg('h' || n, '') from generate_series(1, {count}) n)");
    let large = |bytes| format!("json_build_object('a', repeat('x', {bytes} - 1))");
    for (headers, expected) in [
        ("'tenant: acme'", "headers must be a JSON object of strings"),
        ("'[]'", "headers must be a JSON object of strings"),
        (r#"'{"n": 1}'"#, "header n must be a JSON string"),
        (r#"'{"n": null}'"#, "header n must be a JSON string"),
        (r#"'{"a": "1", "A": "2"}'"#, "a name in headers must be there only once"),
        (&many(33), "the number of headers must be at most 32"),
        (&large(8193), "the size of the headers must be at most 8192"),
    ] {
        let refusal = db.refusal(&enqueue(headers)).await;
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    for headers in [&many(32), &large(8192), "'{}'", "'null'", "null"] {
        db.run(&enqueue(headers)).await;
    }
    assert_eq!(db.rows("select count(*), count(headers) from outbox.message").await, "5|2");
}

#[tokio::test]
async fn a_traces_state_is_carried_on_and_never_fails_the_transaction() {
    let (_postgres, db) = orders().await;
    let body = json!({
        "messageId": "m", "eventType": "T", "eventVersion": 1, "aggregateType": "A", "aggregateId": "1",
        "occurredAt": "2026-06-30T01:00:00Z", "headers": { "tracestate": "a=1", "tenant": "acme", "odd": [] },
    });
    let mut cause = Envelope::from_slice(body.to_string().as_bytes()).unwrap();
    cause.traceparent = Some(TRACEPARENT.into());
    let traced = |state: &str| message().continue_trace_with_state(TRACEPARENT, state);
    let messages = [
        message().caused_by(&cause).header("Team", "old").header("team", "new"),
        traced("a=\n"),
        traced("a=Nats-x"),
        traced(&"a".repeat(513)),
        traced("a=1").header("a", "x".repeat(8190)),
        message().continue_trace_with_state("malformed", "a=1"),
    ];
    let mut tx = db.pool().begin().await.unwrap();
    enqueue_all(&mut tx, messages).await.unwrap();
    tx.commit().await.unwrap();
    let traced = db.rows("select headers from outbox.message where headers like '%tracestate%'").await;
    assert_eq!(serde_json::from_str::<Value>(&traced).unwrap(), json!({ "team": "new", "tracestate": "a=1" }));
}
