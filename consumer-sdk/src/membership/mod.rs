//! An instance among its consumer's others. This is the only module that knows all of the rest.

mod instance;
mod member;
mod run;
mod share;
mod shared;
mod tasks;
