//! A message's way through the relay: the reader finds it, the publisher sends it, and the recorder writes its receipt.

mod ack;
mod gaps;
mod in_flight;
mod lanes;
mod page_size;
mod publisher;
mod reader;
mod recorder;
mod requests;
mod wake;

pub(crate) use publisher::Publisher;
pub(crate) use reader::{Pace, read};
pub(crate) use recorder::record;
pub(crate) use requests::Requests;
pub(crate) use wake::Waker;
