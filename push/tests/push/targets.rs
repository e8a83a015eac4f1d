//! Targets that do not share the database: a webhook, and another JetStream subject.

use std::path::Path;
use std::process::Command;

use async_nats::jetstream::stream;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use jetbox_testkit::{Process, Sandbox, eventually};
use serde_json::{Value, json};

use crate::world::{Call, World};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
const AGGREGATE: &str = "주문 \"7\" 100% Nats-Msg-Id: x";
const SECRETS: [&str; 2] =
    ["whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=", "whsec_ZmVkY2JhOTg3NjU0MzIxMGZlZGNiYTk4NzY1NDMyMTA="];

/// A message with everything that one can have.
async fn enqueue_full(world: &World, id: &str) {
    let headers = json!({ "tenant": "é %20", "Authorization": "forged", "ce-id": "forged", "tracestate": "a=1,b=2" });
    let enqueue = format!(
        "select outbox.enqueue('orders', 'Order.Paid', 'Order', '{AGGREGATE}', '{{\"amount\": 1.50}}', 2, '{id}',
             '2026-06-30 01:00Z', 'req-1', 'cmd-1', '{TRACEPARENT}', headers => '{headers}')"
    );
    world.shop.run(&enqueue).await;
}

async fn second_time(call: Call) -> Response {
    if call.is_first() { StatusCode::BAD_GATEWAY } else { StatusCode::OK }.into_response()
}

#[tokio::test]
async fn a_webhook_gets_the_envelope_and_the_trace_with_one_key_in_every_attempt() {
    let world = World::start().await;
    let app = world.app(second_time).await;
    enqueue_full(&world, "m1").await;
    let _push = world.push(&app.url, "--ack after-call --header X-Api-Key:secret");
    world.wait_for_each("m1 processed").await;
    assert_eq!(app.calls().len(), 2);
    for call in app.calls() {
        let names = ["idempotency-key", "traceparent", "tracestate", "x-api-key", "content-type"];
        let expected = ["points:orders:m1", TRACEPARENT, "a=1,b=2", "secret", "application/json"];
        assert_eq!(names.map(|name| call.header(name)), expected);
        assert_eq!(["jetbox-delivery", "authorization", "ce-id"].map(|name| call.header(name)), [""; 3]);
        assert_eq!(call.envelope()["headers"]["tenant"], "é %20");
        assert!(call.body.ends_with(br#""payload":{"amount": 1.50}}"#));
    }
    assert_eq!(world.db.rows("select answer from inbox.attempt where number = 2").await, "HTTP 200 OK");
}

async fn shop_stream(world: &World) -> stream::Stream {
    let jetstream = async_nats::jetstream::new(async_nats::connect(world.nats.url()).await.unwrap());
    let config = stream::Config { name: "shop".into(), subjects: vec!["shop.>".into()], ..Default::default() };
    jetstream.create_stream(config).await.unwrap()
}

#[tokio::test]
async fn once_and_order_another_subject_gets_each_message_with_an_id_that_stays() {
    let world = World::start().await;
    enqueue_full(&world, "m0").await;
    let _push = world.push("nats:shop.orders.{type}", "--attempts 1000");
    world
        .db
        .wait_for("select last_error from inbox.parked", "no stream takes the subject shop.orders.Order.Paid")
        .await;
    let mut stream = shop_stream(&world).await;
    world.wait_for_each("m0 processed").await;
    world.enqueue(1..=20, "'one'").await;
    world.db.wait_for("select count(*) from inbox.processed_message", "21").await;

    // As if the sidecar had died before it recorded any of them.
    world
        .db
        .run("delete from inbox.outcome; select inbox.rewind('points', 'orders', null, false, 'test', 'test')")
        .await;
    world.db.wait_for("select count(*) from inbox.processed_message", "21").await;
    assert_eq!(stream.info().await.unwrap().state.messages, 21);
    for number in 1..=20 {
        let message = stream.get_raw_message(number + 1).await.unwrap();
        assert_eq!(serde_json::from_slice::<Value>(&message.payload).unwrap()["payload"], number);
    }
    let first = stream.get_raw_message(1).await.unwrap();
    assert_eq!(first.subject.as_str(), "shop.orders.Order.Paid");
    let values =
        ["Nats-Msg-Id", "tenant", "traceparent", "tracestate"].map(|name| first.headers.get(name).unwrap().as_str());
    assert_eq!(values, ["points:orders:m0", "é %20", TRACEPARENT, "a=1,b=2"]);
}

/// What the official libraries make of a request.
async fn read_by_libraries(headers: Value, body: &[u8], secret: &str) -> Value {
    let tools = std::env::var_os("JETBOX_TOOLS").expect("JETBOX_TOOLS is not set; run scripts/test --all");
    let mut python = Command::new(Path::new(&tools).join("python/bin/python"));
    python.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/push/libraries.py"));
    python.args([&headers.to_string(), str::from_utf8(body).unwrap(), secret]);
    let mut python = Process::start(python);
    assert!(python.exit().await.success(), "{}", python.log());
    serde_json::from_str(&python.log()).unwrap()
}

#[tokio::test]
#[ignore = "needs Python; scripts/test --all provides it"]
async fn the_official_cloudevents_and_standard_webhooks_libraries_accept_it_while_the_secret_is_replaced() {
    let (world, folder) = (World::start().await, Sandbox::new("secrets"));
    let (app, stream) = (world.app(second_time).await, shop_stream(&world).await);
    let secrets = folder.write("secrets", SECRETS[0]);
    let signed = format!("--ack after-call --webhook-secret-file {}", secrets.display());
    let _sidecars = [
        world.push(&app.url, &format!("{signed} --format cloudevents")),
        world.push("nats:shop.{type}", "--consumer bridge --format CloudEvents"),
    ];
    let read = async |call: &Call, secret| {
        let headers = call.headers.keys().map(|name| (name.as_str(), call.header(name.as_str())));
        read_by_libraries(Value::from_iter(headers), &call.body, secret).await
    };
    enqueue_full(&world, "m.1").await;
    let calls = app.wait_for_calls(2).await;
    let event = json!({
        "specversion": "1.0", "id": "m.1", "source": "/jetbox/outbox/orders", "type": "Order.Paid", "subject": AGGREGATE,
        "time": "2026-06-30 01:00:00+00:00", "datacontenttype": "application/json", "data": { "amount": 1.5 },
        "eventversion": "2", "aggregatetype": "Order", "correlationid": "req-1", "causationid": "cmd-1",
        "traceparent": TRACEPARENT, "tracestate": "a=1,b=2",
    });
    assert_eq!(read(&calls[0], SECRETS[0]).await, json!({ "event": event, "isSigned": true }));
    assert_eq!(read(&calls[0], SECRETS[1]).await["isSigned"], false);
    assert_eq!(calls[0].header("webhook-id"), calls[1].header("webhook-id"));
    assert_eq!([calls[0].header("jetbox-header-tenant"), calls[0].header("authorization")], ["%C3%A9%20%2520", ""]);

    // The library has no NATS binding. That one has the same headers as HTTP's.
    eventually(true, async || stream.get_raw_message(1).await.is_ok()).await;
    let stored = stream.get_raw_message(1).await.unwrap();
    let headers = Value::from_iter(stored.headers.iter().map(|(name, values)| (name.to_string(), values[0].as_str())));
    assert_eq!(read_by_libraries(headers, &stored.payload, SECRETS[0]).await["event"], event);

    // As an editor on Windows saves it.
    std::fs::write(&secrets, format!("\u{feff}{}\r\n{}\r\n", SECRETS[1], SECRETS[0])).unwrap();
    let has_both = |call: &Call| call.header("webhook-signature").contains(' ');
    eventually(true, async || {
        world.shop.run("select outbox.enqueue('orders', 'Bare', 'Order', '1')").await;
        app.calls().iter().any(has_both)
    })
    .await;
    let call = app.calls().into_iter().find(has_both).unwrap();
    for secret in SECRETS {
        let read = read(&call, secret).await;
        assert_eq!(
            [&read["isSigned"], &read["event"]["type"], &read["event"]["data"]],
            [&json!(true), &json!("Bare"), &Value::Null]
        );
    }

    let plain = world.app(second_time).await;
    let _push = world.push(&plain.url, &format!("{signed} --consumer plain"));
    assert_eq!(read(&plain.wait_for_calls(1).await[0], SECRETS[1]).await, json!({ "event": null, "isSigned": true }));
}
