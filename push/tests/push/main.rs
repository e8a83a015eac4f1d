//! `jetbox-push` as a real process, with a relay, both servers, and an application that each test scripts.

mod answers;
mod binary;
mod claims;
mod fence;
mod foreign;
mod frameworks;
mod instances;
mod outages;
mod pipe;
mod start;
mod targets;
mod tenants;
mod tls;
mod wire;
mod world;
