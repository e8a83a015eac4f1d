//! The public types. They hold settings and the user's code, and start nothing.

mod consumer;
mod consumers;
mod error;
mod events;
mod executor;
mod failure;
mod handler;
mod inbox;
mod message;
mod middleware;
mod retry;
mod state;
mod transaction;
mod upgrade;

pub use consumer::{Consumer, Order, Start};
pub use consumers::Consumers;
pub use error::Error;
pub(crate) use events::Takes;
pub use events::{AnyEvent, Events, Variants};
pub use executor::{Delivery, Executor};
pub use failure::{Failure, Next};
pub(crate) use handler::Run;
pub use handler::{Handler, Mode};
pub use inbox::{Attempt, DeadLetter, DeadLetterFilter, INBOX, Inbox, Rewind};
pub use message::Message;
pub use middleware::Invocation;
pub use retry::Retry;
pub use state::WithState;
pub use transaction::Transaction;
pub(crate) use upgrade::Upgrades;
