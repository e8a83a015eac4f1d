//! The relay's SQL.

mod confirmed;
mod database;
mod pages;
mod receipts;
mod state;
mod wake;

pub(crate) use confirmed::{Confirmed, Refused};
pub(crate) use database::{Candidate, Database, Store};
pub(crate) use pages::{Snapshot, Wanted};
pub(crate) use state::{QueueRow, QueueSettings, Seen};
pub(crate) use wake::WakeSession;
