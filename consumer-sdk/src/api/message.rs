use std::sync::Arc;

use jetbox_core::{Envelope, Event};
use serde_json::json;

use super::events::Events;
use super::failure::Failure;
use super::upgrade::Upgrades;

/// What a handler gets: the event, the facts around it, and which try this is.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Message<E> {
    /// The payload, read as the handler's type.
    pub event: E,
    /// Ids and times. The aggregate's id is here, not in the payload.
    pub envelope: Arc<Envelope>,
    /// 1 for the first try. A try that was cut short by an outage is not counted.
    pub attempt: u32,
    pub(crate) scope: Arc<str>,
}

impl<E> Message<E> {
    /// `<consumer>:<queue>:<message id>`, the same in every attempt and copy. Pass it to outside APIs.
    ///
    /// Different events never share a key. A namespace other than the default comes first, as in `acme/points:orders:m1`.
    /// An event with a corrected payload or a reused id has its hash after the queue, as in `points:orders#5f3a...:m1`.
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.scope, self.envelope.message_id)
    }

    /// For a unit test: a first attempt, with a new id, for the consumer `test` of the queue `test`.
    ///
    /// ```
    /// # use jetbox_consumer::{Event, Message};
    /// # struct OrderPaid { amount: i64 }
    /// # impl Event for OrderPaid { const TYPE: &str = "OrderPaid"; const AGGREGATE: &str = "Order"; }
    /// let mut paid = Message::new("ord-1", OrderPaid { amount: 500 });
    /// paid.envelope_mut().headers.insert("tenant".into(), "acme".into());
    /// paid.attempt = 3;
    /// assert_eq!((&*paid.envelope.event_type, paid.envelope.header("Tenant")), ("OrderPaid", Some("acme")));
    /// ```
    pub fn new(aggregate_id: impl ToString, event: E) -> Self
    where
        E: Event,
    {
        let now = chrono::Utc::now();
        let envelope = json!({
            "messageId": uuid::Uuid::new_v4(),
            "eventType": E::TYPE,
            "eventVersion": E::VERSION,
            "aggregateType": E::AGGREGATE,
            "aggregateId": aggregate_id.to_string(),
            "occurredAt": now,
            "enqueuedAt": now,
        });
        Self::in_test(event, serde_json::from_value(envelope).expect("these are an envelope's fields"))
    }

    /// Like [`new`](Self::new), for [`Events`] of any kind. It reads the payload, and fails if that does not fit.
    pub fn from_envelope(envelope: Envelope) -> Result<Self, Failure>
    where
        E: Events,
    {
        Ok(Self::in_test(E::variants().read(&envelope, &Upgrades::default())?, envelope))
    }

    /// For a test to change this copy's envelope.
    pub fn envelope_mut(&mut self) -> &mut Envelope {
        Arc::make_mut(&mut self.envelope)
    }

    fn in_test(event: E, envelope: Envelope) -> Self {
        Self { event, envelope: envelope.into(), attempt: 1, scope: "test:test".into() }
    }
}

impl Message<()> {
    pub(crate) fn with<E>(self, event: E) -> Message<E> {
        Message { event, envelope: self.envelope, attempt: self.attempt, scope: self.scope }
    }
}
