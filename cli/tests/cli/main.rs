//! The `jetbox` binary, against real servers.

mod audit;
mod dashboard;
mod dlq;
mod doctor;
mod migrate;
mod planning;
mod reconcile;
mod reports;
mod world;
