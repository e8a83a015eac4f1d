//! A message as the broker gets it, the stream that it goes to, and the proof that it is still there.

mod anchor;
mod outbound;
mod target;

pub(crate) use anchor::{Anchor, Chain, Place};
pub(crate) use outbound::{Encoder, Outbound, Stored, nats_message_id};
pub(crate) use target::Target;
