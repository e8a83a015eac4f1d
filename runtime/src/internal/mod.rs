//! Shared between Jetbox's own crates. Not a public interface: any release may change it.

mod backoff;
mod database;
mod dial;
mod durable_name;
mod help;
mod jetstream;
mod nats_client;
mod pooler;
mod publish_ack;
mod record;
mod recovery;
mod shutdown;

pub use async_nats::jetstream::message::StreamMessage;
pub use backoff::{Backoff, delay, delay_with};
pub use database::{
    ANSWER_MARGIN, Connections, OPERATOR_LIMIT, Query, Setup, begin_sql, is_connection_lost, on_pool, row_security_sql,
};
pub use dial::{Need, dial, single, timed_out};
pub use durable_name::{DurableName, InboxTag};
pub use help::describe_metrics;
pub use jetstream::{DurableInfo, JetStream, Stream, StreamConfig, StreamInfo, StreamState};
pub use pooler::{POOLED, is_pooled};
pub use publish_ack::PublishAck;
pub use record::{REPORT_LIFE, TroubleReport, ask_for_trouble};
pub use recovery::{Program, Recovery, process_name};
pub use shutdown::until_deadline;

pub use crate::cause::{Cause, Server};
pub use crate::describe::{describe, with_remedy};
pub use crate::health::{PATIENCE, Pulse, Running};
pub use crate::tls::Tls;
pub use crate::trouble::{STEP_DOWN_AFTER, Trouble, Troubles, Work};
