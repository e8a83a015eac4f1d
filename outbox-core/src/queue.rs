use std::time::Duration;

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, PgExecutor};

use crate::Error;

/// A queue's settings, for `outbox.create_queue`. A setting that is not given keeps its value, or starts at its default.
///
/// ```no_run
/// # async fn start(pool: sqlx::PgPool) -> Result<(), jetbox_core::Error> {
/// jetbox_core::Queue::new("orders").owner("team-orders").replicas(3).create(&pool).await
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "nothing happens until `create` is called"]
pub struct Queue {
    /// A JSON object with the arguments that have been given. Durations are in seconds.
    arguments: Value,
}

impl Queue {
    /// `name` is 1 to 64 of `a-z 0-9 _ -`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { arguments: json!({ "name": name.into() }) }
    }

    fn with(mut self, argument: &str, value: impl Into<Value>) -> Self {
        self.arguments[argument] = value.into();
        self
    }

    /// How many instances of one consumer can share the work: 1 to 256, by default 16. Only `jetbox queue grow` changes it.
    pub fn partitions(self, count: u16) -> Self {
        self.with("partitions", count)
    }

    /// How many JetStream nodes keep the stream: 1 to 5, by default 1.
    pub fn replicas(self, count: u8) -> Self {
        self.with("replicas", count)
    }

    /// Whom to call about this queue.
    pub fn owner(self, owner: impl Into<String>) -> Self {
        self.with("owner", owner.into())
    }

    /// The largest payload that `enqueue` accepts, by default 512 KiB. The broker's `max_payload` must leave room.
    pub fn max_payload_bytes(self, bytes: u32) -> Self {
        self.with("max_payload_bytes", bytes)
    }

    /// How long a published message stays in the outbox, at least: it also stays until every known consumer has it. By
    /// default 3 days.
    pub fn outbox_retention(self, retention: Duration) -> Self {
        self.with("outbox_retention", retention.as_secs_f64())
    }

    /// How long the outbox keeps a message, at most, for a consumer that is behind. That consumer then stops at a gap.
    /// By default zero, which is no limit.
    pub fn max_retention(self, retention: Duration) -> Self {
        self.with("max_retention", retention.as_secs_f64())
    }

    /// How long a message stays on the stream, read or not. By default 7 days.
    pub fn stream_retention(self, retention: Duration) -> Self {
        self.with("stream_retention", retention.as_secs_f64())
    }

    /// The size at which the stream takes no more, and messages wait in the outbox. By default 0, which is no limit.
    pub fn stream_max_bytes(self, bytes: u64) -> Self {
        self.with("stream_max_bytes", bytes.min(i64::MAX as u64))
    }

    /// How many messages may wait for the relay, or for any one consumer, before [`pressure`](crate::pressure) says to
    /// slow down. By default 100,000; 0 is never.
    pub fn max_backlog(self, messages: u64) -> Self {
        self.with("max_backlog", messages.min(i64::MAX as u64))
    }

    /// How old the oldest waiting message may be before [`pressure`](crate::pressure) says to slow down. By default 10
    /// minutes; zero is never.
    pub fn max_age(self, age: Duration) -> Self {
        self.with("max_age", age.as_secs_f64())
    }

    /// Creates the queue, or changes the settings that were given. Safe to call at every start.
    pub async fn create(self, database: impl PgExecutor<'_>) -> Result<(), Error> {
        // Only a `do` block can change the isolation level of its own transaction, and a block takes no parameters.
        // So the arguments go into the SQL as hex digits, which cannot break out of their quotes.
        let settings: String = self.arguments.to_string().bytes().map(|byte| format!("{byte:02x}")).collect();
        let block = format!(
            "do $$
             declare
                 s json := convert_from(decode('{settings}', 'hex'), 'UTF8');
             begin
                 -- Only if the caller has no transaction open. At read committed, concurrent calls wait and do not fail.
                 if now() = statement_timestamp() and current_setting('transaction_isolation') <> 'read committed' then
                     commit;
                     set transaction isolation level read committed;
                 end if;
                 perform outbox.create_queue(s->>'name', (s->>'partitions')::integer, (s->>'replicas')::integer,
                     s->>'owner', (s->>'max_payload_bytes')::integer,
                     justify_hours(make_interval(secs => (s->>'outbox_retention')::float8)),
                     justify_hours(make_interval(secs => (s->>'stream_retention')::float8)),
                     (s->>'stream_max_bytes')::bigint, (s->>'max_backlog')::bigint,
                     make_interval(secs => (s->>'max_age')::float8),
                     justify_hours(make_interval(secs => (s->>'max_retention')::float8)));
             end
             $$"
        );
        database.execute(AssertSqlSafe(block)).await?;
        Ok(())
    }
}
