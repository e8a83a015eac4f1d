//! The relay's SQL.

mod confirmed;
mod database;
mod losses;
mod pages;
mod pruning;
mod receipts;
mod state;
mod wake;

pub(crate) use confirmed::{Confirmed, Refused};
pub(crate) use database::{Candidate, Database, Store};
pub(crate) use losses::{Found, Survivors};
pub(crate) use pages::{Snapshot, Wanted};
pub(crate) use state::{QueueRow, QueueSettings, Seen};
pub(crate) use wake::WakeSession;
