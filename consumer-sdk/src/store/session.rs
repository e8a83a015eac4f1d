//! The connection that keeps an instance a member: its row, its leases and its checkpoints.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_core::Contract;
use jetbox_runtime::postgres::{Connections, Query, Setup, row_security_sql};
use sqlx::{AssertSqlSafe, PgPool};
use uuid::Uuid;

use super::sql::{STATEMENT_LIMIT, seconds};
use crate::api::INBOX;
use crate::inbound::Mark;

/// The database refuses an instance that declares no schema version, or one that is too old. Sequential scans are off,
/// because beside an old transaction these small tables fill with old versions of their rows.
static DECLARE_VERSION: LazyLock<String> = LazyLock::new(|| {
    format!(
        "set local jetbox.schema_version = {}; set local enable_seqscan = off; set local jit = off;",
        INBOX.version()
    )
});
static WITHOUT_ROW_SECURITY: LazyLock<String> =
    LazyLock::new(|| DECLARE_VERSION.clone() + "set local row_security = off");

/// When another instance's lease is shortened, it keeps at least this long, since its setting may be above this one's.
const SHORTENED_LEASE: Duration = Duration::from_secs(10);

pub(crate) struct Session {
    /// The id of its row in `inbox.instance`.
    pub id: Uuid,
    pub(super) consumer_id: i32,
    lease: Duration,
    /// How many renewals have succeeded. The row has the same count, so a lower one there shows a restored database.
    beat: AtomicI64,
    /// From the latest [`Roster`].
    has_cleared: AtomicBool,
    /// This connection is never replaced, so a checkpoint is never written across a restart of the database.
    connection: Arc<Connections>,
    /// The database's time at the last renewal, and how far it has been seen to go back.
    clock: Mutex<(DateTime<Utc>, TimeDelta)>,
}

/// What a renewal of the lease finds out about the consumer and its instances.
#[derive(sqlx::FromRow)]
pub(crate) struct Roster {
    /// The live instances that want partitions, oldest first.
    pub staying: Vec<Uuid>,
    /// Another instance's lease has lapsed.
    pub has_lapsed: bool,
    /// Another instance's lease ends too far in the future, as after the database's clock was set back.
    pub is_ahead: bool,
    now: DateTime<Utc>,
    /// The leases of the partitions that this instance owns.
    pub leases: Vec<Uuid>,
    /// How many partitions the consumer has.
    #[sqlx(try_from = "i64")]
    pub partitions: u16,
    /// An operator has paused the consumer, or is changing it.
    pub is_held: bool,
    /// The oldest live instance. The relay tells a copy of this database by its having another.
    pub witness: Uuid,
    /// For each partition, the number up to which it needs nothing from the outbox. A rewind does not lower these.
    pub numbers: Vec<i64>,
    /// The lowest number among the partitions' checkpoints.
    pub lowest_number: i64,
    /// Whether a place has been noted in `inbox.cleared` in the last day.
    has_cleared: bool,
}

/// A partition's row, as it was when this instance took the lease on it.
#[derive(sqlx::FromRow)]
pub(crate) struct Lease {
    #[sqlx(try_from = "i32")]
    pub partition: u16,
    pub lease: Uuid,
    /// Rises with each new owner.
    pub epoch: i64,
    /// The last owner did not hand it over, so it may have crashed.
    pub unclean: bool,
    /// These three are the checkpoint's place on the stream. They are `None` before the first read, and after a rewind.
    pub generation: Option<i32>,
    pub sequence: Option<i64>,
    pub stored_at_nanos: Option<i64>,
    /// The time to which an operator has rewound it.
    pub rewound_to: Option<DateTime<Utc>>,
    /// `None` for a checkpoint from before there were numbers.
    pub number: Option<i64>,
    /// The highest number that it had before a rewind.
    pub reached: Option<i64>,
    pub has_gap: bool,
    /// An operator has accepted the consumer's gaps up to this number.
    pub accepted_through: i64,
    /// The outcomes of messages enqueued before this time may have been pruned.
    pub pruned_before: Option<DateTime<Utc>>,
    pub acquired_at: DateTime<Utc>,
    /// How many partitions the consumer has. They are never split while one has an owner, so this stays true.
    #[sqlx(try_from = "i64")]
    pub partitions: u16,
}

impl Session {
    /// Opens a connection that the sessions of several consumers can share.
    pub async fn connect(like: &PgPool) -> sqlx::Result<Arc<Connections>> {
        let connection = Connections::session(like, Setup::EachStatement(&DECLARE_VERSION), STATEMENT_LIMIT).await?;
        let (row_security,): (String,) =
            connection.one(sqlx::query(AssertSqlSafe(row_security_sql("'inbox'", true)))).await?;
        let setup = Setup::EachStatement(if row_security == "on" { &DECLARE_VERSION } else { &WITHOUT_ROW_SECURITY });
        Ok(connection.with_setup(setup).into())
    }

    pub fn new(connection: Arc<Connections>, consumer_id: i32, lease: Duration) -> Arc<Self> {
        let (beat, clock) = (AtomicI64::new(0), Mutex::default());
        Arc::new(Self { id: Uuid::new_v4(), consumer_id, lease, beat, has_cleared: false.into(), connection, clock })
    }

    pub fn connection(&self) -> &Arc<Connections> {
        &self.connection
    }

    /// How far the database's clock has been set back since this session began.
    pub fn clock_set_back(&self) -> TimeDelta {
        self.clock.lock().unwrap().1
    }

    pub async fn lost(&self) {
        self.connection.lost().await;
    }

    pub(super) fn beat(&self) -> i64 {
        self.beat.load(Ordering::Relaxed)
    }

    pub(super) fn has_cleared(&self) -> bool {
        self.has_cleared.load(Ordering::Relaxed)
    }

    /// A statement whose `$1` is the consumer.
    pub(super) fn query<'q>(&self, sql: &'static str) -> Query<'q> {
        sqlx::query(sql).bind(self.consumer_id)
    }

    /// Adds the instance's row. An instance that is `leaving` gets no share of the partitions.
    pub async fn join(&self, name: &str, contract: &Contract, leaving: bool) -> sqlx::Result<()> {
        let query = self.query(
            "insert into inbox.instance (consumer_id, id, name, expires_at, contract, leaving)
             values ($1, $2, $3, now() + make_interval(secs => $4), $5::json, $6)",
        );
        self.connection
            .execute(query.bind(self.id).bind(name).bind(seconds(self.lease)).bind(contract.to_string()).bind(leaving))
            .await
    }

    /// Renews the lease. Returns `None` if the instance's row is gone, or is not as the last renewal left it. Unless it
    /// `is_thorough`, it notices only the leases that have lapsed in the last seconds.
    pub async fn renew(&self, leaving: bool, is_thorough: bool) -> sqlx::Result<Option<Roster>> {
        let query = self.query(
            "with places as materialized (select * from inbox.place where consumer_id = $1), others as materialized (
                 select id, leaving, joined_at, expires_at from inbox.instance
                 where consumer_id = $1 and id <> $2
                     and expires_at > case when $7 then '-infinity' else now() - interval '5s' end
             ), renewed as (
                 update inbox.instance set beat = beat + 1, leaving = $4, expires_at = now() + make_interval(secs => $5)
                 where id = $2 and beat = $3 returning id, leaving, joined_at, expires_at
             ), live as materialized (table renewed union all select * from others where expires_at > now())
             select array(select id from live where not leaving order by joined_at, id) as staying,
                 exists (select from others where expires_at <= now()) as has_lapsed,
                 exists (select from others where expires_at > now() + make_interval(secs => $6 + 5)) as is_ahead, now(),
                 array(select lease from places where owner = $2 and lease is not null) as leases,
                 (select count(*) from places) as partitions,
                 (select paused_at is not null or unfinished is not null from inbox.consumer where id = $1) is not false
                     as is_held,
                 (select id from live order by joined_at, id limit 1) as witness,
                 array(select greatest(number, reached, 0) from places order by partition) as numbers,
                 (select coalesce(min(coalesce(number, 0)), 0) from places) as lowest_number,
                 exists (select from inbox.cleared where noted_at > now() - interval '1 day') as has_cleared
             from renewed",
        );
        let query = query.bind(self.id).bind(self.beat()).bind(leaving).bind(seconds(self.lease));
        let query = query.bind(seconds(self.lease.max(SHORTENED_LEASE))).bind(is_thorough);
        let roster: Option<Roster> = self.connection.optional(query).await?;
        self.beat.fetch_add(roster.is_some().into(), Ordering::Relaxed);
        if let Some(Roster { now, has_cleared, .. }) = roster {
            self.has_cleared.store(has_cleared, Ordering::Relaxed);
            let mut clock = self.clock.lock().unwrap();
            *clock = (now, clock.1 + (clock.0 - now).max(TimeDelta::zero()));
        }
        Ok(roster)
    }

    /// Removes the instances whose lease has lapsed, and `also`. Their open transactions are ended too: a frozen
    /// instance's claims would otherwise block its successor until the server's timeout.
    pub async fn evict(&self, also: Option<Uuid>) -> sqlx::Result<()> {
        let query = self.query(
            "delete from inbox.instance where id = any(array(
                 select id from inbox.instance where consumer_id = $1 and (expires_at <= now() or id = $2)
                 for update skip locked))
             returning id",
        );
        for (evicted,) in self.connection.all::<(Uuid,)>(query.bind(also)).await? {
            self.end_transactions(&format!("jetbox {evicted}")).await?;
        }
        Ok(())
    }

    /// Ends the database sessions whose `application_name` starts with `name`, so that their locks are freed now.
    pub(super) async fn end_transactions(&self, name: &str) -> sqlx::Result<()> {
        // A session belongs to the role that logged in. After `set role` this one may not end it, so that is undone.
        let query = sqlx::query(
            "with login as materialized (select set_config('role', 'none', true))
             select pg_terminate_backend(pid) from login, pg_stat_activity
             where starts_with(application_name, $1) and usename = session_user",
        );
        self.connection.execute(query.bind(name)).await
    }

    /// Takes up to `count` partitions that have no live owner.
    pub async fn acquire(&self, count: usize, except: &[i32]) -> sqlx::Result<Vec<Lease>> {
        let query = self.query(
            "with free as (
                 select partition, owner is not null as unclean from inbox.partition p
                 where consumer_id = $1 and partition <> all($4)
                     and exists (select from inbox.consumer
                                 where id = $1 and paused_at is null and unfinished is null for share skip locked)
                     and (owner is null or owner = $2 or owner = any(array(
                         select owner from inbox.partition o
                         where consumer_id = $1 and not exists (select from inbox.instance i where i.id = o.owner))))
                 order by partition limit $3 for update skip locked
             )
             update inbox.partition p set owner = $2, lease = gen_random_uuid(), epoch = epoch + 1
             from free where p.consumer_id = $1 and p.partition = free.partition
             returning lease, unclean",
        );
        let taken: Vec<(Uuid, bool)> = self.connection.all(query.bind(self.id).bind(count as i64).bind(except)).await?;
        if taken.is_empty() {
            return Ok(Vec::new());
        }
        // A separate statement, to see a checkpoint or a rewind that was committed while the first one ran.
        let query = self.query(
            "select p.partition, lease, epoch, unclean, generation, sequence, stored_at_nanos, rewound_to, number, reached,
                 gap_through is not null as has_gap, accepted_through, pruned_before, clock_timestamp() as acquired_at,
                 (select count(*) from inbox.partition where consumer_id = $1) as partitions
             from unnest($2, $3) taken (lease, unclean) join inbox.place p using (lease), inbox.consumer c where c.id = $1",
        );
        let (leases, unclean): (Vec<_>, Vec<_>) = taken.into_iter().unzip();
        self.connection.all(query.bind(leases).bind(unclean)).await
    }

    /// Gives a partition up. Returns false if its row is locked, because waiting for it would hold up the renewals.
    pub async fn hand_over(&self, partition: u16) -> sqlx::Result<bool> {
        let query = self.query(
            "with freed as (
                 update inbox.partition set owner = null, lease = null
                 where consumer_id = $1 and partition = (
                     select partition from inbox.partition where consumer_id = $1 and partition = $2 and owner = $3
                     for update skip locked)
                 returning true
             )
             select exists (table freed)
                 or not exists (select from inbox.partition where consumer_id = $1 and partition = $2 and owner = $3)",
        );
        self.connection.one(query.bind(i32::from(partition)).bind(self.id)).await.map(|(is_free,)| is_free)
    }

    /// Stores a checkpoint. Returns false if the lease is gone or the row is locked; a wait would hold up the renewals.
    pub async fn checkpoint(&self, lease: Uuid, generation: i32, mark: Mark, number: i64) -> sqlx::Result<bool> {
        let query = self.query(
            "with owned as materialized (select partition from inbox.partition where lease = $2 for no key update skip locked)
             update inbox.checkpoint
             set generation = $3, sequence = $4, stored_at_nanos = $5, number = $6, rewound_to = null, writes = writes + 1,
                 revision = (writes + 1) / 8
             where consumer_id = $1 and partition = (table owned)
                 and revision >= (select inbox.revision($1, partition) from owned)
             returning true",
        );
        let query = query.bind(lease).bind(generation).bind(mark.sequence.cast_signed()).bind(mark.stored_at_nanos);
        Ok(!self.connection.rows(query.bind(number)).await?.is_empty())
    }

    /// Cuts leases that end too far in the future. After the database's clock has been set back, a dead instance would
    /// otherwise keep its partitions for that much longer.
    pub async fn shorten_leases(&self) -> sqlx::Result<()> {
        let query = self.query(
            "update inbox.instance set expires_at = now() + make_interval(secs => $2)
             where id = any(array(
                 select id from inbox.instance
                 where consumer_id = $1 and expires_at > now() + make_interval(secs => $2) for update skip locked))",
        );
        self.connection.execute(query.bind(seconds(self.lease.max(SHORTENED_LEASE)))).await
    }
}
