//! A worker's turn: claim some messages, run their handler, and commit the outcome or record why there is none.
//!
//! Every kind of handler goes through the same turn, in `turn`. The kinds differ in who holds the claim:
//!
//! | Handler | Claim | Result |
//! |---|---|---|
//! | In a transaction, in this process | The worker's transaction, which the handler borrows | The worker commits |
//! | An outside call | A rolled-back check before the call, and a real claim after it | The call's answer |
//! | In a transaction, in another process | That process, with tokens | Whether its claim has committed |

mod attempt;
mod gates;
mod handler;
mod recorder;
mod runner;
mod token_steps;
mod tokens;
mod turn;
mod worker;

pub(crate) use attempt::{Attempts, Concluded, Unpark};
pub(crate) use gates::{Gates, SharedLimits};
pub(crate) use recorder::Recorder;
pub(crate) use runner::{NextTurn, Runner};
pub(crate) use tokens::{MOST_AHEAD, Tokens};
pub(crate) use worker::Worker;
