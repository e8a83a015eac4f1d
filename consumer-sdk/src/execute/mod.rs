//! A message's turn on a worker: claim it, run its handler, and commit the outcome or record why there is none.

mod attempt;
mod call;
mod executor;
mod recorder;
mod task;
mod transaction;
mod worker;

pub(crate) use attempt::{Attempts, Concluded, Unpark};
pub(crate) use recorder::Recorder;
pub(crate) use worker::{Gates, Worker};
