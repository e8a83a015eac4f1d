//! Runs an instance as one of its consumer's members: it keeps a lease, takes a share of the partitions, and starts
//! the tasks. This is the only module that knows all of the others.

mod member;
mod run;
mod share;
mod tasks;
