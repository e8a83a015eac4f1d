//! The public types. They hold settings and the user's code, and start nothing.

mod consumer;
mod error;
mod failure;
mod handler;
mod inbox;
mod message;
mod retry;
mod transaction;
mod upgrade;

pub use consumer::{Consumer, Order, Start};
pub use error::Error;
pub use failure::Failure;
pub(crate) use failure::Next;
pub use handler::Handler;
pub(crate) use handler::{CallFn, Kind, TransactionalFn};
pub use inbox::{Attempt, DeadLetter, DeadLetterFilter, INBOX, Inbox, Rewind};
pub use message::Message;
pub use retry::Retry;
pub use transaction::Transaction;
pub(crate) use upgrade::Upgrades;
