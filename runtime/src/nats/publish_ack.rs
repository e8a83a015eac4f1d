//! JetStream's answer to a publish.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::jetstream::JetStream;
use crate::broker::BrokerError;

#[derive(Deserialize)]
pub struct PublishAck<'a> {
    pub stream: &'a str,
    pub seq: i64,
    #[serde(default)]
    pub duplicate: bool,
    error: Option<IgnoredAny>,
}

impl<'a> PublishAck<'a> {
    /// JetStream's error codes for a message, and for headers, that are too large for the stream.
    pub const TOO_LARGE: [u64; 2] = [10054, 10097];

    /// `Ok` only if the message is stored.
    pub fn read(reply: &'a [u8]) -> Result<Self, BrokerError> {
        let not_stored = |why: &str| Err(BrokerError::Unavailable(why.into()));
        match serde_json::from_slice::<Self>(reply).ok().filter(|ack| ack.error.is_none()) {
            // A 2.10 cluster can answer "duplicate" at sequence 0 for a message that it never stored.
            Some(ack) if ack.seq <= 0 => not_stored("a publish was confirmed without a sequence"),
            Some(ack) => Ok(ack),
            None => JetStream::read_reply::<IgnoredAny>(reply)
                .and(not_stored("a publish got an answer that is not JetStream's")),
        }
    }
}
