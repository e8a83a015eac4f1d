//! A message as the broker gets it, the stream that it goes to, and the check that the stream still has it.

mod anchor;
mod outbound;
mod target;

pub(crate) use anchor::{Anchor, Chain, Presence};
pub(crate) use outbound::{Encoder, Outbound, Stored, nats_message_id};
pub(crate) use target::Target;
