use std::time::Duration;

use serde_json::json;
use sqlx::{AssertSqlSafe, PgExecutor};

use crate::Error;

/// A queue's settings, for `outbox.create_queue`. One that is not given keeps its value, or starts at its default.
///
/// ```no_run
/// # async fn start(pool: sqlx::PgPool) -> Result<(), jetbox_core::Error> {
/// jetbox_core::Queue::new("orders").owner("team-orders").replicas(3).create(&pool).await
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing happens until `create` is called"]
pub struct Queue {
    name: String,
    partitions: Option<u16>,
    replicas: Option<u8>,
    owner: Option<String>,
    max_payload_bytes: Option<u32>,
    outbox_retention: Option<Duration>,
    stream_retention: Option<Duration>,
    stream_max_bytes: Option<u64>,
    max_backlog: Option<u64>,
    max_age: Option<Duration>,
    max_retention: Option<Duration>,
}

impl Queue {
    /// `name` is 1 to 64 of `a-z 0-9 _ -`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            partitions: None,
            replicas: None,
            owner: None,
            max_payload_bytes: None,
            outbox_retention: None,
            stream_retention: None,
            stream_max_bytes: None,
            max_backlog: None,
            max_age: None,
            max_retention: None,
        }
    }

    /// How many instances of one consumer can share the work: 1 to 256, by default 16. Only `jetbox queue grow` changes it.
    pub fn partitions(mut self, count: u16) -> Self {
        self.partitions = Some(count);
        self
    }

    /// How many JetStream nodes keep the stream: 1 to 5, by default 1.
    pub fn replicas(mut self, count: u8) -> Self {
        self.replicas = Some(count);
        self
    }

    /// Whom to call about this queue.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// The largest payload that `enqueue` accepts, by default 512 KiB. The broker's `max_payload` must leave room.
    pub fn max_payload_bytes(mut self, bytes: u32) -> Self {
        self.max_payload_bytes = Some(bytes);
        self
    }

    /// How long a published message stays in the outbox, at least: it also stays until every known consumer has it. By
    /// default 3 days.
    pub fn outbox_retention(mut self, retention: Duration) -> Self {
        self.outbox_retention = Some(retention);
        self
    }

    /// How long the outbox keeps a message, at most, for a consumer that is behind. That consumer then stops at a gap.
    /// By default zero, which is no limit.
    pub fn max_retention(mut self, retention: Duration) -> Self {
        self.max_retention = Some(retention);
        self
    }

    /// How long a message stays on the stream, read or not. By default 7 days.
    pub fn stream_retention(mut self, retention: Duration) -> Self {
        self.stream_retention = Some(retention);
        self
    }

    /// The size at which the stream takes no more, and messages wait in the outbox. By default 0, which is no limit.
    pub fn stream_max_bytes(mut self, bytes: u64) -> Self {
        self.stream_max_bytes = Some(bytes);
        self
    }

    /// How many messages may wait for the relay, or for any one consumer, before [`pressure`](crate::pressure) says to
    /// slow down. By default 100,000; 0 is never.
    pub fn max_backlog(mut self, messages: u64) -> Self {
        self.max_backlog = Some(messages);
        self
    }

    /// How old the oldest of those may be. By default 10 minutes; zero is never.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.max_age = Some(age);
        self
    }

    /// Creates the queue, or changes the settings that were given. Safe to call at every start.
    pub async fn create(self, database: impl PgExecutor<'_>) -> Result<(), Error> {
        let seconds = |duration: Option<Duration>| duration.map(|duration| duration.as_secs_f64());
        let bigint = |number: Option<u64>| number.map(|number| i64::try_from(number).unwrap_or(i64::MAX));
        let settings = json!([
            self.name,
            self.partitions,
            self.replicas,
            self.owner,
            self.max_payload_bytes,
            seconds(self.outbox_retention),
            seconds(self.stream_retention),
            bigint(self.stream_max_bytes),
            bigint(self.max_backlog),
            seconds(self.max_age),
            seconds(self.max_retention),
        ]);
        // Only a block can change the level of its own transaction, and it takes no parameters. Hex digits stay text.
        let settings: String = settings.to_string().bytes().map(|byte| format!("{byte:02x}")).collect();
        let block = format!(
            "do $$
             declare
                 s json := convert_from(decode('{settings}', 'hex'), 'UTF8');
             begin
                 -- Outside the caller's transaction. At this level, calls wait for each other.
                 if now() = statement_timestamp() and current_setting('transaction_isolation') <> 'read committed' then
                     commit;
                     set transaction isolation level read committed;
                 end if;
                 perform outbox.create_queue(s->>0, (s->>1)::integer, (s->>2)::integer, s->>3, (s->>4)::integer,
                     justify_hours(make_interval(secs => (s->>5)::float8)),
                     justify_hours(make_interval(secs => (s->>6)::float8)),
                     (s->>7)::bigint, (s->>8)::bigint, make_interval(secs => (s->>9)::float8),
                     justify_hours(make_interval(secs => (s->>10)::float8)));
             end
             $$"
        );
        database.execute(AssertSqlSafe(block)).await?;
        Ok(())
    }
}
