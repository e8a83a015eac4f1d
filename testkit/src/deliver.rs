//! A consumer's handlers, with a real inbox and no broker.

use jetbox_consumer::Consumer;
use jetbox_consumer::rehearsal::{self, Delivered};
use jetbox_core::{Binary, BinaryEvent, Envelope, Event};
use serde::Serialize;
use serde_json::json;
use sqlx::PgPool;
use sqlx::types::chrono::Utc;

use crate::in_time;

/// A message of the type and version of `E`, with a new id. The payload can be an `E`, or `json!({ ... })`.
pub fn message<E: Event>(aggregate_id: &str, payload: impl Serialize) -> Envelope {
    let body = json!({
        "messageId": format!("test-{:016x}", fastrand::u64(..)),
        "eventType": E::TYPE,
        "eventVersion": E::VERSION,
        "aggregateType": E::AGGREGATE,
        "aggregateId": aggregate_id,
        "occurredAt": Utc::now(),
        "payload": payload,
    });
    Envelope::from_slice(body.to_string().as_bytes()).unwrap_or_else(|error| panic!("{error}"))
}

/// Like [`message`], for an event whose payload is bytes.
pub fn binary_message<E: BinaryEvent>(aggregate_id: &str, event: &E) -> Envelope {
    let mut envelope = message::<Binary<E>>(aggregate_id, ());
    (envelope.content_type, envelope.binary_payload) = (Some(E::CONTENT_TYPE.to_owned()), Some(event.to_bytes()));
    envelope
}

/// Claims the message in the inbox, runs its handler once, and commits if that succeeds. A message that fails is not
/// parked, so it can be delivered again, and it holds nothing.
pub async fn deliver(consumer: &Consumer, database: &PgPool, message: &Envelope) -> Delivered {
    attempt(consumer, database, message, false).await
}

/// Delivers as badly as production can: the handler runs and the process dies before the commit, then the message
/// comes again, and then a copy. Panics unless it was processed, and the copy absorbed.
///
/// Check the effect afterwards. What the handler did outside its transaction, it has now done twice, unless it is
/// idempotent or runs [at most once](jetbox_consumer::Handler::ack_before_call).
pub async fn deliver_twice(consumer: &Consumer, database: &PgPool, message: &Envelope) {
    assert_eq!(attempt(consumer, database, message, true).await, Delivered::Processed, "in the first delivery");
    let again = deliver(consumer, database, message).await;
    assert!(matches!(again, Delivered::Processed | Delivered::Duplicate), "the second delivery came to {again:?}");
    assert_eq!(deliver(consumer, database, message).await, Delivered::Duplicate, "for a copy");
}

async fn attempt(consumer: &Consumer, database: &PgPool, message: &Envelope, crash: bool) -> Delivered {
    let delivery = rehearsal::deliver(consumer, database, serde_json::to_vec(message).unwrap(), crash);
    in_time(delivery).await.unwrap_or_else(|error| panic!("{error}"))
}
