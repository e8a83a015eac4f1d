//! The SDK, against real servers and a relay. Tests that kill or freeze a process are in `bench`.

mod breaker;
mod brokers;
mod connections;
mod failures;
mod groups;
mod guarantees;
mod handler_kinds;
mod headers;
mod idle;
mod isolation;
mod leases;
mod logs;
mod ordering;
mod outages;
mod parked;
mod pooled;
mod positions;
mod production;
mod repairs;
mod retention_model;
mod reused_ids;
mod routing;
mod several_queues;
mod several_types;
mod upgrades;
mod world;
