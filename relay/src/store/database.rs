//! The relay's connections, and the locks that make it a leader.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jetbox_core::OUTBOX;
use jetbox_runtime::postgres::{Connections, Need, Query, Setup, row_security_sql};
use sqlx::{PgPool, SqlSafeStr};
use tokio::sync::{Mutex, MutexGuard};

/// Must equal `statement_timeout` below.
const STATEMENT_LIMIT: Duration = Duration::from_secs(5);
/// Must be less than `idle_session_timeout` below, after which the server releases the locks.
const LEAD_IS_CERTAIN: Duration = Duration::from_secs(9);
const READERS: usize = 4;
/// The survey holds two locks for each queue, and the server has room for only some thousands.
const SURVEYED_AT_ONCE: usize = 250;

/// Every statement of the relay's has an index to use, and these settings force the planner to use it. Otherwise a plan
/// that was made while a table was empty would still scan that table after it had grown.
static READER_SETUP: LazyLock<String> = LazyLock::new(|| {
    row_security_sql("'outbox'", false)
        + "set application_name = 'jetbox-relay'; set statement_timeout = '5s'; set tcp_user_timeout = '10s';
           set default_transaction_isolation = 'read committed'; set jit = off; set enable_seqscan = off;
           set enable_hashjoin = off; set enable_mergejoin = off; set max_parallel_workers_per_gather = 0;
           set plan_cache_mode = force_generic_plan;
           -- Without this, the server would refuse a whole page for one row that is not UTF-8.
           select set_config('client_encoding', 'SQL_ASCII', false) where getdatabaseencoding() = 'SQL_ASCII';"
});

/// The setup of a session that holds locks. The server ends it if its relay is frozen or cut off, which lets a standby
/// take over.
pub(super) static SESSION_SETUP: LazyLock<String> =
    LazyLock::new(|| READER_SETUP.clone() + "set idle_session_timeout = '10s'; set lock_timeout = '1s'");

/// A condition that selects the queue's rows of `table` at the positions in `wanted`, a `from` item with a column
/// `position`. It goes by the rows' addresses, so use it only for rows that nobody else updates.
///
/// If a table was empty when it was last vacuumed, a join or an `= any` on its key's second column is planned as a scan
/// of the whole queue, and a repair fills such a table in a moment. A subquery for each row is always a lookup.
pub(super) fn rows_at(table: &str, wanted: &str) -> String {
    format!(
        "ctid = any(array(select (select ctid from {table} where queue_id = $1 and position = wanted.position)
                          from (select position from {wanted}) wanted))"
    )
}

pub(crate) struct Database {
    /// Holds the leader locks. Every write goes through it, so a relay that has lost the lead can change nothing.
    ///
    /// Its results must stay small. A backend that is blocked on sending never counts as idle, so the server would not
    /// end the session of a frozen relay.
    session: Arc<Connections>,
    readers: Connections,
    /// Measuring a backlog can be slow, so it may use only one reader at a time. The others stay free for messages.
    measuring: Mutex<()>,
    /// Likewise, the consumers that catch up share one reader.
    serving: Mutex<()>,
}

/// A queue in the election. `won` says that this session has just got its lock.
#[derive(sqlx::FromRow)]
pub(crate) struct Candidate {
    pub id: i32,
    pub name: String,
    pub namespace: Option<String>,
    pub won: bool,
}

impl Database {
    pub async fn connect(like: &PgPool) -> sqlx::Result<Self> {
        let session = Connections::session(like, Setup::Session(&SESSION_SETUP), STATEMENT_LIMIT).await?;
        // The database refuses the writes of a relay that declares no schema version, or too old a one.
        let declare = sqlx::query("select set_config('jetbox.schema_version', $1::text, false)");
        session.execute(declare.bind(OUTBOX.version())).await?;
        // A copy of the database may lack its sequences' values. If fixing them fails, the rounds will report why.
        match session.one(sqlx::query("select outbox.mend()")).await {
            Ok((false,)) => {}
            Ok((true,)) => tracing::warn!("a queue's sequence was behind its messages, and has been moved up"),
            Err(error) => tracing::warn!(%error, "could not check the outbox's sequences"),
        }
        let readers = Connections::pool(like, Need::Write, Setup::Session(&READER_SETUP), READERS, STATEMENT_LIMIT);
        Ok(Self { session: session.into(), readers, measuring: Mutex::default(), serving: Mutex::default() })
    }

    pub fn session(&self) -> &Arc<Connections> {
        &self.session
    }

    /// Lists the queues in `names` (all, if empty). If it `may_lead`, it tries to lead each that is not in `except`.
    pub async fn stand(
        &self,
        names: &[String],
        except: &[i32],
        namespace: &str,
        may_lead: bool,
    ) -> sqlx::Result<Vec<Candidate>> {
        let query = sqlx::query(
            "select q.id, q.name, s.namespace,
                 case when not $4 or q.id = any($2) or s.namespace <> $3 then false
                      else pg_try_advisory_lock(x'4a42584c'::integer, q.id) end as won
             from outbox.queue q, outbox.state_of(q.id) s
             where cardinality($1) = 0 or q.name = any($1)",
        );
        self.session.all(query.bind(names).bind(except).bind(namespace).bind(may_lead)).await
    }

    /// Returns a *sign* for each of these queues that has no work waiting: a number that changes whenever anything
    /// changes that its leader reads.
    ///
    /// This runs on a reader, because it steps over every row of an open transaction and must not block the session.
    pub async fn survey(&self, queues: &[i32]) -> sqlx::Result<HashMap<i32, i64>> {
        let (_turn, mut signs) = (self.measuring.lock().await, HashMap::new());
        for some in queues.chunks(SURVEYED_AT_ONCE) {
            let query = sqlx::query("select queue_id, sign from outbox.survey($1) where sign is not null");
            signs.extend(self.readers.all::<(i32, i64)>(query.bind(some)).await?);
        }
        Ok(signs)
    }

    /// Writes the heartbeat of these queues. It skips a locked row, so that one queue cannot block the others.
    pub async fn beat_for(&self, queues: &[i32]) -> sqlx::Result<()> {
        let query = sqlx::query(
            "update outbox.relay_state s set heartbeat_at = now()
             from unnest($1) id cross join lateral (
                 select ctid from outbox.relay_state where queue_id = id and revision >= outbox.revision(id)
                 for update skip locked) free
             where s.ctid = free.ctid",
        );
        self.session.execute(query.bind(queues)).await
    }
}

/// The statements of one queue.
pub(crate) struct Store {
    database: Arc<Database>,
    queue_id: i32,
}

impl Store {
    pub fn new(database: Arc<Database>, queue_id: i32) -> Self {
        Self { database, queue_id }
    }

    pub fn queue_id(&self) -> i32 {
        self.queue_id
    }

    /// Releases the queue's lock, so that another relay can lead it.
    pub async fn resign(&self) -> sqlx::Result<()> {
        self.session().execute(self.query("select pg_advisory_unlock(x'4a42584c'::integer, $1)")).await
    }

    /// Whether the session has been silent for so long that the server may have ended it, and released its locks.
    pub fn may_have_lapsed(&self) -> bool {
        self.database.session.silent_for() > LEAD_IS_CERTAIN
    }

    /// A statement whose `$1` is the queue's id.
    pub(super) fn query<'q>(&self, sql: impl SqlSafeStr) -> Query<'q> {
        sqlx::query(sql).bind(self.queue_id)
    }

    pub(super) fn session(&self) -> &Connections {
        &self.database.session
    }

    pub(super) async fn turn_to_measure(&self) -> MutexGuard<'_, ()> {
        self.database.measuring.lock().await
    }

    pub async fn turn_to_serve(&self) -> MutexGuard<'_, ()> {
        self.database.serving.lock().await
    }

    pub(super) fn readers(&self) -> &Connections {
        &self.database.readers
    }
}
