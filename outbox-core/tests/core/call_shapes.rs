//! `enqueue` and `cancel` as drivers and triggers call them.

use jetbox_testkit::Database;
use sqlx::{AssertSqlSafe, Executor, Row};

use crate::orders;

const UUID: &str = "0b0e1f0c-7a5e-4c1e-9d57-3f2a6c1d8e90";

/// Prepares a call whose parameters have these types, as a driver does, and runs it with these values.
pub async fn call(db: &Database, sql: &str, parameters: &[(&str, &str)]) -> Result<String, String> {
    let (types, values): (Vec<_>, Vec<_>) =
        parameters.iter().map(|(kind, value)| (*kind, format!("'{value}'"))).unzip();
    let sql =
        format!("deallocate all; prepare p ({}) as select {sql}; execute p ({})", types.join(","), values.join(","));
    db.try_rows(&sql).await.map_err(|error| format!("{sql}: {error}"))
}

#[tokio::test]
async fn every_mix_of_parameter_types_resolves_by_position_and_by_name() {
    let (_postgres, db) = orders().await;
    let aggregates = [
        ("unknown", "a"),
        ("text", "b"),
        ("varchar", "c"),
        ("int2", "1"),
        ("int4", "2"),
        ("int8", "3"),
        ("uuid", UUID),
    ];
    let (mut calls, mut expected) = (0, Vec::new());
    for text in ["unknown", "text", "varchar"] {
        for aggregate in aggregates {
            for payload in ["unknown", "text", "varchar", "json", "jsonb"] {
                for version in ["unknown", "int2", "int4", "int8"] {
                    for id_type in [text, "uuid", "int8"] {
                        calls += 1;
                        let id =
                            if id_type == "uuid" { format!("{}{calls:05}", &UUID[..31]) } else { calls.to_string() };
                        let parameters = [
                            (text, "orders"),
                            (text, "T"),
                            aggregate,
                            (payload, "[1]"),
                            (version, "2"),
                            (id_type, &id),
                        ];
                        let sql = match calls % 2 {
                            0 => "outbox.enqueue($1, $2, 'A', $3, $4, $5, $6)",
                            _ => {
                                "outbox.enqueue(message_id => $6, queue => $1, event_type => $2, aggregate_type => 'A',
                                      aggregate_id => $3, payload => $4, event_version => $5, occurred_at => now())"
                            }
                        };
                        assert_eq!(call(&db, sql, &parameters).await, Ok(id.clone()));
                        expected.push(format!("{id}|{}|[1]|2", aggregate.1));
                    }
                }
            }
            for rest in
                ["", ", null", ", payload => null", ", correlation_id => 'c'", ", '1'::jsonb, deliver_at => null"]
            {
                let sql = format!("outbox.enqueue($1, 'Short', 'A', $2{rest})");
                call(&db, &sql, &[(text, "orders"), aggregate]).await.unwrap();
            }
        }
    }
    let kept = "select message_id, aggregate_id, payload, event_version from outbox.message
                where event_type = 'T' order by position";
    assert_eq!(db.rows(kept).await, expected.join("\n"));
    let refusal = db.refusal("select outbox.enqueue('orders', 'T', 'A', array[1, 2])").await;
    assert!(refusal.starts_with("aggregate_id must be text, a number or a UUID"), "{refusal}");
}

#[tokio::test]
async fn so_does_every_mix_with_headers() {
    let (_postgres, db) = orders().await;
    let (kinds, mut calls) = (["unknown", "text", "varchar", "json", "jsonb"], 0);
    for text in ["unknown", "text", "varchar"] {
        for aggregate in [(text, "1"), ("int4", "1")] {
            for headers in kinds.map(|kind| (kind, r#"{"a": "b"}"#)) {
                let short = "outbox.enqueue($1, $2, 'A', $3, headers => $4)";
                call(&db, short, &[(text, "orders"), (text, "Short"), aggregate, headers]).await.unwrap();
                for payload in kinds {
                    for (version, id_type) in
                        [("unknown", text), ("int4", text), ("int8", text), ("int2", "int8"), ("unknown", "int8")]
                    {
                        calls += 1;
                        let (id, sql) =
                            (calls.to_string(), "outbox.enqueue($1, $2, 'A', $3, $4, $5, $6, headers => $7)");
                        let parameters = [
                            (text, "orders"),
                            (text, "T"),
                            aggregate,
                            (payload, "[1]"),
                            (version, "2"),
                            (id_type, &id),
                            headers,
                        ];
                        assert_eq!(call(&db, sql, &parameters).await, Ok(id.clone()));
                    }
                }
            }
        }
    }
    let kept = "select count(*), aggregate_id, payload, event_version, headers from outbox.message
                where event_type = 'T' group by 2, 3, 4, 5";
    assert_eq!(db.rows(kept).await, format!(r#"{calls}|1|[1]|2|{{"a": "b"}}"#));
}

#[tokio::test]
async fn cancel_takes_the_ids_that_enqueue_takes() {
    let (_postgres, db) = orders().await;
    for id in [("unknown", "a"), ("text", "b"), ("varchar", "c"), ("int8", "7"), ("uuid", UUID)] {
        let later = "outbox.enqueue('orders', 'T', 'A', 1, message_id => $1, deliver_at => now() + '1h')";
        call(&db, later, &[id]).await.unwrap();
        for expected in ["t", "f"] {
            assert_eq!(call(&db, "outbox.cancel('orders', $1)", &[id]).await.unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn the_manuals_trigger_works_on_a_key_with_a_collation_of_its_own() {
    let (_postgres, db) = orders().await;
    let trigger = include_str!("../../../examples/other-languages/trigger.sql");
    db.run(&trigger.replace("order_id text", r#"order_id text collate "POSIX""#)).await;
    // From now on, each enqueue looks for delayed messages of its aggregate.
    let later = r#"select outbox.enqueue('orders' collate "POSIX", 'T', 'Order', 'ord-1', message_id => 'later',
                       deliver_at => now() + '1h')"#;
    db.run(&format!("{later}; {later}; insert into shipments values ('ord-1', 'packed')")).await;
    assert_eq!(db.rows("select outbox.cancel('orders', min(order_id)) from shipments").await, "f");
    assert_eq!(db.rows(r#"select outbox.cancel('orders', 'later' collate "POSIX")"#).await, "t");
    assert_eq!(db.number("select count(*) from outbox.message_status where status = 'pending'").await, 1);
}

#[tokio::test]
async fn a_repeated_id_and_a_cancel_use_an_index_though_they_were_planned_on_an_empty_table() {
    let (_postgres, db) = orders().await;
    let calls = |n| {
        [
            format!("outbox.enqueue('orders', 'T', 'A', '{n}', message_id => 'm{n}')"),
            format!("outbox.cancel('orders', 'm{n}')"),
        ]
    };
    db.run("alter table outbox.message set (autovacuum_enabled = off); analyze outbox.message").await;
    let mut connection = db.pool().acquire().await.unwrap();
    let many = format!("select {} from generate_series(1, 20)", calls(1).join(", "));
    connection.execute(AssertSqlSafe(many)).await.unwrap();
    let grow = "insert into outbox.message
                select n, now(), now(), 1, 1, 'm' || n, 'T', 'A', n::text from generate_series(100, 50000) n";
    db.run(grow).await;
    for call in calls(50_000) {
        let explain = format!("explain (analyze, buffers, format json) select {call}");
        let plan = connection.fetch_one(AssertSqlSafe(explain)).await.unwrap();
        let plan: serde_json::Value = serde_json::from_str(plan.get_unchecked(0)).unwrap();
        let blocks = plan[0]["Plan"]["Shared Hit Blocks"].as_u64().unwrap();
        assert!(blocks < 100, "{call} read {blocks} blocks");
    }
}

#[tokio::test]
async fn a_payload_that_is_huge_and_invalid_too_deep_or_has_a_nul_gets_a_short_answer() {
    let (_postgres, db) = orders().await;
    let enqueue = |payload: &str| format!("select outbox.enqueue('orders', 'T', 'A', '1', {payload}, 1, 'one')");
    for (payload, expected) in [
        ("repeat('x', 500000)", "payload must be JSON"),
        ("repeat('[', 200000) || repeat(']', 200000)", "payload must be nested no deeper"),
    ] {
        let refusal = db.refusal(&enqueue(payload)).await;
        assert!(refusal.starts_with(expected) && refusal.len() < 400, "{:.500}", refusal);
    }
    db.run(&enqueue(r#"'{"a":"\u0000"}'"#)).await;
    assert_eq!(db.rows(&enqueue(r#"'{ "a": "\u0000" }'"#)).await, "one");
    assert!(db.refusal(&enqueue(r#"'{"a":"\u0000\u0000"}'"#)).await.contains("already used"));
    // The depth that the manual promises.
    db.run("select outbox.enqueue('orders', 'T', 'A', '1', repeat('[', 5000) || repeat(']', 5000))").await;
}
