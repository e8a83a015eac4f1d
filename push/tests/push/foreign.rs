//! `--stream`: a stream that Jetbox does not feed.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jetbox_testkit::{ForeignStream, Process};
use serde_json::json;

use crate::world::{Call, LEVELS, World};

#[tokio::test]
async fn an_application_gets_the_bytes_subject_and_headers_and_claims_each_message_once() {
    let world = World::start().await;
    let (stream, bytes) = (ForeignStream::create(&world.nats, json!({})).await, Vec::from_iter(0..=255));
    let headers: [&[u8]; 5] = [
        b"Nats-Msg-Id: m 1",
        b"Order-Id: o1",
        b"Content-Type: application/protobuf",
        "a(b: é".as_bytes(),
        b"Status: ok",
    ];
    stream.send("orders.eu.seen", &[], "unread").await;
    stream.send("orders.eu.paid", &headers, &bytes).await;
    stream.send("orders.us.paid", &[b"Order-Id: o1"], "{}").await;
    let app = world
        .app(async |call: Call| {
            let mut tx = call.begin(LEVELS[0]).await;
            let claim = sqlx::query_scalar("select inbox.claim_delivery($1)").bind(call.header("jetbox-delivery"));
            let is_claimed: bool = claim.fetch_one(&mut *tx).await.unwrap();
            tx.commit().await.unwrap();
            if is_claimed { StatusCode::NO_CONTENT } else { StatusCode::CONFLICT }.into_response()
        })
        .await;
    let _push = world.push(&app.url, "--stream ORDERS --subject orders.*.paid --key-header Order-Id");
    world.db.wait_for("select count(*) from inbox.processed_message where queue = 'stream:ORDERS'", "2").await;

    let [first, second] = &app.calls()[..] else { panic!("there were {} calls", app.calls().len()) };
    assert_eq!((&first.body[..], &second.body[..]), (&bytes[..], &b"{}"[..]));
    for (name, value) in [
        ("content-type", "application/protobuf"),
        ("jetbox-message-id", "m%201"),
        ("jetbox-subject", "orders.eu.paid"),
        ("jetbox-aggregate-id", "o1"),
        ("jetbox-header-a%28b", "%C3%A9"),
        ("jetbox-header-status", "ok"),
        ("idempotency-key", "points:stream:ORDERS:m%201"),
    ] {
        assert_eq!(first.header(name), value, "{name}");
    }
    assert_eq!(second.header("content-type"), "application/json");
}

#[tokio::test]
async fn a_stream_that_cannot_be_read_ends_the_sidecar_with_the_cause() {
    let world = World::start().await;
    ForeignStream::create(&world.nats, json!({ "retention": "workqueue" })).await;
    world.shop.wait_for("select generation is not null from outbox.relay_state", "t").await;
    for (flags, cause) in [
        ("--stream ORDERS", "is a work queue"),
        ("--stream Orders", "there is no stream Orders"),
        ("--stream outbox_orders", "is fed by a Jetbox relay"),
        ("--stream ORDERS --queue orders", "cannot be used with"),
        ("--key-header Order-Id", "cannot be used with"),
    ] {
        let mut push = Process::start(world.push_command("sidecar", "http://127.0.0.1:9/events", flags));
        assert!(!push.exit().await.success() && push.log().contains(cause), "{flags}: {}", push.log());
    }
}
