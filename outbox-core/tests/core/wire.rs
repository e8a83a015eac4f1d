use jetbox_core::Envelope;
use jetbox_core::wire::{Namespace, partition};
use serde_json::{Value, json};

const SAMPLE: &str = r#"
{"messageId": "msg-20260630-0001", "eventType": "OrderPaid", "eventVersion": 1, "aggregateType": "Order",
 "aggregateId": "ord-1001", "occurredAt": "2026-06-30T10:00:00+09:00", "correlationId": "req-7788",
 "payload": {"amount": 129000}}"#;

fn sample_with(change: impl FnOnce(&mut serde_json::Map<String, Value>)) -> Vec<u8> {
    let mut sample = serde_json::from_str(SAMPLE).unwrap();
    change(&mut sample);
    serde_json::to_vec(&sample).unwrap()
}

#[test]
fn the_sample_envelope_is_read() {
    let envelope = Envelope::from_slice(SAMPLE.as_bytes()).unwrap();
    assert_eq!(envelope.message_id, "msg-20260630-0001");
    assert_eq!((envelope.event_type.as_str(), envelope.event_version), ("OrderPaid", 1));
    assert_eq!((envelope.aggregate_type.as_str(), envelope.aggregate_id.as_str()), ("Order", "ord-1001"));
    assert_eq!(envelope.occurred_at.to_utc().to_rfc3339(), "2026-06-30T01:00:00+00:00");
    assert_eq!(envelope.correlation_id.as_deref(), Some("req-7788"));
    assert_eq!(envelope.enqueued_at, None);
    assert_eq!(envelope.payload.unwrap().get(), r#"{"amount": 129000}"#);
}

#[test]
fn the_sample_is_read_without_its_payload_and_with_unknown_fields() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct IdsOnly {}
    let body = sample_with(|sample| {
        sample.retain(|key, _| key != "payload" && key != "correlationId");
        sample.insert("tenant".into(), json!({"id": 7}));
    });
    let envelope = Envelope::from_slice(&body).unwrap();
    assert!(envelope.payload.is_none() && envelope.correlation_id.is_none());
    assert_eq!(envelope.payload_as::<IdsOnly>().unwrap(), IdsOnly {});
}

#[test]
fn what_the_inbox_could_not_store_is_not_an_envelope() {
    for (field, value) in
        [("messageId", json!("a\0b")), ("aggregateId", json!("x".repeat(256))), ("eventType", json!(""))]
    {
        let error = Envelope::from_slice(&sample_with(|sample| sample[field] = value)).unwrap_err();
        assert!(error.to_string().contains(field), "{error}");
    }
}

#[test]
fn the_partition_vectors_hold() {
    assert_eq!(partition("Order", "ord-1001", 16), 10);
    assert_eq!(partition("주문", "주문-7", 16), 9);
}

#[test]
fn names_on_the_broker_follow_the_namespace() {
    assert_eq!(Namespace::default().stream("orders"), "outbox_orders");
    let staging: Namespace = "staging-2".parse().unwrap();
    assert_eq!(staging.subject("orders", 10, "Order.Paid"), "staging-2.orders.10.Order.Paid");
    for wrong in ["", "Staging", "a_b", "a.b", "a b", &"a".repeat(33)] {
        assert!(wrong.parse::<Namespace>().unwrap_err().to_string().contains("1 to 32 of a-z 0-9 -"));
    }
}
