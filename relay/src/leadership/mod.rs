//! Which relay publishes which queue. This is the only module that knows all of the others.

mod election;
mod leader;
mod run;
mod source;
mod turn;
