//! Answers the requests that consumers, commands and other relays send to a queue's leader over NATS.
//!
//! This runs independently of the rounds, so a consumer can catch up even while the queue is paused.

mod pages;
mod places;
mod server;

pub(crate) use server::Server;
