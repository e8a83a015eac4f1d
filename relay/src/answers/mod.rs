//! What a leader answers on NATS. It does so beside its rounds, so also while the queue is paused.

mod pages;
mod places;
mod server;

pub(crate) use server::Server;
