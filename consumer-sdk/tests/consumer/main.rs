//! The SDK, against real servers and a relay. Tests that kill or freeze a process are in `bench`.

mod breaker;
mod connections;
mod failures;
mod guarantees;
mod handler_kinds;
mod isolation;
mod leases;
mod logs;
mod ordering;
mod outages;
mod parked;
mod positions;
mod production;
mod routing;
mod upgrades;
mod world;
