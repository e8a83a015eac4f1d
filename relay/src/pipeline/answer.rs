//! What the broker's answer to a publish means.

use async_nats::{Message, StatusCode};
use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::{Cause, JetStream};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::interruption::Interruption;
use crate::wire::{Outbound, Target};

const MESSAGE_TOO_LARGE: u64 = 10054;
const HEADERS_TOO_LARGE: u64 = 10097;
const STORE_FAILED: u64 = 10077;

#[derive(Deserialize)]
pub(crate) struct Ack<'a> {
    stream: &'a str,
    pub seq: i64,
    #[serde(default)]
    pub duplicate: bool,
    error: Option<IgnoredAny>,
}

pub(crate) enum NotStored {
    /// The broker can never take this message.
    Never(String),
    NotNow(Interruption),
}

pub(crate) fn read<'a>(
    reply: &'a Message,
    message: &Outbound,
    stream: &str,
    target: &Target,
) -> Result<Ack<'a>, NotStored> {
    let not_now = |why: String| NotStored::NotNow(Interruption::unavailable(why));
    if reply.status == Some(StatusCode::NO_RESPONDERS) {
        return Err(not_now(format!("stream {stream} is not answering")));
    }
    match serde_json::from_slice::<Ack>(&reply.payload).ok().filter(|ack| ack.error.is_none()) {
        Some(ack) if ack.stream != stream => Err(not_now(format!("stream {:?} took the message", ack.stream))),
        // A 2.10 cluster can answer "duplicate" at sequence 0 for a message that it never stored.
        Some(ack) if ack.seq <= 0 => Err(not_now("a publish was confirmed without a sequence".into())),
        Some(ack) => Ok(ack),
        None => Err(match JetStream::read_reply::<IgnoredAny>(&reply.payload) {
            Ok(_) => not_now("a publish got an answer that is not JetStream's".into()),
            Err(error) => refusal(error, message, stream, target),
        }),
    }
}

fn refusal(error: BrokerError, message: &Outbound, stream: &str, target: &Target) -> NotStored {
    let size = message.size();
    match error {
        BrokerError::Refused { code: MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE, description, .. } => NotStored::Never(
            format!("stream {stream} refused its {size} bytes: {description}; raise max_msg_size, then retry"),
        ),
        BrokerError::Refused { code: STORE_FAILED, .. } if !target.could_hold(size) => NotStored::Never(format!(
            "its {size} bytes would not fit even an empty stream {stream}; raise stream_max_bytes, then retry"
        )),
        BrokerError::Refused { code: STORE_FAILED, description, .. } if description.contains("maximum") => {
            NotStored::NotNow(Interruption::Refused(
                Cause::StreamFull,
                format!(
                    "stream {stream} is full ({description}), so messages wait in the outbox; raise the queue's \
                 stream_max_bytes, or shorten its stream_retention"
                ),
            ))
        }
        error => NotStored::NotNow(error.into()),
    }
}
