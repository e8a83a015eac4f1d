//! The consumer's SQL. [`Store`] runs single statements for the term; a [`Link`] runs one worker's transactions.

mod leases;
mod link;
mod messages;
mod registration;
mod rehearsal;

use std::collections::HashSet;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_runtime::internal::{Connections, Query};
pub(crate) use leases::{Lease, Roster};
pub(crate) use link::Link;
pub(crate) use messages::{Claim, Claimed, Setback, Wait};
pub(crate) use registration::{add_partitions, register};
pub(crate) use rehearsal::{claim_alone, prove_alive};
use uuid::Uuid;

use crate::instance::Instance;

const DEADLINE: Duration = Duration::from_secs(5);
const PRUNE_BATCH: i32 = 1000;

/// Proof that a message's outcome is in the database. Only this module can make one, and an ack needs it.
pub(crate) struct Committed(());

/// Nothing here sets session state, so it all works through a pooler in transaction mode.
pub(crate) struct Store {
    /// The term's row in `inbox.instance`.
    pub id: Uuid,
    consumer_id: i32,
    lease: Duration,
    /// How many renewals have succeeded.
    beat: AtomicI64,
    /// Renewals and checkpoints. It is never replaced, so a checkpoint is never written across a restart.
    session: Connections,
    others: Connections,
}

#[derive(sqlx::FromRow)]
pub(crate) struct DueRow {
    pub message_id: String,
    pub partition: i32,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
}

/// Whether the partition has another owner now.
pub(crate) fn is_fenced(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "JB001")
}

/// As the argument of `make_interval(secs => ...)`, and small enough to add to any time.
fn seconds(duration: Duration) -> f64 {
    duration.as_secs_f64().min(100.0 * 365.0 * 86400.0)
}

impl Store {
    pub async fn connect(instance: &Instance) -> sqlx::Result<Self> {
        Ok(Self {
            id: Uuid::new_v4(),
            consumer_id: instance.consumer_id,
            lease: instance.settings.lease,
            beat: AtomicI64::new(0),
            session: Connections::session(&instance.pool, jetbox_runtime::internal::Setup::EachStatement(""), DEADLINE)
                .await?,
            others: Connections::pool(&instance.pool, jetbox_runtime::internal::Setup::EachStatement(""), 2, DEADLINE),
        })
    }

    pub async fn session_lost(&self) {
        self.session.lost().await;
    }

    /// A statement whose `$1` is the consumer.
    fn query<'q>(&self, sql: &'static str) -> Query<'q> {
        sqlx::query(sql).bind(self.consumer_id)
    }

    /// Those of `ids` that have an outcome.
    pub async fn known(&self, ids: Vec<&str>) -> sqlx::Result<(HashSet<String>, Committed)> {
        let query = self.query("select inbox.known($1, $2)");
        let (known,): (Vec<String>,) = self.others.one(query.bind(ids)).await?;
        Ok((known.into_iter().collect(), Committed(())))
    }

    pub async fn due(
        &self,
        partitions: &[i32],
        except_ids: &[String],
        except_types: &[&str],
        limit: usize,
    ) -> sqlx::Result<Vec<DueRow>> {
        let query = self.query(
            "select message_id, partition, aggregate_type, aggregate_id from inbox.parked
             where consumer_id = $1 and due_at <= now() and partition = any($2) and message_id <> all($3)
                 and coalesce(event_type, '') <> all($4)
             order by due_at limit $5",
        );
        self.others.all(query.bind(partitions).bind(except_ids).bind(except_types).bind(limit as i64)).await
    }

    /// The due message of this type that is least likely to be a bad one: the least tried, and of those the latest.
    pub async fn probe(&self, partitions: &[i32], event_type: &str) -> sqlx::Result<Option<DueRow>> {
        let query = self.query(
            "select message_id, partition, aggregate_type, aggregate_id from inbox.parked
             where consumer_id = $1 and due_at <= now() and partition = any($2) and event_type = $3
             order by attempts, arrival desc limit 1",
        );
        self.others.optional(query.bind(partitions).bind(event_type)).await
    }

    /// When the oldest retrying or held message was enqueued.
    pub async fn oldest_parked(&self, partitions: &[i32]) -> sqlx::Result<Option<DateTime<Utc>>> {
        let query = self.query(
            "select min(enqueued_at) from inbox.parked where consumer_id = $1 and partition = any($2) and not dead",
        );
        self.others.one(query.bind(partitions)).await.map(|(oldest,)| oldest)
    }

    /// Ends the sessions that are in a transaction under this name, so that their locks are freed now.
    async fn terminate(&self, application_name: &str) -> sqlx::Result<()> {
        let query = sqlx::query(
            "select pg_terminate_backend(pid) from pg_stat_activity
             where application_name = $1 and usename = current_user",
        );
        self.others.execute(query.bind(application_name)).await
    }

    /// Deletes one batch of outcomes, and returns whether there may be more.
    pub async fn prune(&self, retention: Duration) -> sqlx::Result<bool> {
        let query = self.query("select inbox.prune($1, make_interval(secs => $2), $3) = $3");
        self.others.one(query.bind(seconds(retention)).bind(PRUNE_BATCH)).await.map(|(more,)| more)
    }
}
