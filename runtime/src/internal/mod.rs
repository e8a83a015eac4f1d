//! Shared between Jetbox's own crates. Not a public interface: any release may change it.

mod backoff;
mod database;
mod durable_name;
mod jetstream;
mod progress;

pub use backoff::{Backoff, delay};
pub use database::{Connections, Query, is_connection_lost, is_passing, timed_out, wait_for_schema};
pub use durable_name::DurableName;
pub use jetstream::{DurableInfo, JetStream, Stream, StreamConfig, StreamInfo, StreamState};

pub use progress::{Place, Progress};

pub use crate::health::{Pulse, Running};

/// How this process appears in reports.
pub fn process_name() -> String {
    format!("{}:{}", gethostname::gethostname().to_string_lossy(), std::process::id())
}
