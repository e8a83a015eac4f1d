//! The connection to NATS, the JetStream calls that Jetbox makes, and what it stores on the broker beside messages.

mod client;
mod durable_name;
mod foreign;
mod jetstream;
mod label;
mod publish_ack;
mod stored;

pub use async_nats::jetstream::message::StreamMessage;
pub use durable_name::{DurableName, InboxTag};
pub use jetstream::{DurableInfo, JetStream, Stream, StreamConfig, StreamInfo, StreamState};
pub use label::StreamLabel;
pub use publish_ack::PublishAck;
pub use stored::Stored;
