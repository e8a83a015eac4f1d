//! What a partition has fetched, how far it is settled, and the acknowledgements that tell the broker.
//!
//! A message is *settled* once the database has it, as an outcome or as a parked message, or if it needs neither.

mod progress;
mod sender;
mod window;

pub(crate) use sender::Acks;
pub(crate) use window::{Cursor, Ticket, Window};
