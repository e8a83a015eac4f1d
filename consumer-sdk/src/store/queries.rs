//! The single statements of the tasks other than workers. None reads more for what is held.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::postgres::{Query, is_connection_lost};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, FromRow};
use uuid::Uuid;

use super::connection::Store;
use super::sql::{Committed, column, in_time, seconds};
use crate::inbound::Received;

const PRUNE_BATCH: i32 = 1000;

#[derive(Clone)]
pub(crate) struct Queries(Store);

#[derive(FromRow)]
pub(crate) struct DueRow {
    /// Its event type, and whether it has failed before.
    pub kind: String,
    pub message_id: String,
    pub partition: i32,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub bytes: i32,
}

#[derive(FromRow)]
pub(crate) struct LoadedRow {
    /// Which of the messages asked for this one is, or follows, from 1.
    pub run: i64,
    /// Its place in that run, from 0.
    pub place: i64,
    /// False if it is dead, or waits for a time or for a handler. The run ends before it then.
    pub may_run: bool,
    pub message_id: String,
    pub body: Vec<u8>,
    pub stream_sequence: i64,
    pub enqueued_at: DateTime<Utc>,
    pub delivered_at: DateTime<Utc>,
    pub traceparent: Option<String>,
    pub attempts: i32,
    pub strikes: i32,
    pub crashes: i32,
    pub running_in: Option<Uuid>,
    pub running_alone: bool,
    pub updated_at: DateTime<Utc>,
    pub seconds_since_update: f64,
    /// Of the message as it came, even if an operator has corrected its body.
    pub fingerprint: Option<i64>,
    pub is_reused: bool,
}

impl Queries {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// A statement whose `$1` is the consumer.
    fn query<'q>(&self, sql: &'static str) -> Query<'q> {
        self.0.session.query(sql)
    }

    /// If it is cancelled, the connection is closed.
    async fn rows(&self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let _turn = self.0.pool.turn_beside_workers().await;
        let mut pooled = self.0.pool.get().await?;
        let begin = AssertSqlSafe(pooled.begin_query.clone());
        let raw = pooled.raw()?;
        let transaction = async {
            raw.execute(begin).await?;
            match query.fetch_all(&mut *raw).await {
                Err(error) if is_connection_lost(&error) => Err(error),
                // After an error, this rolls back.
                rows => raw.execute("commit").await.map(|_| rows),
            }
        };
        // Whatever ended this one has probably ended the others.
        let rows = in_time(transaction).await.inspect_err(|_| self.0.pool.close_idle(|_| true))?;
        self.0.pool.put(pooled);
        rows
    }

    async fn all<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<Vec<T>> {
        self.rows(query).await?.iter().map(T::from_row).collect()
    }

    async fn one<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<T> {
        self.all(query).await?.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Says of each message whether it has an outcome.
    pub async fn known(&self, messages: &[&Received]) -> sqlx::Result<(Vec<bool>, Committed)> {
        let query = self.query("select inbox.known($1, $2, $3)").bind(column(messages, |message| message.id.as_str()));
        let (known,) = self.one(query.bind(column(messages, |message| message.fingerprint))).await?;
        Ok((known, Committed(())))
    }

    /// Up to `most` due messages of each kind, the longest due first.
    pub async fn due(&self, partitions: &[i32], skipped_kinds: &[String], most: usize) -> sqlx::Result<Vec<DueRow>> {
        let query =
            self.query("select * from inbox.due(consumer_id => $1, partitions => $2, skipped_kinds => $3, most => $4)");
        self.all(query.bind(partitions).bind(skipped_kinds).bind(most as i32)).await
    }

    /// Each of the messages `ids`, and up to this many messages and bytes of those that it holds. In no order.
    pub async fn load(&self, ids: &[&str], followers: usize, follower_bytes: usize) -> sqlx::Result<Vec<LoadedRow>> {
        let query = self.query(
            "select asked.run, place, coalesce(due_at <= now(), place > 0 and not dead) as may_run, message_id,
                 body, stream_sequence, enqueued_at, delivered_at, traceparent, attempts, strikes, crashes, running_in,
                 running_alone, updated_at, extract(epoch from now() - updated_at)::float8 as seconds_since_update,
                 fingerprint, is_reused
             from unnest($2) with ordinality asked (id, run)
             cross join lateral (
                 select m.* from inbox.parked head
                 cross join lateral (
                     select head.*, 0::bigint as place, 0::bigint as bytes
                     union all
                     select *, row_number() over earlier, sum(octet_length(body)) over earlier
                     from (select * from inbox.parked p
                           where head.holds and (p.aggregate_id, p.aggregate_type, p.consumer_id)
                                   = (head.aggregate_id, head.aggregate_type, $1)
                               and (p.rank, p.arrival) > (head.rank, head.arrival)
                           order by p.rank, p.arrival limit $3) follower
                     window earlier as (order by rank, arrival rows unbounded preceding)
                 ) m
                 where head.message_id = asked.id and head.consumer_id = $1 and m.bytes <= $4
                 offset 0
             ) m",
        );
        self.all(query.bind(ids).bind(followers as i64).bind(i64::try_from(follower_bytes).unwrap_or(i64::MAX))).await
    }

    /// One pass of `inbox.revive`, which explains the times. Returns whether dead letters still wait for the handler.
    pub async fn revive(
        &self,
        leases: &[Uuid],
        handler: &str,
        [suspect_for, worked_ago]: [Option<Duration>; 2],
        outage_limit: Duration,
    ) -> sqlx::Result<bool> {
        let query = self.query(
            "select inbox.revive($1, $2, $3, make_interval(secs => $4), make_interval(secs => $5), make_interval(secs => $6))",
        );
        let query = query.bind(leases).bind(handler).bind(suspect_for.map(seconds)).bind(worked_ago.map(seconds));
        self.one(query.bind(seconds(outage_limit))).await.map(|(is_awaited,)| is_awaited)
    }

    /// Revokes the tokens that the partition's earlier owners have handed out.
    pub async fn revoke_tokens(&self, lease: Uuid) -> sqlx::Result<()> {
        self.rows(sqlx::query("select inbox.revoke_tokens($1)").bind(lease)).await.map(drop)
    }

    /// Makes one batch of the partition's messages with no handler due, and returns whether there may be more.
    pub async fn recall_unknown(&self, lease: Uuid, parked_before: DateTime<Utc>) -> sqlx::Result<bool> {
        let query = self.query(
            "with recalled as (
                 update inbox.parked set due_at = now(), updated_at = now()
                 where consumer_id = $1 and message_id = any(array(
                     select message_id from inbox.parked
                     where consumer_id = $1 and due_at = 'infinity' and updated_at not between $3 and now() + '1s'
                         and partition = (select partition from inbox.fence($2))
                     limit 1000))
                 returning 1
             )
             select count(*) = 1000 from recalled",
        );
        self.one(query.bind(lease).bind(parked_before)).await.map(|(more,)| more)
    }

    /// How far the database's clock has been set back during this membership.
    pub fn clock_set_back(&self) -> TimeDelta {
        self.0.session.clock_set_back()
    }

    /// Brings retries forward that a clock which was set back has put off: those of `partitions` by `step`, and any
    /// that were last written at a time that is still to come. A message that has not failed has nothing to wait for.
    pub async fn follow_clock(&self, partitions: &[i32], step: TimeDelta) -> sqlx::Result<()> {
        let query = self.query(
            "update inbox.parked
             set due_at = case when last_error is null then now()
                     else due_at - greatest(updated_at - now(), make_interval(secs => $3)) end,
                 updated_at = least(updated_at, now())
             where consumer_id = $1 and message_id = any(array(
                 select message_id from inbox.parked
                 where consumer_id = $1 and nullif(due_at, 'infinity') > now()
                     and (last_error is null or updated_at > now() + '1s' or ($3 > 0 and partition = any($2)))
                 for update skip locked))",
        );
        self.rows(query.bind(partitions).bind(step.as_seconds_f64())).await.map(drop)
    }

    /// When the oldest retrying or held message was enqueued.
    pub async fn oldest_parked(&self, partitions: &[i32]) -> sqlx::Result<Option<DateTime<Utc>>> {
        let query = self.query(
            "select min((select enqueued_at from inbox.parked
                         where consumer_id = $1 and partition = number and not dead and enqueued_at > '-infinity'
                         order by enqueued_at limit 1))
             from unnest($2) number",
        );
        self.one(query.bind(partitions)).await.map(|(oldest,)| oldest)
    }

    /// Whether the inbox has an outcome for the id, or has it parked.
    pub async fn has_message(&self, id: &str) -> sqlx::Result<bool> {
        let query = self.query(
            "select exists (select from inbox.outcome where message_id = $2 and consumer_id = $1)
                 or exists (select from inbox.parked where message_id = $2 and consumer_id = $1)",
        );
        self.one(query.bind(id)).await.map(|(has,)| has)
    }

    /// Records that the partition is stopped at a gap that reaches up to `through`, unless an operator has accepted the
    /// `missing` number. Otherwise it clears the record. Returns up to where gaps are accepted.
    pub async fn note_gap(&self, lease: Uuid, missing: i64, through: i64) -> sqlx::Result<i64> {
        let query = self.query(
            "update inbox.partition
             set gap_through = case when $3 > accepted_through then $4 end,
                 gap_at = case when $3 > accepted_through then coalesce(gap_at, now()) end
             from inbox.consumer c
             where c.id = $1 and consumer_id = $1 and partition = (select partition from inbox.fence($2))
             returning accepted_through",
        );
        self.one(query.bind(lease).bind(missing).bind(through)).await.map(|(accepted,)| accepted)
    }

    /// Records that the history which a new or reset consumer gets begins at this time. False if that was known.
    pub async fn note_history(&self, from: DateTime<Utc>) -> sqlx::Result<bool> {
        let query = self
            .query("update inbox.consumer set history_from = $2 where id = $1 and history_from is null returning true");
        Ok(!self.rows(query.bind(from)).await?.is_empty())
    }

    /// Deletes one batch of outcomes, and returns whether there may be more.
    pub async fn prune(&self, retention: Duration) -> sqlx::Result<bool> {
        let query = self.query("select inbox.prune($1, make_interval(secs => $2), $3) = $3");
        self.one(query.bind(seconds(retention)).bind(PRUNE_BATCH)).await.map(|(more,)| more)
    }
}
