//! Rust checks a message itself and takes a shorter way in. It must do just what `outbox.enqueue` does.

use chrono::{DateTime, Utc};
use jetbox_core::{Error, Outgoing, enqueue, enqueue_all};
use jetbox_testkit::{Database, eventually};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::value::RawValue;
use sqlx::{Executor, PgTransaction};

use crate::orders;

const TRACE: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

#[derive(Debug, Clone)]
struct Case {
    queue: &'static str,
    event_type: String,
    version: i32,
    aggregate: (String, String),
    payload: String,
    id: Option<String>,
    times: [Option<DateTime<Utc>>; 2],
    links: [Option<String>; 2],
    is_traced: bool,
    headers: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy)]
enum Way {
    Sql,
    Singly,
    Together,
}

/// Mostly `usual`, so that a case has one odd field or none.
fn mostly<T: std::fmt::Debug>(
    usual: impl Strategy<Value = T>,
    odd: impl Strategy<Value = T>,
) -> impl Strategy<Value = T> {
    prop_oneof![24 => usual, 1 => odd]
}

/// Just under, at, and just over the limit.
fn around(limit: usize, letters: &'static [&'static str]) -> impl Strategy<Value = String> {
    (limit - 1..=limit + 1, select(letters)).prop_map(|(length, letter)| letter.repeat(length))
}

fn text() -> impl Strategy<Value = String> {
    mostly("[ab]", prop_oneof!["[ 'é\\n\\\\{},\"]{0,2}", around(255, &["x", "é", "😀"]), Just("NULL".to_owned())])
}

fn cases() -> impl Strategy<Value = Case> {
    let edge = select(&[-62_135_596_800_000_000_i64, 253_402_300_800_000_000, 1_000_000_000_000_000][..]);
    let time = || (edge.clone(), -1..=0_i64).prop_map(|(edge, step)| DateTime::from_timestamp_micros(edge + step));
    let nested = select(&[255, 257, 20_000][..]).prop_map(|depth| "[".repeat(depth) + &"]".repeat(depth));
    let long = around(49_998, &["x"]).prop_map(|text| format!("\"{text}\""));
    let odd_json = select(&[r#""\u0000""#, r#""\ud800""#, "1e999", r#"{"a":1, "a":2}"#][..]).prop_map(String::from);
    let name = prop_oneof!["[aA_.é :-]{0,2}", "(nats-|xNats-|Status|TraceParent|tracestate)", around(64, &["x"])];
    let value = prop_oneof!["[é\"\\t\\x7f\\x{85} ]{0,2}", "Nats-", around(8191, &["x"])];
    let many = (31..=33).prop_map(|count| (0..count).map(|n| (format!("h{n}"), String::new())).collect());
    let headers = prop::collection::vec((mostly("(b|aa|A)", name), mostly("[ab]", value)), 0..3);
    (
        mostly(Just("orders"), select(&["mail", "missing"][..])),
        mostly("(Paid|order\\.paid)", prop_oneof!["[a.*> é\\n_-]{0,4}", around(128, &["x"])]),
        mostly(1..3, -1..1),
        (text(), text()),
        mostly("[12]", prop_oneof![nested, long, odd_json]),
        prop::option::of(mostly("(kept|cancelled|m[0-9])", prop_oneof!["[!~ é\\x7f]{0,2}", around(100, &["x"])])),
        [mostly(Just(None), time()), mostly(Just(None), time())],
        [prop::option::of(text()), prop::option::of(text())],
        any::<bool>(),
        prop_oneof![Just(Vec::new()), mostly(headers, many)],
    )
        .prop_map(|(queue, event_type, version, aggregate, payload, id, times, links, is_traced, headers)| Case {
            queue,
            event_type,
            version,
            aggregate,
            payload,
            id,
            times,
            links,
            is_traced,
            headers,
        })
}

impl Case {
    fn outgoing(&self) -> Outgoing {
        let Self { queue, event_type, version, aggregate, payload, id, times, links, is_traced, headers } =
            self.clone();
        let payload = RawValue::from_string(payload).unwrap();
        let mut message =
            Outgoing::of_type(queue, event_type, aggregate.0, aggregate.1, &payload).event_version(version);
        message = id.into_iter().fold(message, Outgoing::message_id);
        message = times[0].into_iter().fold(message, Outgoing::occurred_at);
        message = times[1].into_iter().fold(message, Outgoing::deliver_at);
        message = links[0].iter().fold(message, Outgoing::correlation_id);
        message = links[1].iter().fold(message, Outgoing::causation_id);
        message = headers.into_iter().fold(message, |message, (name, value)| message.header(name, value));
        if is_traced { message.continue_trace(TRACE) } else { message }
    }
}

async fn in_sql(tx: &mut PgTransaction<'_>, message: Outgoing) -> Result<String, Error> {
    let headers = message.headers_json();
    let sql = "select outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11, $12, $13)";
    let query = sqlx::query_scalar(sql).bind(message.queue).bind(message.event_type).bind(message.aggregate_type);
    let query = query.bind(message.aggregate_id).bind(message.payload.unwrap()).bind(message.event_version);
    let query = query.bind(message.message_id).bind(message.occurred_at).bind(message.correlation_id);
    let query = query.bind(message.causation_id).bind(message.traceparent).bind(message.deliver_at).bind(headers);
    Ok(query.fetch_one(&mut **tx).await?)
}

/// The refusal, or the rows in their order, which of them the returned ids name, and `synchronous_commit`.
async fn result(db: &Database, cases: &[Case], way: Way, setup: &'static str) -> Result<String, String> {
    let mut tx = db.pool().begin().await.unwrap();
    tx.execute(setup).await.unwrap();
    let mut ids = Vec::new();
    for case in cases.iter().filter(|_| !matches!(way, Way::Together)) {
        let id = match way {
            Way::Sql => in_sql(&mut tx, case.outgoing()).await,
            _ => enqueue(&mut tx, case.outgoing()).await,
        };
        ids.push(id.map_err(|error| format!("{error:?}"))?);
    }
    if let Way::Together = way {
        ids = enqueue_all(&mut tx, cases.iter().map(Case::outgoing)).await.map_err(|error| format!("{error:?}"))?;
    }
    tx.execute("reset role").await.unwrap();
    // A generated id must be a UUIDv7 of a time that is within a minute of the enqueue time.
    let rows = "select concat_ws(E'\\n', current_setting('synchronous_commit'), string_agg(concat_ws(' ',
            position > 0, array_positions($1, message_id), nullif(occurred_at, now()),
            case when message_id !~ '^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$' then message_id
                when abs(('x' || left(replace(message_id, '-', ''), 12))::bit(48)::bigint / 1000
                    - date_part('epoch', enqueued_at)) < 60 then 'generated' else message_id end,
            to_jsonb(m) - '{position, enqueued_at, occurred_at, message_id}'::text[]
        ), E'\\n' order by queue_id, position)) from outbox.message m";
    Ok(sqlx::query_scalar(rows).bind(ids).fetch_one(&mut *tx).await.unwrap())
}

#[tokio::test]
async fn rust_and_sql_store_the_same_rows_and_make_the_same_refusals_with_the_producers_rights() {
    let (_postgres, db) = orders().await;
    db.run(
        "select outbox.create_queue('orders', max_payload_bytes => 50000), outbox.create_queue('mail');
         create role shop; select outbox.grant_access('shop', 'producer');
         select outbox.enqueue('orders', 'Paid', 'a', 'a', '1', 1, 'kept')",
    )
    .await;
    let stages = [
        "select",
        "select outbox.enqueue('orders', 'Paid', 'a', 'b', '1', 1, id, deliver_at => now() + '1 h')
         from unnest('{cancelled, due}'::text[]) id;
         select outbox.cancel('orders', 'cancelled'); update outbox.schedule set deliver_at = now()",
    ];
    let (mut runner, mut stored, mut refused) = (TestRunner::deterministic(), 0, 0);
    let several = prop::collection::vec(cases(), 1..4);
    for stage in stages {
        db.run(stage).await;
        for round in 0..600 {
            let cases = several.new_tree(&mut runner).unwrap().current();
            let setup = ["set local role shop", "set local role shop; set local synchronous_commit = off"][round % 2];
            let expected = result(&db, &cases, Way::Sql, setup).await;
            for way in [Way::Singly, Way::Together] {
                assert_eq!(result(&db, &cases, way, setup).await, expected, "{way:?}: {cases:?}");
            }
            *if expected.is_ok() { &mut stored } else { &mut refused } += 1;
        }
    }
    assert!(stored > 500 && refused > 500, "{stored} were stored, and {refused} refused");
}

#[tokio::test]
async fn a_usual_message_from_rust_never_reaches_the_checks_in_sql() {
    let (_postgres, db) = orders().await;
    db.run("drop domain outbox.event_type_name cascade").await;
    let message = || Outgoing::of_type("orders", "Paid", "Order", 1, &1);
    let mut tx = db.pool().begin().await.unwrap();
    enqueue(&mut tx, message()).await.unwrap();
    enqueue_all(&mut tx, [message().message_id("a"), message().header("tenant", "acme")]).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(db.number("select count(*) from outbox.message").await, 3);
}

/// The relay closes a gap once every transaction with an older id has ended.
#[tokio::test]
async fn the_transaction_has_its_id_before_it_draws_a_position() {
    let (_postgres, db) = orders().await;
    let mut blocker = db.pool().begin().await.unwrap();
    blocker.execute("alter sequence outbox.position_1 cache 1").await.unwrap();
    let message = || Outgoing::of_type("orders", "Paid", "Order", 1, &1);
    let (mut one, mut other) = (db.pool().begin().await.unwrap(), db.pool().begin().await.unwrap());
    let look = async {
        let waiting = "select count(*), count(backend_xid) from pg_stat_activity where wait_event = 'relation'";
        eventually(true, async || db.rows(waiting).await.starts_with('2')).await;
        assert_eq!(db.rows(waiting).await, "2|2");
        blocker.rollback().await.unwrap();
    };
    let (single, set, ()) = tokio::join!(enqueue(&mut one, message()), enqueue_all(&mut other, [message()]), look);
    assert!(single.is_ok() && set.is_ok());
}
