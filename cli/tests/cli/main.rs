//! The `jetbox` binary, against real servers.

mod audit;
mod browser;
mod catch_up;
mod consumers;
mod contract;
mod copies;
mod dashboard;
mod delays;
mod dev;
mod dlq;
mod doctor;
mod erase;
mod gaps;
mod growth;
mod healing;
mod history;
mod honesty;
mod jobs;
mod limits;
mod migrate;
mod namesakes;
mod planning;
mod queues;
mod reconcile;
mod reports;
mod served;
mod services;
mod sources;
mod stored;
#[allow(dead_code, reason = "the examples' tests use the rest")]
mod webdriver;
mod world;
