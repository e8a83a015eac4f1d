//! The public types.

mod error;
mod failed;
mod pooler;
mod relay;

pub use error::Error;
pub use failed::{FailedPublish, FailedPublishes};
pub use pooler::check_connection;
pub(crate) use pooler::is_pooled;
pub use relay::{Relay, Wake};
