//! Reading one partition, from taking its lease to handing it over.
//!
//! The checkpoint in the database is the authority. The durable on the broker is only a cursor, and after any error it
//! is replaced by one that starts from the checkpoint. Handlers carry on meanwhile, and the inbox absorbs the copies.
//!
//! The stream may lack any message. The `pump` checks each one's number, `polls` show a last one that is missing, and
//! `catch_up` fetches what is missing from the relay. Both ways lead to the lanes through `feed`.

mod catch_up;
mod checkpoint;
mod durable;
mod ends;
mod error;
mod feed;
mod overflow;
mod polls;
mod pump;
mod reader;
mod stretch;

pub(crate) use checkpoint::Checkpoints;
pub(crate) use ends::{Ends, LatestEnds};
pub(crate) use feed::Intake;
pub(crate) use overflow::Overflow;
pub(crate) use polls::Polls;
pub(crate) use reader::Reader;
