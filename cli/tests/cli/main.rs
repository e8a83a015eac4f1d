//! The `jetbox` binary, against real servers.

mod audit;
mod contract;
mod copies;
mod dashboard;
mod delays;
mod dlq;
mod doctor;
mod healing;
mod honesty;
mod limits;
mod migrate;
mod planning;
mod reconcile;
mod reports;
mod served;
mod stored;
mod world;
