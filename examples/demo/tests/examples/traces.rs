use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use demo::Shop;
use jetbox_testkit::eventually;

const TRACE_ID: u128 = 0x0af7651916cd43dd8448eb211c80319c;

async fn pay_in_trace(shop: &Shop, traceparent: &str) {
    let order = shop.order("cus-42", 1000).await;
    let request = shop.http.post(format!("{}/orders/{order}/pay", shop.api.url)).header("traceparent", traceparent);
    request.send().await.unwrap().error_for_status().unwrap();
    shop.wait_for_points(&order, "processed").await;
}

#[tokio::test]
async fn one_trace_id_is_seen_from_the_request_to_the_handlers_json_logs() {
    let shop = Shop::start(&[("JETBOX_LOG_FORMAT", "JSON")]).await;
    pay_in_trace(&shop, "not a trace context").await;
    pay_in_trace(&shop, &format!("00-{TRACE_ID:032x}-b7ad6b7169203331-01")).await;
    for consumer in [&shop.points, &shop.notifier] {
        consumer.process.wait_for_log(&format!(r#""traceparent":"00-{TRACE_ID:032x}-"#)).await;
        assert!(consumer.process.log().lines().all(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()));
    }
}

#[tokio::test]
async fn a_trace_id_of_all_zeros_is_not_passed_on() {
    let (shop, zeros) =
        (Shop::start(&[("JETBOX_LOG_FORMAT", "JSON")]).await, format!("00-{:032}-b7ad6b7169203331-01", 0));
    pay_in_trace(&shop, &zeros).await;
    assert_eq!(shop.orders_db.number("select count(traceparent) from outbox.message").await, 0);
    let payload = r#"{"customerId": "cus-42", "amount": 1000}"#;
    shop.orders_db
        .run(&format!(
            "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'by-sql', '{payload}', traceparent => '{zeros}')"
        ))
        .await;
    shop.points.process.wait_for_log(r#""aggregate_id":"by-sql""#).await;
    assert!(!shop.points.process.log().contains(&zeros) && !shop.nats.has_in_files(&zeros));
}

#[tokio::test]
#[ignore = "needs the examples built with the otlp feature; scripts/test --all does that"]
async fn the_requests_span_and_the_handlers_are_exported_by_otlp_in_one_trace() {
    let exports = Arc::new(Mutex::new(Vec::new()));
    let collected = exports.clone();
    let collect = axum::routing::post(async move |body: Bytes| collected.lock().unwrap().push(body));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", collect)).into_future());

    let shop = Shop::start(&[("OTEL_EXPORTER_OTLP_ENDPOINT", &endpoint), ("OTEL_BSP_SCHEDULE_DELAY", "100")]).await;
    pay_in_trace(&shop, &format!("00-{TRACE_ID:032x}-b7ad6b7169203331-01")).await;
    // The request's own span, which the message names as its parent.
    let span = shop.orders_db.rows("select distinct split_part(traceparent, '-', 3) from outbox.message").await;
    assert_ne!(span, "b7ad6b7169203331");
    let span = u64::from_str_radix(&span, 16).unwrap().to_be_bytes();
    // Protobuf keeps ids and names as plain bytes.
    let has = |body: &Bytes, part: &[u8]| body.windows(part.len()).any(|window| window == part);
    for name in ["request", "handle"] {
        let is_it = |body: &Bytes| has(body, &TRACE_ID.to_be_bytes()) && has(body, &span) && has(body, name.as_bytes());
        eventually(true, async || exports.lock().unwrap().iter().any(is_it)).await;
    }
    // A link is the trace's id and the span's, as the fields 1 and 2 of the span's field 13.
    let link = [&[0x0a, 16][..], &TRACE_ID.to_be_bytes(), &[0x12, 8], &span].concat();
    let is_linked = |body: &Bytes| body.windows(link.len() + 2).any(|part| part[0] == 13 << 3 | 2 && part[2..] == link);
    let names = ["system", "operation.type", "destination.name", "consumer.group.name", "message.id"];
    let has_names = |body: &Bytes| names.iter().all(|name| has(body, format!("messaging.{name}").as_bytes()));
    assert!(exports.lock().unwrap().iter().any(|body| is_linked(body) && has_names(body)));
}
