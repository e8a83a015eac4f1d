//! Decides which relay publishes which queue, and starts the tasks of each queue that this relay leads.
//!
//! This is the only module that knows all of the others.

mod election;
mod leader;
mod round;
mod run;
mod source;
