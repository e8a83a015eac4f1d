use chrono::{DateTime, Utc};
use jetbox_core::Schema;
use serde::Serialize;
use sqlx::PgPool;

/// The `inbox` schema, which belongs in the consumer's database.
pub static INBOX: Schema = Schema::new("inbox", "jetbox migrate --inbox", sqlx::migrate!("./migrations"));

/// What an operator can do in a consumer's database. It works while consumers are down; a running one notices a
/// change within a second. `actor` and `reason` are kept in `inbox.action`.
#[derive(Debug, Clone)]
pub struct Inbox {
    pub(crate) pool: PgPool,
}

/// A message that a consumer has given up on.
#[derive(Debug, Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetter {
    /// Pass the last one to [`Inbox::dead_letters`] for the next page.
    #[serde(skip)]
    pub cursor: i64,
    /// The consumer that it is dead for. Others may have processed it.
    pub consumer: String,
    /// The queue that it came from.
    pub queue: String,
    /// Its id, or `sha256:...` for bytes that are not an envelope. Those have none of the next four fields.
    pub message_id: String,
    /// The type of its event.
    pub event_type: Option<String>,
    /// The type of its aggregate.
    pub aggregate_type: Option<String>,
    /// The id of its aggregate.
    pub aggregate_id: Option<String>,
    /// Its correlation id, if it has one.
    pub correlation_id: Option<String>,
    /// Its tenant, if the consumer names a tenant header. It is empty for a message without that header.
    pub tenant: Option<String>,
    /// How often it was tried.
    pub attempts: i32,
    /// The last error.
    pub error: String,
    /// When the producer enqueued it.
    pub enqueued_at: DateTime<Utc>,
    /// When it became a dead letter.
    pub failed_at: DateTime<Utc>,
    /// How many later messages of the aggregate wait behind it.
    pub held: i64,
    /// It is not dead yet. Only [`DeadLetterFilter::retrying`] lists these.
    pub retrying: bool,
}

/// One run of a handler.
#[derive(Debug, Clone, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Attempt {
    /// 1 for the first.
    pub number: i32,
    /// When the handler began.
    pub started_at: DateTime<Utc>,
    /// When its result was recorded.
    pub finished_at: DateTime<Utc>,
    /// The host and process, unless the process died.
    pub instance: Option<String>,
    /// `None` for the attempt that succeeded.
    pub error: Option<String>,
}

/// Which dead letters to list. The default is all of them.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeadLetterFilter {
    /// Only this consumer's.
    pub consumer: Option<String>,
    /// Only those from this queue.
    pub queue: Option<String>,
    /// Only those with one of these as their message id or aggregate id.
    pub ids: Vec<String>,
    /// Only this event type, in any letter case.
    pub event_type: Option<String>,
    /// Only this tenant's, exactly as the header has it. An empty name means the messages without the header.
    pub tenant: Option<String>,
    /// Only those whose error contains this, in any letter case.
    pub error_contains: Option<String>,
    /// Only those that died at this time or later.
    pub since: Option<DateTime<Utc>>,
    /// Only those that died before this time.
    pub until: Option<DateTime<Utc>>,
    /// Also the messages that have failed and are still being retried, or that wait for a handler.
    pub retrying: bool,
}

/// How far to rewind a consumer. Messages that have an outcome are absorbed as duplicates.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Rewind {
    pub(crate) since: Option<DateTime<Utc>>,
    pub(crate) rerun_ignored: bool,
}

impl Rewind {
    /// To the consumer's [`Start`](crate::Start). No rewind reaches further back.
    pub fn to_start() -> Self {
        Self { since: None, rerun_ignored: false }
    }

    /// To the messages enqueued at this time.
    pub fn to(time: DateTime<Utc>) -> Self {
        Self { since: Some(time), rerun_ignored: false }
    }

    /// Also forgets that messages were ignored, so that handlers added since then get them, out of order.
    pub fn rerun_ignored(self) -> Self {
        Self { rerun_ignored: true, ..self }
    }
}

// Its requests are in `store::operator`, with the other SQL.
impl Inbox {
    /// For the inbox in this database.
    pub fn new(pool: PgPool) -> Self {
        Self { pool }
    }
}
