//! Binary payloads, and the formats whose body is only the payload.

use async_nats::jetstream::stream;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jetbox_testkit::eventually;
use serde_json::json;

use crate::world::{Call, World};

#[tokio::test]
async fn raw_and_cloudevents_send_the_payloads_own_bytes_with_their_content_type() {
    let (world, bytes) = (World::start().await, Vec::from_iter(0..=255));
    let accept = async |_: Call| StatusCode::OK.into_response();
    let (raw, cloud) = (world.app(accept).await, world.app(accept).await);
    let jetstream = async_nats::jetstream::new(async_nats::connect(world.nats.url()).await.unwrap());
    let config = stream::Config { name: "shop".into(), subjects: vec!["shop.>".into()], ..Default::default() };
    let shop = jetstream.create_stream(config).await.unwrap();
    let _sidecars = [
        world.push(&raw.url, "--ack after-call --format RAW"),
        world.push(&cloud.url, "--ack after-call --format cloudevents --consumer cloud"),
        world.push("nats:shop.all", "--format raw --consumer bridge"),
    ];
    let enqueue = r#"select outbox.enqueue('orders', 'Paid', 'Order', 'é 1', '{"a": 1.50}', 2, 'm1',
        '2026-06-30 01:00Z', 'req-1', 'cmd-1', headers => '{"tenant": "acme"}')"#;
    world.shop.run(enqueue).await;
    let first = raw.wait_for_calls(1).await.remove(0);
    let names = "message-id event-type event-version aggregate-type aggregate-id occurred-at correlation-id \
                 causation-id header-tenant";
    let values = Vec::from_iter(names.split(' ').map(|name| first.header(&format!("jetbox-{name}"))));
    assert_eq!(values.join(" "), "m1 Paid 2 Order %C3%A9%201 2026-06-30T01:00:00+00:00 req-1 cmd-1 acme");

    // From another publisher, whose content type has passed no check.
    let subject = format!("outbox.orders.{}.Paid", jetbox_core::wire::partition("Order", "é 1", 2));
    for (id, content_type, bytes) in [("m2", "application/protobuf; v=1", &*bytes), ("m3", "a/b\r\nHost: c", &[])] {
        let body = json!({
            "messageId": id, "eventType": "Paid", "eventVersion": 1, "aggregateType": "Order", "aggregateId": "é 1",
            "occurredAt": "2026-06-30T01:00:00Z", "contentType": content_type, "payloadBase64": BASE64_STANDARD.encode(bytes),
        });
        jetstream.publish(subject.clone(), body.to_string().into()).await.unwrap().await.unwrap();
    }
    let expected: [(&str, &[u8]); 3] = [
        ("application/json", br#"{"a": 1.50}"#),
        ("application/protobuf; v=1", &bytes),
        ("application/octet-stream", b""),
    ];
    for calls in [raw.wait_for_calls(3).await, cloud.wait_for_calls(3).await] {
        assert_eq!(Vec::from_iter(calls.iter().map(|call| (call.header("content-type"), &*call.body))), expected);
    }
    eventually(true, async || shop.get_raw_message(3).await.is_ok()).await;
    for (sequence, expected) in (1..).zip(expected) {
        let stored = shop.get_raw_message(sequence).await.unwrap();
        assert_eq!((stored.headers.get("Content-Type").unwrap().as_str(), &*stored.payload), expected);
        assert_eq!(stored.headers.get("Jetbox-Message-Id").unwrap().as_str(), format!("m{sequence}"));
    }
}
