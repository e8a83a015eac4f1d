//! All of the relay's SQL.

mod database;
pub(crate) mod failures;
mod log;
mod losses;
mod pages;
mod pruning;
mod receipts;
mod source;
mod state;
mod wake;

pub(crate) use database::{Candidate, Database, Store};
pub(crate) use losses::{Losses, Survivors};
pub(crate) use pages::{Logged, Snapshot, Wanted};
pub(crate) use receipts::{Confirmed, Receipt, Refused};
pub(crate) use state::QueueRow;
pub(crate) use wake::WakeSession;
