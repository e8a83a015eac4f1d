//! Private PostgreSQL and NATS servers on loopback, for `jetbox dev` and `jetbox-testkit`.
//!
//! This is no public interface: any release may change it. Tests of your own should use `jetbox-testkit`.
//!
//! [`postgres`] and [`nats`] find the programs and make their commands. A [`Child`] runs one, and a [`Scratch`] folder
//! holds its files. Neither outlives this process, however that ends.
#![doc(hidden)]

mod child;
pub mod nats;
mod port;
pub mod postgres;
mod programs;
mod scratch;
mod will;

pub use child::Child;
pub use nix::sys::signal::Signal;
pub use port::{free_port, is_free};
pub use programs::on_path;
pub use scratch::Scratch;
