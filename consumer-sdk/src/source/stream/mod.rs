//! Reading one partition, from taking its lease to handing it over.
//!
//! The checkpoint in the database is the authority. The durable on the broker is only a cursor, and after any error it
//! is replaced by one that starts from the checkpoint. Handlers carry on meanwhile, and the inbox absorbs the copies.

mod checkpoint;
mod durable;
mod ends;
mod error;
mod overflow;
mod pump;
mod reader;
mod stretch;

pub(crate) use checkpoint::Checkpoints;
pub(crate) use ends::{Ends, LatestEnds};
pub(crate) use overflow::Overflow;
pub(crate) use pump::Pump;
pub(crate) use reader::Reader;
