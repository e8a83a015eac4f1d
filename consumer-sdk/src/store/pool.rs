//! The connections that an instance's tasks share, with those of the other consumers that run beside it.
//!
//! A task waits in line for an idle connection, and one other task opens more while the server allows it. So with fewer
//! connections than it would like, an instance is slower, and no task of its is left without one.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jetbox_runtime::postgres::{Need, begin_sql, dial, row_security_sql};
use jetbox_runtime::timing::Backoff;
use jetbox_runtime::trouble::Work;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, PgPool, Row};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio::time::timeout;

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
    /// The latest one to come back is last, and is used first.
    idle: Mutex<Vec<Pooled>>,
    /// One for each idle connection.
    available: Semaphore,
    /// One for each connection that may still be opened.
    unopened: Arc<Semaphore>,
    beside_workers: Semaphore,
    waiting: AtomicUsize,
    wanted: Notify,
    /// No connection that was opened before this is used again.
    renewed_at: Mutex<Instant>,
}

/// A connection out of the pool. Dropping it closes it.
pub(super) struct Pooled {
    /// `None` while a handler has it.
    pub raw: Option<PgConnection>,
    /// Begins the transaction of a single query.
    pub begin_query: Arc<str>,
    /// The `statement_timeout` that the application has given its sessions, if it has.
    pub own_timeout: Option<String>,
    opened_at: Instant,
    returned_at: Instant,
    _slot: OwnedSemaphorePermit,
}

impl Pooled {
    pub fn raw(&mut self) -> sqlx::Result<&mut PgConnection> {
        self.raw.as_mut().ok_or_else(|| io::Error::other("a handler has kept the connection").into())
    }
}

struct Waiting<'a>(&'a AtomicUsize);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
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
            waiting: AtomicUsize::new(0),
            wanted: Notify::new(),
            renewed_at: Mutex::new(Instant::now()),
        })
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
        self.waiting.load(Ordering::Relaxed) > 0
    }

    /// Opens connections while they are wanted, and closes those that the application's pool would.
    /// Fails, with the server's refusal, once it has had none for as long as `patience`.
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

    /// Does nothing if all that may be open are.
    async fn add_one(&self) -> sqlx::Result<()> {
        let Ok(Ok(slot)) = timeout(Duration::from_millis(100), self.unopened.clone().acquire_owned()).await else {
            return Ok(());
        };
        let mut raw = dial(&self.like, Need::Write).await?;
        let prepare = async {
            let own_timeout: String = raw.fetch_one("show statement_timeout").await?.try_get_unchecked(0)?;
            // From here on sqlx takes the connection to be in a transaction, so a handler's `begin` makes a savepoint.
            std::mem::forget(raw.begin().await?);
            let row_security = raw.fetch_one(AssertSqlSafe(row_security_sql("'inbox'", true))).await?;
            raw.execute("rollback").await?;
            Ok((Some(own_timeout).filter(|limit| limit != "0"), row_security.try_get_unchecked::<&str, _>(0)? == "on"))
        };
        let (own_timeout, row_security) = in_time(prepare).await?;
        // Each query has an index to use, and `inbox.parked` grows in seconds, long before its statistics do.
        let begin_query = format!(
            "{} set local enable_seqscan = off; set local jit = off; set local row_security = {row_security}",
            begin_sql(STATEMENT_LIMIT)
        );
        self.put(Pooled {
            raw: Some(raw),
            begin_query: begin_query.into(),
            own_timeout,
            opened_at: Instant::now(),
            returned_at: Instant::now(),
            _slot: slot,
        });
        // The task that got it is no longer waiting once it has run.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// A connection with no transaction open.
    pub(super) async fn get(&self) -> sqlx::Result<Pooled> {
        let permit = match self.available.try_acquire() {
            Ok(permit) => permit,
            Err(_) => {
                self.waiting.fetch_add(1, Ordering::Relaxed);
                let _waiting = Waiting(&self.waiting);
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

    /// Whether it is to be replaced, or the application's pool would close it for its age.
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
