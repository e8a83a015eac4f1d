//! Reads the broker's answer to a publish.

use async_nats::{Message, StatusCode};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::PublishAck;
use jetbox_runtime::trouble::{Cause, Interruption};

use crate::wire::Target;

/// JetStream's error code for a message that it could not store, as when the stream is full.
const STORE_FAILED: u64 = 10077;

pub(crate) enum NotStored {
    /// The broker can never take this message, so it fails alone. The text says why, and what to change.
    Never(String),
    /// The message is not at fault. The round ends, and the next one sends it again.
    NotNow(Interruption),
}

/// `Ok` only if the target's stream has stored the message, which has `size` bytes.
pub(crate) fn read<'a>(reply: &'a Message, size: usize, target: &Target) -> Result<PublishAck<'a>, NotStored> {
    let stream = &target.stream.name;
    let not_now = |why: String| NotStored::NotNow(Interruption::unavailable(why));
    Err(match PublishAck::read(&reply.payload) {
        _ if reply.status == Some(StatusCode::NO_RESPONDERS) => not_now(format!("stream {stream} is not answering")),
        Ok(ack) if ack.stream == stream => return Ok(ack),
        Ok(ack) => not_now(format!("stream {:?} took the message", ack.stream)),
        Err(BrokerError::Refused { code, description, .. }) if PublishAck::TOO_LARGE.contains(&code) => {
            NotStored::Never(format!(
                "stream {stream} refused its {size} bytes: {description}; raise max_msg_size, then retry"
            ))
        }
        Err(BrokerError::Refused { code: STORE_FAILED, .. }) if !target.could_hold(size) => NotStored::Never(format!(
            "its {size} bytes would not fit even an empty stream {stream}; raise stream_max_bytes, then retry"
        )),
        Err(BrokerError::Refused { code: STORE_FAILED, description, .. }) if description.contains("maximum") => {
            let why = format!(
                "stream {stream} is full ({description}), so messages wait in the outbox; raise the queue's \
                 stream_max_bytes, or shorten its stream_retention"
            );
            NotStored::NotNow(Interruption::Refused(Cause::StreamFull, why))
        }
        Err(error) => NotStored::NotNow(error.into()),
    })
}
