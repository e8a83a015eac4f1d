//! The rules by which the outbox serves as a log, and the stream as its cache.
//!
//! The relay numbers each send, and names the number of the partition's previous send. So a consumer notices a missing
//! message, and fetches it from the relay. The consumer also reports how far it has come, so that the outbox keeps
//! what it still needs.
//!
//! A send is *recorded* once its receipt has committed. It is *abandoned* if the broker refused it, or its round ended
//! first. *Settled* has a meaning for each side: for the relay, a send is recorded or abandoned ([`Heads::settled`]),
//! and for a consumer, a message has an outcome or is parked ([`Chain::settled`]).
//!
//! The rules are plain types with no I/O, which `model` tests together:
//!
//! | Module | Decides |
//! |---|---|
//! | `numbering` | Which number a send gets, and what the relay can say of all sends so far |
//! | `chain` | Whether a consumer may run a message, or must catch up first |
//! | `page` | Which messages answer a request to catch up |
//! | `retention` | What the outbox may prune |
//!
//! `protocol` carries the requests over NATS, and `source` tells the database that feeds a stream from a copy of it.

mod chain;
#[cfg(test)]
mod model;
mod numbering;
mod page;
mod protocol;
mod retention;
mod source;

pub use chain::{Chain, Step};
pub use numbering::{FIRST_NUMBER, Heads, Numbering, Stamp, number_of};
pub use page::{Entry, Horizon, LogRow, Plan, Wanted};
pub use protocol::{
    Content, Item, Leader, Page, Parked, Place, Question, Request, ask, ask_for_page, encode_answer, subject,
};
pub use retention::{Age, Retention};
pub use source::Tail;
