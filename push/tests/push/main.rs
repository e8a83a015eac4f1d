//! `jetbox-push` as a real process, with a relay, both servers, and an application that each test scripts.

mod answers;
mod fence;
mod instances;
mod start;
mod targets;
mod world;
