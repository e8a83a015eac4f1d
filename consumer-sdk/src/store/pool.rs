//! The connections that an instance's tasks share with each other, and with the other consumers that run beside it.
//!
//! A task never opens a connection itself. It waits in line for an idle one, while [`Pool::keep`] opens more as far as
//! the server allows. So an instance that gets fewer connections than it would like is slower, but none of its tasks
//! starves.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::{Need, begin_sql, dial, is_pooled, row_security_sql};
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::Work;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Row};
use tokio::sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::sql::{STATEMENT_LIMIT, in_time};
use crate::inbound::Report;

/// How many connections the tasks other than workers may use at once.
const BESIDE_WORKERS: usize = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const BETWEEN_SWEEPS: Duration = Duration::from_secs(10);

pub(crate) struct Pool {
    /// The application's pool. It is asked for its settings each time, so a new password is used at once.
    like: PgPool,
    size: usize,
    /// A stack, so that the connections which are not needed stay unused and are closed in time.
    idle: Mutex<Vec<Pooled>>,
    /// Has a permit for each idle connection.
    available: Semaphore,
    /// Has a permit for each connection that may still be opened.
    unopened: Arc<Semaphore>,
    beside_workers: Semaphore,
    /// Each task that waits for a connection holds a token of this.
    waiting: TaskTracker,
    wanted: Notify,
    /// No connection that was opened before this is used again.
    renewed_at: Mutex<Instant>,
    /// Set once a consumer commits in groups. It then remembers whether a pooler is in between.
    guarding: OnceLock<OnceCell<bool>>,
}

/// A connection of the pool. Dropping it closes it; only [`Pool::put`] returns it.
pub(super) struct Pooled {
    /// `None` while a handler has it.
    pub raw: Option<PgConnection>,
    /// The SQL that begins the transaction of a single query.
    pub begin_query: Arc<str>,
    /// The `statement_timeout` that the application has given its sessions, if it has.
    pub own_timeout: Option<String>,
    /// Its session is read-only, apart from the transactions that we begin. So a handler that has ended its transaction can
    /// write nothing more.
    pub is_guarded: bool,
    opened_at: Instant,
    returned_at: Instant,
    _slot: OwnedSemaphorePermit,
}

impl Pooled {
    pub fn raw(&mut self) -> sqlx::Result<&mut PgConnection> {
        self.raw.as_mut().ok_or_else(|| io::Error::other("a handler has kept the connection").into())
    }
}

impl Pool {
    pub fn new(like: &PgPool, workers: usize) -> Arc<Self> {
        let size = workers + BESIDE_WORKERS;
        Arc::new(Self {
            like: like.clone(),
            size,
            idle: Mutex::default(),
            available: Semaphore::new(0),
            unopened: Arc::new(Semaphore::new(size)),
            beside_workers: Semaphore::new(BESIDE_WORKERS),
            waiting: TaskTracker::new(),
            wanted: Notify::new(),
            renewed_at: Mutex::new(Instant::now()),
            guarding: OnceLock::new(),
        })
    }

    /// Guards the connections that are opened from now on, where that is possible.
    pub fn guard(&self) {
        self.guarding.get_or_init(OnceCell::new);
    }

    /// Returns whether the connection is guarded now. Through a pooler it is not, since the setting would pass to other
    /// clients.
    async fn add_guard(&self, raw: &mut PgConnection) -> sqlx::Result<bool> {
        let Some(has_pooler) = self.guarding.get() else { return Ok(false) };
        if *has_pooler.get_or_try_init(|| is_pooled(raw, &self.like, Need::Write)).await? {
            return Ok(false);
        }
        // sqlx sends its DateStyle when it connects, so another source shows that the session was opened by somebody else.
        let guard = "select set_config('default_transaction_read_only', 'on', false) from pg_settings
                     where name = 'DateStyle' and source = 'client'";
        Ok(in_time(raw.fetch_optional(guard)).await?.is_some())
    }

    /// Opens the first connection, so that an instance that can get none takes no partitions.
    pub async fn open(&self) -> sqlx::Result<()> {
        if self.is_empty() { self.add_one().await } else { Ok(()) }
    }

    /// Whether no connection is open, or being opened.
    fn is_empty(&self) -> bool {
        self.unopened.available_permits() == self.size
    }

    /// Whether a task is waiting for a connection.
    pub fn is_wanted(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Opens connections while tasks wait for one, and closes those that are too old or idle by the settings of the
    /// application's pool. Fails with the server's error once the pool has been empty for `patience`.
    pub async fn keep(&self, report: &Report, work: &Work, patience: Duration) -> sqlx::Result<Infallible> {
        let (mut backoff, mut none_since) = (Backoff::default(), None);
        loop {
            if !self.is_wanted() && !self.is_empty() {
                let _ = timeout(BETWEEN_SWEEPS, self.wanted.notified()).await;
                self.close_unused();
            } else if let Err(error) = self.add_one().await {
                if self.is_empty() && none_since.get_or_insert_with(Instant::now).elapsed() > patience {
                    return Err(error);
                }
                if self.is_empty() {
                    work.database_failed(&error);
                }
                report.trouble("could not open another connection; going on with those that it has", &error);
                backoff.wait().await;
            } else {
                none_since = None;
                work.succeeded();
            }
        }
    }

    /// Opens one more connection, unless the pool is at its size.
    async fn add_one(&self) -> sqlx::Result<()> {
        let Ok(Ok(slot)) = timeout(Duration::from_millis(100), self.unopened.clone().acquire_owned()).await else {
            return Ok(());
        };
        let mut raw = dial(&self.like, Need::Write).await?;
        let is_guarded = self.add_guard(&mut raw).await?;
        let prepare = async {
            let own_timeout: String = raw.fetch_one("show statement_timeout").await?.try_get_unchecked(0)?;
            // From here on sqlx takes the connection to be in a transaction, so a handler's `begin` makes a savepoint.
            std::mem::forget(raw.begin().await?);
            let row_security = raw.fetch_one(AssertSqlSafe(row_security_sql("'inbox'", true))).await?;
            raw.execute("rollback").await?;
            Ok((Some(own_timeout).filter(|limit| limit != "0"), row_security.try_get_unchecked::<&str, _>(0)? == "on"))
        };
        let (own_timeout, row_security) = in_time(prepare).await?;
        // Sequential scans are off, because `inbox.parked` can grow in seconds while the planner still takes it to be
        // empty. Each query has an index to use.
        let begin_query = format!(
            "{} {} set local enable_seqscan = off; set local jit = off; set local row_security = {row_security}",
            begin_sql(STATEMENT_LIMIT),
            if is_guarded { "set transaction read write;" } else { "" }
        );
        self.put(Pooled {
            raw: Some(raw),
            begin_query: begin_query.into(),
            own_timeout,
            is_guarded,
            opened_at: Instant::now(),
            returned_at: Instant::now(),
            _slot: slot,
        });
        // Lets the task that got the connection run, so that it no longer counts as waiting and none is opened in vain.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Waits for an idle connection. It has no transaction open.
    pub(super) async fn get(&self) -> sqlx::Result<Pooled> {
        let permit = match self.available.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                let _waiting = self.waiting.token();
                self.wanted.notify_one();
                let permit = timeout(LONGEST_WAIT, self.available.acquire()).await.ok().and_then(Result::ok);
                permit.ok_or_else(|| io::Error::other("no connection to the database became free"))?
            }
        };
        permit.forget();
        Ok(self.idle.lock().unwrap().pop().expect("each permit has its connection"))
    }

    /// Takes back a connection with no transaction open.
    pub(super) fn put(&self, mut pooled: Pooled) {
        if pooled.opened_at < *self.renewed_at.lock().unwrap() {
            return;
        }
        pooled.returned_at = Instant::now();
        self.idle.lock().unwrap().push(pooled);
        self.available.add_permits(1);
    }

    /// Replaces every connection, each as soon as it is idle.
    pub fn renew(&self) {
        *self.renewed_at.lock().unwrap() = Instant::now();
        self.close_unused();
    }

    /// Whether the connection is from before the last [`renew`](Self::renew), or past the application's `max_lifetime`.
    pub(super) fn is_too_old(&self, pooled: &Pooled) -> bool {
        pooled.opened_at < *self.renewed_at.lock().unwrap()
            || self.like.options().get_max_lifetime().is_some_and(|lifetime| pooled.opened_at.elapsed() > lifetime)
    }

    fn close_unused(&self) {
        let limit = self.like.options().get_idle_timeout().unwrap_or(Duration::MAX);
        self.close_idle(|pooled| pooled.returned_at.elapsed() > limit || self.is_too_old(pooled));
    }

    pub(super) fn close_idle(&self, unwanted: impl Fn(&Pooled) -> bool) {
        let mut idle = self.idle.lock().unwrap();
        idle.retain(|pooled| !(unwanted(pooled) && self.available.forget_permits(1) == 1));
    }

    /// A task other than a worker holds this while it uses a connection, so that each worker can always have one.
    pub async fn turn_beside_workers(&self) -> SemaphorePermit<'_> {
        self.beside_workers.acquire().await.expect("it is never closed")
    }
}
