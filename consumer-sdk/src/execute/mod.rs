//! A message's turn on a worker: claim it, run its handler, and commit the outcome or record why there is none.

mod attempt;
mod call;
mod executor;
mod gates;
mod group;
mod push;
mod recorder;
mod runner;
mod task;
mod transaction;
mod worker;

pub(crate) use attempt::{Attempts, Concluded, Unpark};
pub(crate) use gates::{Gates, Room};
pub(crate) use push::{MOST_AHEAD, Push};
pub(crate) use recorder::Recorder;
pub(crate) use runner::{NextTurn, Runner};
pub(crate) use worker::Worker;
