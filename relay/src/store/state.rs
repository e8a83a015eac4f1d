//! A queue's settings, and the relay's state beside them.

use std::time::Duration;

use jetbox_core::wire::Namespace;
use uuid::Uuid;

use super::database::Store;
use crate::wire::Anchor;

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

#[derive(sqlx::FromRow)]
pub(crate) struct QueueRow {
    #[sqlx(flatten)]
    pub settings: QueueSettings,
    pub floor_position: i64,
    pub generation: Option<i32>,
    pub repairing: bool,
    /// An operator has asked for a retry, a discard or a replay.
    pub has_requests: bool,
    /// `None` unless a repair's messages are still to be sent again. True if the oldest is past its retention.
    pub is_resend_overdue: Option<bool>,
    /// An operator's change waits for the round to end.
    pub is_asked_to_hold: bool,
    pub accounted_through: i64,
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
             from outbox.queue q join outbox.relay_state s on s.queue_id = q.id where q.id = $1",
        );
        self.session().optional(query).await
    }

    /// Takes the lock that `outbox.hold_relay` waits for. False if that has it.
    pub async fn begin_rounds(&self) -> sqlx::Result<bool> {
        let query = self.query("select pg_try_advisory_lock(x'4a425852'::integer, $1)");
        self.session().one(query).await.map(|(is_ours,)| is_ours)
    }

    pub async fn end_rounds(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("select pg_advisory_unlock(x'4a425852'::integer, $1)")).await
    }

    /// Switches to a generation whose stream lacks nothing of the one before.
    pub async fn set_generation(&self, generation: i32) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set generation = $2 where queue_id = $1");
        self.session().execute(query.bind(generation)).await
    }

    /// Notes the retention that the stream has now. What could have expired under the former one is never taken for lost.
    pub async fn note_retention(&self, seconds: i64) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state
             set applied_retention = $2 * interval '1s',
                 expired_before = case when applied_retention is not null then outbox.young_since($1) end
             where queue_id = $1 and applied_retention is distinct from $2 * interval '1s'",
        );
        self.session().execute(query.bind(seconds)).await
    }

    pub async fn arrive(&self, leader: &str) -> sqlx::Result<()> {
        let query = self.query("update outbox.relay_state set leader = $2, heartbeat_at = now() where queue_id = $1");
        self.session().execute(query.bind(leader)).await
    }

    pub async fn heartbeat(&self, leader: &str, error: Option<&str>) -> sqlx::Result<()> {
        let query = self.query(
            "update outbox.relay_state set leader = $2, heartbeat_at = now(), last_error = $3 where queue_id = $1",
        );
        self.session().execute(query.bind(leader).bind(error)).await
    }

    /// How many positions lie past the last receipt, and the age in seconds of the first message there.
    ///
    /// Not on the session, which all queues share: it steps over every row of an open transaction.
    pub async fn backlog(&self) -> sqlx::Result<(i64, f64)> {
        let _turn = self.turn_to_measure().await;
        let sql = "select coalesce(backlog, 0), coalesce(extract(epoch from age), 0)::float8 from outbox.unsent($1)";
        self.readers().one(self.query(sql)).await
    }

    pub async fn leave(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("update outbox.relay_state set leader = null where queue_id = $1")).await
    }

    pub async fn realign_positions(&self) -> sqlx::Result<bool> {
        self.session().one(self.query("select outbox.realign_positions($1)")).await.map(|(moved,)| moved)
    }

    /// Moves one batch of due messages into the queue, and returns how soon the next is due.
    pub async fn enqueue_due(&self) -> sqlx::Result<Option<Duration>> {
        let query = self.query(
            "select greatest(extract(epoch from wait), 0)::float8
             from outbox.release_due($1) wait where wait is not null",
        );
        Ok(self.session().optional(query).await?.map(|(seconds,)| Duration::from_secs_f64(seconds)))
    }

    pub async fn lower_floor(&self, floor: i64) -> sqlx::Result<()> {
        let query =
            self.query("update outbox.relay_state set floor_position = least(floor_position, $2) where queue_id = $1");
        self.session().execute(query.bind(floor)).await
    }
}
