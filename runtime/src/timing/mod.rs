//! Delays between retries, and the deadline of a shutdown.

mod backoff;
mod shutdown;

pub use backoff::{Backoff, delay, delay_with};
pub use shutdown::until_deadline;
