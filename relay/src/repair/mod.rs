//! Keeps a queue's stream as the queue asks for it, and holding all that the broker has confirmed.
//!
//! What is lost from the tail, or with everything else, is taken back and published again in order. What is lost from
//! the head or the middle is restored, as a replay would be, because later messages have overtaken it already.

mod generation;
mod holes;
mod prepare;
mod report;
mod restore;
mod search;
mod settings;
mod take_back;

pub(crate) use holes::Holes;
pub(crate) use prepare::{anchor_holds, prepare};
pub(crate) use restore::restore;
pub(crate) use settings::is_current;
