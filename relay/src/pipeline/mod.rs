//! A message's way through the relay: the reader finds it, the publisher sends it, and the recorder writes its receipt.

mod answer;
mod gaps;
mod lanes;
mod page_size;
mod publisher;
mod reader;
mod recorder;
mod requests;
mod sends;
mod wake;

pub(crate) use publisher::Publisher;
pub(crate) use reader::{Pace, Reader};
pub(crate) use recorder::Recorder;
pub(crate) use requests::Requests;
pub(crate) use sends::Sends;
pub(crate) use wake::Waker;
