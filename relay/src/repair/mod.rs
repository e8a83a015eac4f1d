//! Keeps a queue's stream as the queue asks for it, and holding all that the broker has confirmed.
//!
//! What is lost from the tail, or with everything else, is taken back and published again in order. What is lost from
//! the head or the middle is restored, as a replay would be, because later messages have overtaken it already.
//!
//! This is for plain readers of the stream, and for later rebuilds. A consumer gets what it lacks from the log.

mod generation;
mod prepare;
mod report;
mod restore;
mod settings;
mod take_back;

pub(crate) use prepare::{anchor_holds, prepare};
pub(crate) use report::report_lost;
pub(crate) use restore::restore;
pub(crate) use settings::{accept, is_current};
