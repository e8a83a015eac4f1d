//! The statements of the tasks other than workers. Each runs in a transaction of its own.
//!
//! A dead letter can hold any number of later messages, so no statement here may get slower with their number.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_runtime::postgres::{Query, is_connection_lost};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, FromRow, Row};
use uuid::Uuid;

use super::connection::Store;
use super::sql::{Committed, column, in_time, seconds};
use crate::inbound::Received;

const PRUNE_BATCH: i32 = 5000;

/// A parked message that is due, without its body.
#[derive(FromRow)]
pub(crate) struct DueRow {
    /// Its tenant, its event type, and whether it has failed before. Each kind gets its own share of memory.
    pub kind: String,
    /// If it has a tenant, how many tenants' kinds share the page's messages.
    pub sharing: Option<i32>,
    pub message_id: String,
    #[sqlx(try_from = "i32")]
    pub partition: u16,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    #[sqlx(try_from = "i32")]
    pub bytes: usize,
}

/// Which of the tenants' due messages to look for: up to `messages`, divided among up to `kinds` kinds after `after`.
pub(crate) struct TenantPage<'a> {
    pub after: &'a str,
    pub kinds: usize,
    pub messages: usize,
}

/// A parked message in a *run*, which is a due message followed by the messages that it holds.
#[derive(FromRow)]
pub(crate) struct LoadedRow {
    /// Which run it is in: the place of that run's first message among the ids asked for, from 1.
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
    /// The hash of the event as it arrived, even if an operator has corrected its body since.
    pub fingerprint: Option<i64>,
    pub is_reused: bool,
}

impl Store {
    /// If this is cancelled, the connection is closed, which ends its transaction.
    pub(super) async fn rows(&self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let _turn = self.pool.turn_beside_workers().await;
        let mut pooled = self.pool.get().await?;
        let begin = AssertSqlSafe(pooled.begin_query.clone());
        let raw = pooled.raw()?;
        let transaction = async {
            raw.execute(begin).await?;
            match query.fetch_all(&mut *raw).await {
                Err(error) if is_connection_lost(&error) => Err(error),
                // After an error, `commit` rolls back.
                rows => raw.execute("commit").await.map(|_| rows),
            }
        };
        // Whatever ended this connection has probably ended the idle ones too.
        let rows = in_time(transaction).await.inspect_err(|_| self.pool.close_idle(|_| true))?;
        self.pool.put(pooled);
        rows
    }

    pub(super) async fn all<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<Vec<T>> {
        self.rows(query).await?.iter().map(T::from_row).collect()
    }

    pub(super) async fn one<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<T> {
        self.all(query).await?.pop().ok_or(sqlx::Error::RowNotFound)
    }

    /// Returns for each message whether it has an outcome, and the proof that allows acknowledging those.
    pub async fn known(&self, messages: &[&Received]) -> sqlx::Result<(Vec<bool>, Committed)> {
        let query =
            self.session.query("select inbox.known($1, $2, $3)").bind(column(messages, |message| message.id.as_str()));
        let (known,) = self.one(query.bind(column(messages, |message| message.fingerprint))).await?;
        Ok((known, Committed(())))
    }

    /// Up to `most` due messages of each kind that has no tenant, and a page of the others. The longest due come first.
    ///
    /// It leaves out messages that fell due before `since`, and also returns the `since` for the next search. That allows
    /// two seconds for a message's commit.
    pub async fn due(
        &self,
        partitions: &[i32],
        skipped_kinds: &[String],
        most: usize,
        page: TenantPage<'_>,
        since: Option<DateTime<Utc>>,
    ) -> sqlx::Result<(Vec<DueRow>, Option<DateTime<Utc>>)> {
        let query = self.session.query(
            "with first as materialized (
                 select min(due_at) as due_at from inbox.parked
                 where consumer_id = $1 and due_at >= least(coalesce($8, '-infinity'), now() - interval '2s')
             )
             select least(first.due_at, now() - interval '2s') as since, due.* from first left join lateral (
                 select *, null::integer as sharing
                 from inbox.due(consumer_id => $1, partitions => $2, skipped_kinds => $3, most => $4, since => first.due_at)
                 where first.due_at <= now()
                 union all
                 select * from inbox.due_of_tenants(consumer_id => $1, partitions => $2, skipped_kinds => $3, after => $5,
                     most_kinds => $6, most => $7, since => first.due_at)
                 where first.due_at <= now()) due on true",
        );
        let query = query.bind(partitions).bind(skipped_kinds).bind(most as i32).bind(page.after);
        let rows = self.rows(query.bind(page.kinds as i32).bind(page.messages as i32).bind(since)).await?;
        let due = rows.iter().filter(|row| row.get::<Option<&str>, _>("kind").is_some()).map(DueRow::from_row);
        Ok((due.collect::<sqlx::Result<_>>()?, rows.first().map(|row| row.get("since"))))
    }

    /// Loads the messages `ids`, each with up to `followers` messages and `follower_bytes` of those that it holds. The
    /// rows come in no order.
    ///
    /// A message that has failed before gets an eighth of `followers`, since they were loaded for nothing if it fails again.
    pub async fn load(&self, ids: &[String], followers: usize, follower_bytes: usize) -> sqlx::Result<Vec<LoadedRow>> {
        let query = self.session.query(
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
                           order by p.rank, p.arrival
                           limit case when head.attempts > 0 then $3 / 8 else $3 end) follower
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
        let query = self.session.query(
            "select inbox.revive($1, $2, $3, make_interval(secs => $4), make_interval(secs => $5), make_interval(secs => $6))",
        );
        let query = query.bind(leases).bind(handler).bind(suspect_for.map(seconds)).bind(worked_ago.map(seconds));
        self.one(query.bind(seconds(outage_limit))).await.map(|(is_awaited,)| is_awaited)
    }

    /// Revokes the tokens that the partition's earlier owners have handed out.
    pub async fn revoke_tokens(&self, lease: Uuid) -> sqlx::Result<()> {
        self.rows(sqlx::query("select inbox.revoke_tokens($1)").bind(lease)).await.map(drop)
    }

    /// Makes a batch of the partition's messages due that were parked for lack of a handler before `parked_before`.
    /// Returns whether there may be more.
    pub async fn recall_unknown(&self, lease: Uuid, parked_before: DateTime<Utc>) -> sqlx::Result<bool> {
        let query = self.session.query(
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

    /// Corrects due times after the database's clock has been set back. It brings the retries of `partitions` forward
    /// by `step`, and also any row whose last update lies in the future. A message that has never failed is due at once.
    pub async fn follow_clock(&self, partitions: &[i32], step: TimeDelta) -> sqlx::Result<()> {
        let query = self.session.query(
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
        let query = self.session.query(
            "select min((select enqueued_at from inbox.parked
                         where consumer_id = $1 and partition = number and not dead and enqueued_at > '-infinity'
                         order by enqueued_at limit 1))
             from unnest($2) number",
        );
        self.one(query.bind(partitions)).await.map(|(oldest,)| oldest)
    }

    /// Whether the inbox has an outcome for the id, or has it parked.
    pub async fn has_message(&self, id: &str) -> sqlx::Result<bool> {
        let query = self.session.query(
            "select exists (select from inbox.outcome where message_id = $2 and consumer_id = $1)
                 or exists (select from inbox.parked where message_id = $2 and consumer_id = $1)",
        );
        self.one(query.bind(id)).await.map(|(has,)| has)
    }

    /// Records that the partition is stopped at a gap that reaches up to the number `through`. If an operator has accepted
    /// the number `missing`, it clears that record instead. Returns the number up to which gaps are accepted.
    pub async fn note_gap(&self, lease: Uuid, missing: i64, through: i64) -> sqlx::Result<i64> {
        let query = self.session.query(
            "update inbox.partition
             set gap_through = case when $3 > accepted_through then $4 end,
                 gap_at = case when $3 > accepted_through then coalesce(gap_at, now()) end
             from inbox.consumer c
             where c.id = $1 and consumer_id = $1 and partition = (select partition from inbox.fence($2))
             returning accepted_through",
        );
        self.one(query.bind(lease).bind(missing).bind(through)).await.map(|(accepted,)| accepted)
    }

    /// Whether the partition has a gap on record that no operator has accepted yet.
    pub async fn is_at_gap(&self, lease: Uuid) -> sqlx::Result<bool> {
        let query = self.session.query(
            "select not exists (select from inbox.partition where consumer_id = $1 and lease = $2 and gap_at is null)",
        );
        self.one(query.bind(lease)).await.map(|(is_at_gap,)| is_at_gap)
    }

    /// Records that a new or reset consumer's history begins only at this time. Returns false if one is recorded already.
    pub async fn note_history(&self, from: DateTime<Utc>) -> sqlx::Result<bool> {
        let query = self
            .session
            .query("update inbox.consumer set history_from = $2 where id = $1 and history_from is null returning true");
        Ok(!self.rows(query.bind(from)).await?.is_empty())
    }

    /// Deletes one batch of outcomes, and returns whether there may be more. `inbox.prune` explains `is_thorough`.
    pub async fn prune(&self, retention: Duration, is_thorough: bool) -> sqlx::Result<bool> {
        let query = self.session.query("select inbox.prune($1, make_interval(secs => $2), $3, $4) = $3");
        self.one(query.bind(seconds(retention)).bind(PRUNE_BATCH).bind(is_thorough)).await.map(|(more,)| more)
    }
}
