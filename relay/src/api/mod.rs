//! The public types.

mod error;
mod failed;
mod relay;

pub use error::Error;
pub use failed::{FailedPublish, FailedPublishes};
pub use relay::{Relay, Wake};
