//! Pipelined, confirmed publishes with no database: the relay's subjects, headers and answers, and nothing else.

use std::collections::BTreeMap;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderName, HeaderValue};
use futures_util::StreamExt;
use jetbox_core::wire::POSITION_HEADER;
use jetbox_runtime::log::Stamp;
use jetbox_testkit::Nats;

use crate::speed::traffic::{AGGREGATES, HEADERS, PAYLOAD_BYTES};

const IN_FLIGHT: i64 = 4096;

/// On one thread, which is faster than on two.
pub(in crate::speed) async fn publish(nats: &Nats, messages: i64, has_headers: bool) {
    let url = nats.url();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio::task::spawn_blocking(move || runtime().block_on(pipeline(url, messages, has_headers))).await.unwrap();
}

async fn pipeline(url: String, messages: i64, has_headers: bool) {
    let own_headers = BTreeMap::from_iter(HEADERS.into_iter().filter(|_| has_headers));
    let in_body = if has_headers { format!(r#""headers":{},"#, serde_json::json!(own_headers)) } else { String::new() };
    let client = async_nats::connect(url).await.unwrap();
    let inbox = client.new_inbox();
    let mut acks = client.subscribe(format!("{inbox}.*")).await.unwrap();
    let note = "x".repeat(PAYLOAD_BYTES as usize - 60);
    for n in 0..messages + IN_FLIGHT {
        if n >= IN_FLIGHT {
            let ack = acks.next().await.unwrap();
            assert!(ack.payload.starts_with(br#"{"stream""#), "a publish was refused: {ack:?}");
        }
        if n < messages {
            let (id, aggregate) = (format!("019b5700-0000-7000-8000-{n:012x}"), n % AGGREGATES);
            let body = format!(
                concat!(
                    r#"{{"messageId":"{}","eventType":"OrderPaid","eventVersion":1,"aggregateType":"Order","#,
                    r#""aggregateId":"ord-{}","occurredAt":"2026-06-30T01:00:00.000000Z","#,
                    r#""enqueuedAt":"2026-06-30T01:00:00.000000Z","correlationId":"req-{n}",{in_body}"#,
                    r#""payload":{{"n":{n},"customerId":"cus-42","amount":129000,"note":"{}"}}}}"#
                ),
                id,
                aggregate,
                note,
                n = n,
                in_body = in_body
            );
            let mut headers = HeaderMap::new();
            headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(&format!("0badcafe:{id}")));
            headers.insert(HeaderName::from_static(POSITION_HEADER), HeaderValue::from(n));
            Stamp { number: n + 1, previous: (n - 15).max(0), partitions: 16, is_replay: false }.write(&mut headers);
            own_headers.iter().for_each(|(name, value)| headers.insert(*name, *value));
            let (subject, reply) = (format!("bench.orders.{}.OrderPaid", n % 16), format!("{inbox}.{n}"));
            client.publish_with_reply_and_headers(subject, reply, headers, body.into()).await.unwrap();
        }
    }
}
