//! Reads a queue's settings and the relay's state, and writes the heartbeat.

use std::time::Duration;

use jetbox_core::wire::Namespace;
use jetbox_runtime::recovery::process_name;
use uuid::Uuid;

use super::database::Store;
use crate::wire::Anchor;

/// What an operator can set. Any change starts a new round.
#[derive(PartialEq, sqlx::FromRow)]
pub(crate) struct QueueSettings {
    pub source_id: Uuid,
    pub partitions: i32,
    pub former_partitions: Vec<i32>,
    pub replicas: i32,
    pub outbox_retention_seconds: i64,
    pub stream_retention_seconds: i64,
    pub stream_max_bytes: i64,
    pub paused: bool,
}

/// A queue's rows of `outbox.queue` and `outbox.relay_state`.
#[derive(sqlx::FromRow)]
pub(crate) struct QueueRow {
    #[sqlx(flatten)]
    pub settings: QueueSettings,
    pub floor_position: i64,
    pub generation: Option<i32>,
    pub repairing: bool,
    /// An operator has asked for a retry, a discard or a replay.
    pub has_requests: bool,
    /// `None` unless a repair has taken back receipts whose messages are still to be sent again. Then it says whether
    /// the oldest of those is past the outbox's retention.
    pub is_resend_overdue: Option<bool>,
    /// An operator's change, such as an erasure, waits for the round lock.
    pub is_asked_to_hold: bool,
    /// Each message that the stream has dropped up to this sequence has expired, been restored, or been counted as
    /// lost.
    pub accounted_through: i64,
    /// How many of the stream's holes have been dealt with.
    pub holes: i64,
    pub reserved_number: i64,
    pub last_numbers: Vec<i64>,
    pub is_copy: bool,
    pub is_adopting: bool,
    namespace: Option<String>,
    anchor_sequence: Option<i64>,
    anchor_id: Option<String>,
}

impl QueueRow {
    pub fn anchor(&self) -> Option<Anchor> {
        Some(Anchor { sequence: self.anchor_sequence?, id: self.anchor_id.clone()? })
    }

    /// Whether a relay in this namespace may publish the queue. A queue is tied to the namespace of its first stream.
    pub fn is_open_to(&self, namespace: &Namespace) -> bool {
        self.namespace.as_deref().is_none_or(|pinned| pinned == namespace.as_str())
    }
}

impl Store {
    pub async fn queue(&self) -> sqlx::Result<Option<QueueRow>> {
        let query = self.query(
            "select q.source_id, q.partitions, q.former_partitions, q.replicas, q.stream_max_bytes, q.paused,
                 extract(epoch from q.outbox_retention)::bigint as outbox_retention_seconds,
                 extract(epoch from q.stream_retention)::bigint as stream_retention_seconds,
                 s.floor_position, s.generation, s.repairing, s.namespace, s.anchor_sequence, s.anchor_id,
                 s.accounted_through, s.holes, s.reserved_number, s.last_numbers, s.is_copy, s.is_adopting,
                 not pg_try_advisory_xact_lock_shared(x'4a425841'::integer, $1) as is_asked_to_hold,
                 (select not outbox.may_resend($1, position, recorded_at) from (
                      select * from outbox.taken_back where queue_id = $1 and recorded_at > '-infinity'
                      order by recorded_at limit 1) oldest) as is_resend_overdue,
                 exists (select from outbox.failure where queue_id = $1 and released)
                     or exists (select from outbox.replay where queue_id = $1) as has_requests
             from outbox.queue q, outbox.state_of(q.id) s where q.id = $1",
        );
        self.session().optional(query).await
    }

    /// Takes the round lock, which `outbox.hold_relay` waits for. Returns false if that function's caller has it.
    pub async fn try_round_lock(&self) -> sqlx::Result<bool> {
        let query = self.query("select pg_try_advisory_lock(x'4a425852'::integer, $1)");
        self.session().one(query).await.map(|(is_ours,)| is_ours)
    }

    pub async fn release_round_lock(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("select pg_advisory_unlock(x'4a425852'::integer, $1)")).await
    }

    /// Starts a generation without a repair, for a stream that has lost nothing.
    pub async fn set_generation(&self, generation: i32) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set generation = $2 where queue_id = $1");
        self.session().execute(query.bind(generation)).await
    }

    /// Notes the retention that the stream has now, so that what expired under a shorter one is never counted as lost.
    pub async fn note_retention(&self, seconds: i64) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state
             set applied_retention = $2 * interval '1s',
                 expired_before = case when applied_retention is not null then outbox.young_since($1) end
             where queue_id = $1 and applied_retention is distinct from $2 * interval '1s'",
        );
        self.session().execute(query.bind(seconds)).await
    }

    /// Like [`heartbeat`](Self::heartbeat), but leaves the last error in place.
    pub async fn arrive(&self) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set leader = $2, heartbeat_at = now() where queue_id = $1");
        self.session().execute(query.bind(process_name())).await
    }

    pub async fn heartbeat(&self, error: Option<&str>) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state set leader = $2, heartbeat_at = now(), last_error = $3
             where queue_id = $1 and revision >= outbox.revision($1)",
        );
        self.session().execute(query.bind(process_name()).bind(error)).await
    }

    /// How many positions lie past the last receipt, and the age in seconds of the first message there.
    ///
    /// This runs on a reader, because it steps over every row of an open transaction and must not block the session.
    pub async fn backlog(&self) -> sqlx::Result<(i64, f64)> {
        let _turn = self.turn_to_measure().await;
        let sql = "select coalesce(backlog, 0), coalesce(extract(epoch from age), 0)::float8 from outbox.unsent($1)";
        self.readers().one(self.query(sql)).await
    }

    pub async fn leave(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("update outbox.relay_state set leader = null where queue_id = $1")).await
    }

    /// Moves the queue's sequence up if it is behind the messages, as after a copy of the tables. Returns whether it
    /// was.
    pub async fn realign_positions(&self) -> sqlx::Result<bool> {
        self.session().one(self.query("select outbox.realign_positions($1)")).await.map(|(moved,)| moved)
    }

    /// Moves one batch of due messages into the queue, and returns how soon the next is due.
    pub async fn release_due(&self) -> sqlx::Result<Option<Duration>> {
        let query = self.query(
            "select greatest(extract(epoch from wait), 0)::float8
             from outbox.release_due($1) wait where wait is not null",
        );
        Ok(self.session().optional(query).await?.map(|(seconds,)| Duration::from_secs_f64(seconds)))
    }
}
