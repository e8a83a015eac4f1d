//! What a producer has enqueued.

use jetbox_core::{Binary, BinaryEvent, Envelope, Event};
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::PgExecutor;

use crate::message;

/// The payloads of this aggregate's events of the type and version of `E`, in any queue, oldest first. Delayed
/// messages count, unless they are cancelled. A binary payload comes as an object with `contentType` and
/// `payloadBase64`.
///
/// Ask a pool for what has committed, or `&mut *tx` for what an open transaction has enqueued too.
pub async fn enqueued<E: Event>(database: impl PgExecutor<'_>, aggregate_id: &str) -> Vec<Value> {
    let payloads = sqlx::query_scalar(
        "select case when content_type is null then coalesce(payload, 'null')::json
                 else json_build_object('contentType', content_type, 'payloadBase64', payload) end
         from outbox.message m
         where (event_type, event_version, aggregate_type, aggregate_id) = ($1, $2, $3, $4)
             and not exists (select from outbox.schedule d where d.position = m.position and d.cancelled_at is not null)
         order by enqueued_at, position",
    );
    let payloads = payloads.bind(E::TYPE).bind(E::VERSION).bind(E::AGGREGATE).bind(aggregate_id);
    payloads.fetch_all(database).await.expect("cannot read the outbox")
}

/// Like [`enqueued`], but decodes each binary payload as a handler would. Panics if one does not fit.
pub async fn enqueued_binary<E: BinaryEvent>(database: impl PgExecutor<'_>, aggregate_id: &str) -> Vec<E> {
    let decode = |payload: Value| {
        let mut envelope = json!(message::<Binary<E>>(aggregate_id, ()));
        for name in ["contentType", "payloadBase64"] {
            envelope[name] = payload[name].clone();
        }
        let event = serde_json::from_value::<Envelope>(envelope).and_then(|envelope| envelope.event::<Binary<E>>());
        event.unwrap_or_else(|error| panic!("{payload} does not fit {} v{}: {error}", E::TYPE, E::VERSION)).0
    };
    enqueued::<Binary<E>>(database, aggregate_id).await.into_iter().map(decode).collect()
}

/// Panics unless this event, with this payload, is among those [`enqueued`] for the aggregate.
pub async fn assert_enqueued<E: Event + Serialize>(database: impl PgExecutor<'_>, aggregate_id: &str, event: &E) {
    // Through text, as enqueue writes it: an f32 would otherwise gain digits.
    let expected: Value = serde_json::from_str(&serde_json::to_string(event).expect("the event is not JSON")).unwrap();
    let found = enqueued::<E>(database, aggregate_id).await;
    let is_found = found.contains(&expected);
    let (name, version, found) = (E::TYPE, E::VERSION, Value::Array(found));
    assert!(is_found, "{name} v{version} {expected} was not enqueued for {aggregate_id:?}, which has {found}");
}

/// Panics if any `E` was [`enqueued`] for the aggregate.
pub async fn assert_not_enqueued<E: Event>(database: impl PgExecutor<'_>, aggregate_id: &str) {
    let found = enqueued::<E>(database, aggregate_id).await;
    assert!(found.is_empty(), "{} v{} was enqueued for {aggregate_id:?}: {}", E::TYPE, E::VERSION, Value::Array(found));
}
