//! The `jetbox-relay` binary, against real servers.

mod delays;
mod encodings;
mod failures;
mod guarantees;
mod idle;
mod leadership;
mod losses;
mod outages;
mod program;
mod pruning;
mod repair;
mod restores;
mod retention;
mod streams;
mod unchecked;
mod wake;
mod world;
