use std::sync::Arc;

use jetbox_core::Envelope;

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
    pub fn idempotency_key(&self) -> String {
        format!("{}:{}", self.scope, self.envelope.message_id)
    }
}

impl Message<()> {
    pub(crate) fn with<E>(self, event: E) -> Message<E> {
        Message { event, envelope: self.envelope, attempt: self.attempt, scope: self.scope }
    }
}
