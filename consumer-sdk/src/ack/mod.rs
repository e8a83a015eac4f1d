//! The way back to the broker: what a partition has fetched, how far it is settled, and the acknowledgements.

mod progress;
mod sender;
mod window;

pub(crate) use sender::Acks;
pub(crate) use window::{Cursor, Ticket, Window};
