//! What was seen of a deployment, and what could not be. The diagnosis works from this alone.

use chrono::{DateTime, Utc};
use jetbox_runtime::trouble::{Cause, Trouble};
use serde::Serialize;

use super::finding::Finding;
use super::queues::Queue;
use super::{LATE_AFTER_SECONDS, Verdict};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub verdict: Verdict,
    /// When the servers were first asked.
    pub sampled_at: DateTime<Utc>,
    pub queues: Vec<QueueStatus>,
    /// The findings that are not about one queue.
    pub findings: Vec<Finding>,
    /// Why a database that was named could not be read.
    pub not_checked: Vec<String>,
    /// Why no producer's database could be read, and so why there are no queues here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStatus {
    #[serde(flatten)]
    pub queue: Queue,
    #[serde(flatten)]
    pub backlog: Backlog,
    pub stream: Option<StreamStatus>,
    pub consumers: Vec<ConsumerStatus>,
    pub findings: Vec<Finding>,
    /// The finding that explains why messages wait to be published, if any does.
    #[serde(skip)]
    pub cause: Option<Finding>,
    /// Why the broker did not say whether there is a stream.
    #[serde(skip)]
    pub broker_unread: Option<Unread>,
    #[serde(skip)]
    pub database: DatabaseState,
    /// What the relays have reported.
    #[serde(skip)]
    pub troubles: Vec<Reported>,
}

#[derive(Default, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Backlog {
    pub pending: i64,
    /// There are too many to count, so positions were counted, some of which may have been rolled back.
    pub pending_is_estimate: bool,
    pub oldest_pending_seconds: Option<f64>,
    pub failed: i64,
    /// The messages that wait behind failed ones of their aggregates.
    pub held: i64,
    pub held_is_at_least: bool,
    /// It rises by one for each enqueue, rolled back or not.
    pub last_position: i64,
    /// Why producers are being asked to slow down.
    pub slow_down: Option<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StreamStatus {
    pub name: String,
    pub messages: u64,
    pub bytes: u64,
    /// From 0 to 1, if the stream has a size limit.
    pub fill: Option<f64>,
    /// How far back it reaches.
    pub history_seconds: Option<f64>,
    pub last_sequence: u64,
    pub lossy_settings: Vec<&'static str>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerStatus {
    pub name: String,
    /// Its name, with its database if another consumer of the queue has that name.
    pub title: String,
    /// How many messages the outbox keeps for it, past `outbox_retention`.
    pub kept_in_outbox: i64,
    /// A copy of its database reports under the same identity.
    #[serde(skip)]
    pub is_shared: bool,
    /// Published messages that it has not settled, and its tenants' parked backlog. Null if the broker could not be asked.
    pub lag: Option<u64>,
    /// It has no durables to count them, and there were too many to count here.
    pub lag_is_at_least: bool,
    /// Null if its database was not given, or could not be read.
    pub inbox: Option<InboxStatus>,
    pub findings: Vec<Finding>,
    /// The finding that explains why messages wait for it, if any does.
    #[serde(skip)]
    pub cause: Option<Finding>,
    /// From enqueue, of the oldest message that it had not settled at its last report. Set if its database fails.
    #[serde(skip)]
    pub oldest_unreported_seconds: Option<f64>,
    /// Why there is no `inbox`.
    #[serde(skip)]
    pub inbox_unread: Option<Unread>,
    /// Why there is no `lag`, though there is a stream.
    #[serde(skip)]
    pub lag_unread: Option<String>,
    /// Why the broker did not list the durables. The checkpoints then stand in for them. `None` too after an instance
    /// has joined, because a healthy cluster lists none while they are being replaced.
    #[serde(skip)]
    pub durables_unread: Option<String>,
    #[serde(skip)]
    pub database: DatabaseState,
    #[serde(skip)]
    pub troubles: Vec<Reported>,
}

/// The fields about parked messages and event types are read from `inbox.summarize` and `inbox.event_types`. The others
/// are filled in afterwards.
#[derive(Default, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
#[sqlx(default)]
pub struct InboxStatus {
    pub owner: Option<String>,
    pub instances: i64,
    pub paused: bool,
    /// A job that has begun and not ended: `reset` or `import`. It reads nothing meanwhile.
    pub unfinished: Option<String>,
    /// Until the queue's `max_retention` ends for the oldest message that it lacks. Null if there is no such limit.
    pub expires_in_seconds: Option<f64>,
    pub latency_objective_seconds: Option<f64>,
    /// From enqueue, of what is unread, retrying or held.
    pub oldest_unprocessed_seconds: Option<f64>,
    pub retrying: i64,
    pub held: i64,
    pub dead: i64,
    pub oldest_dead_seconds: Option<f64>,
    pub top_error: Option<String>,
    pub latest_error: Option<String>,
    /// Those of the dead letters that died in an outage, and get another try once their handler works.
    pub dead_of_outage: i64,
    /// Messages whose claim has committed, though the application answered with an error.
    pub claimed_but_failed: i64,
    /// The latest of those answers.
    #[serde(skip)]
    pub failed_claim_answer: Option<String>,
    pub paused_at: Option<DateTime<Utc>>,
    /// Who has paused it, and why.
    pub paused_by: Option<String>,
    /// Each unfinished import, described by its ids.
    #[serde(skip)]
    pub imports: Vec<String>,
    #[serde(skip)]
    #[sqlx(flatten)]
    pub types: Types,
    /// Null unless the consumer names a tenant header.
    #[sqlx(skip)]
    pub tenants: Option<Tenants>,
    /// Over the last ten seconds.
    pub resolved_per_second: f64,
    /// The partitions that are stopped before a message that is gone for good, until an operator accepts that.
    pub partitions_at_gap: Vec<i32>,
    /// For how long the first of them has been stopped.
    pub seconds_since_expiry: Option<f64>,
    /// For a new consumer that could not start as far back as it asked: how far back the history reached.
    pub history_from: Option<DateTime<Utc>>,
    /// Like `oldest_unprocessed_seconds`, but without the time in the outbox.
    #[serde(skip)]
    pub longest_wait_seconds: Option<f64>,
    /// From enqueue, of what is retrying or held.
    #[serde(skip)]
    pub oldest_parked_seconds: Option<f64>,
    #[serde(skip)]
    pub dead_letter_objective_seconds: Option<f64>,
    /// The processes that own partitions, if every partition has a live owner.
    #[serde(skip)]
    pub owners: Option<Vec<String>>,
}

/// The tenants that have messages parked.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenants {
    pub header: String,
    /// The messages that are parked only until their tenant's turn comes. They count as lag, and not as retrying or held.
    pub backlog: i64,
    /// How many tenants have such a backlog, and how many have messages that have failed.
    pub behind: i64,
    pub failing: i64,
    /// The few with the most failed messages, and then the few with the oldest backlog.
    pub worst: Vec<Tenant>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tenant {
    /// Empty for the messages that lack the header.
    pub name: String,
    pub backlog: i64,
    /// From enqueue, of the oldest message in the backlog.
    pub oldest_seconds: Option<f64>,
    pub retrying: i64,
    pub dead: i64,
    pub latest_error: Option<String>,
}

/// Event types, for spotting a misspelt one. The lists are empty unless the consumer ignores every type that it does not name.
#[derive(Default, sqlx::FromRow)]
pub struct Types {
    pub named: Vec<String>,
    /// The types among its latest outcomes and its parked messages.
    pub taken: Vec<String>,
    pub ignored: Vec<String>,
}

/// Why a server could not be asked.
#[derive(Debug, Clone)]
pub enum Unread {
    NotGiven,
    Failed(Cause, String),
}

#[derive(Default, Clone, sqlx::FromRow)]
pub struct DatabaseState {
    /// As `host:port/name`.
    pub label: String,
    pub name: String,
    /// Why the database cannot be written, if it cannot.
    pub read_only: Option<String>,
    /// Who has locked one of Jetbox's tables.
    #[sqlx(default)]
    pub lock: Option<String>,
    /// How far its clock is ahead of this machine's.
    pub clock_ahead_seconds: f64,
}

/// What a relay or an instance has said of itself.
#[derive(Clone)]
pub struct Reported {
    pub process: String,
    pub trouble: Trouble,
}

impl Status {
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.queues.iter().flat_map(QueueStatus::all_findings))
    }
}

impl QueueStatus {
    /// An objective runs from enqueue to effect, so time in the outbox counts.
    pub fn late_after(&self) -> f64 {
        self.consumers.iter().map(ConsumerStatus::late_after).fold(LATE_AFTER_SECONDS, f64::min)
    }

    pub fn consumer(&self, title: &str) -> Option<&ConsumerStatus> {
        self.consumers.iter().find(|consumer| consumer.title == title)
    }

    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(self.consumers.iter().flat_map(|consumer| &consumer.findings))
    }
}

impl DatabaseState {
    /// A clause to append to an error, if a table is locked.
    pub fn lock_in_words(&self) -> String {
        self.lock.as_ref().map_or(String::new(), |lock| format!("; {lock}"))
    }
}

impl Backlog {
    pub fn pending_in_words(&self) -> String {
        format!("{}{}", if self.pending_is_estimate { "about " } else { "" }, self.pending)
    }

    pub fn held_in_words(&self) -> String {
        at_least(self.held, self.held_is_at_least)
    }
}

impl ConsumerStatus {
    pub fn late_after(&self) -> f64 {
        self.inbox.as_ref().and_then(|inbox| inbox.latency_objective_seconds).unwrap_or(LATE_AFTER_SECONDS)
    }

    /// `-` says that nothing waits, which only the broker can confirm.
    pub fn oldest_in_words(&self) -> String {
        let oldest =
            self.inbox.as_ref().map_or(self.oldest_unreported_seconds, |inbox| inbox.oldest_unprocessed_seconds);
        let none = if self.lag.is_some() && self.inbox.is_some() { "-" } else { "?" };
        oldest.map_or(none.to_owned(), crate::output::span)
    }

    pub fn lag_in_words(&self) -> String {
        self.lag.map_or("?".to_owned(), |lag| at_least(lag, self.lag_is_at_least))
    }
}

impl Tenant {
    pub fn title(&self) -> String {
        if self.name.is_empty() { "(no tenant)".into() } else { crate::output::brief(&self.name) }
    }
}

pub fn at_least(count: impl std::fmt::Display, is_cut_off: bool) -> String {
    format!("{}{count}", if is_cut_off { "at least " } else { "" })
}

/// The words are for an unread broker, which is the only kind that is printed.
impl std::fmt::Display for Unread {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotGiven => f.write_str("give the broker with --nats-url or NATS_URL"),
            Self::Failed(_, why) => f.write_str(why),
        }
    }
}
