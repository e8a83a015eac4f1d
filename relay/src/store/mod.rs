//! The relay's SQL.

mod confirmed;
mod database;
mod log;
mod losses;
mod pages;
mod pruning;
mod receipts;
mod source;
mod state;
mod wake;

pub(crate) use confirmed::{Confirmed, Refused};
pub(crate) use database::{Candidate, Database, Store};
pub(crate) use losses::{Found, Survivors};
pub(crate) use pages::{Logged, Snapshot, Wanted};
pub(crate) use state::{QueueRow, QueueSettings};
pub(crate) use wake::WakeSession;
