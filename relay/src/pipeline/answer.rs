//! What the broker's answer to a publish means.

use async_nats::{Message, StatusCode};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::PublishAck;
use jetbox_runtime::trouble::Cause;

use crate::interruption::Interruption;
use crate::wire::{Outbound, Target};

const STORE_FAILED: u64 = 10077;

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
) -> Result<PublishAck<'a>, NotStored> {
    let not_now = |why: String| NotStored::NotNow(Interruption::unavailable(why));
    if reply.status == Some(StatusCode::NO_RESPONDERS) {
        return Err(not_now(format!("stream {stream} is not answering")));
    }
    match PublishAck::read(&reply.payload) {
        Ok(ack) if ack.stream != stream => Err(not_now(format!("stream {:?} took the message", ack.stream))),
        ack => ack.map_err(|error| refusal(error, message, stream, target)),
    }
}

fn refusal(error: BrokerError, message: &Outbound, stream: &str, target: &Target) -> NotStored {
    let size = message.size();
    match error {
        BrokerError::Refused { code, description, .. } if PublishAck::TOO_LARGE.contains(&code) => NotStored::Never(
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
