//! PostgreSQL with deadlines. sqlx has none, and a server that vanishes would otherwise be waited on for ever.

use std::io;
use std::sync::Mutex;
use std::time::Duration;

use jetbox_core::{Schema, SchemaError};
use sqlx::postgres::{PgArguments, PgDatabaseError, PgRow, PgSeverity};
use sqlx::{Connection, Executor, FromRow, PgConnection, PgPool, Postgres};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Backoff, Pulse};

pub type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// A few connections that run single statements. One that misses the deadline is closed, never used again.
///
/// Unlike sqlx's pool it does not ping on release: that ping has no deadline, and doubles the round trips.
#[derive(Debug)]
pub struct Connections {
    /// `None` for a session, which is never replaced.
    source: Option<(PgPool, &'static str)>,
    idle: Mutex<Vec<PgConnection>>,
    turns: Semaphore,
    deadline: Duration,
    lost: CancellationToken,
}

/// Puts the connection back when a statement ends or is cancelled; sqlx skips a cancelled statement's results.
struct Borrowed<'a>(&'a Connections, Option<PgConnection>);

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.0.idle.lock().unwrap().extend(self.1.take());
    }
}

impl Connections {
    /// Up to `size` connections of their own, made as `like` makes them, each of which first runs `setup`.
    pub fn pool(like: &PgPool, setup: &'static str, size: usize, deadline: Duration) -> Self {
        Self::new(Some((like.clone(), setup)), Vec::new(), size, deadline)
    }

    /// One connection for good. Once it fails, every statement fails.
    pub async fn session(like: &PgPool, setup: &'static str, deadline: Duration) -> sqlx::Result<Self> {
        Ok(Self::new(None, vec![Self::connect(like, setup).await?], 1, deadline))
    }

    fn new(source: Option<(PgPool, &'static str)>, idle: Vec<PgConnection>, size: usize, deadline: Duration) -> Self {
        Self { source, idle: Mutex::new(idle), turns: Semaphore::new(size), deadline, lost: CancellationToken::new() }
    }

    /// A pool of one with the settings and hooks of `like`, so that the application's own pool is never drained.
    pub fn single(like: &PgPool) -> PgPool {
        let options = like.options().clone().min_connections(0).max_connections(1).test_before_acquire(false);
        options.acquire_timeout(CONNECT_DEADLINE).connect_lazy_with((*like.connect_options()).clone())
    }

    /// Boxed: the future is large, and every caller's would grow by it, until a debug build overflowed its stack.
    pub fn connect(like: &PgPool, setup: &'static str) -> impl Future<Output = sqlx::Result<PgConnection>> {
        Box::pin(Self::dial(like, setup))
    }

    async fn dial(like: &PgPool, setup: &'static str) -> sqlx::Result<PgConnection> {
        // The pool retries a refused connection until its deadline and then hides the cause. A direct attempt shows it.
        let refusal = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            drop(Box::pin(PgConnection::connect_with(&like.connect_options())).await?);
            std::future::pending().await
        };
        let connect = async {
            let pool = Self::single(like);
            let mut connection = tokio::select! {
                connection = Box::pin(pool.acquire()) => connection?.detach(),
                refused = refusal => return refused,
            };
            if !setup.is_empty() {
                connection.execute(setup).await?;
            }
            Ok(connection)
        };
        timeout(CONNECT_DEADLINE, connect).await.map_err(|_| timed_out())?
    }

    /// Completes once a connection has failed.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    pub async fn rows(&self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let _turn = self.turns.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let idle = self.idle.lock().unwrap().pop();
        let connection = match (idle, &self.source) {
            (Some(connection), _) => connection,
            (None, Some((like, setup))) => Self::connect(like, setup).await?,
            (None, None) => return Err(io::Error::other("the session has ended").into()),
        };
        let mut borrowed = Borrowed(self, None);
        let statement = query.fetch_all(borrowed.1.insert(connection));
        let result = timeout(self.deadline, statement).await.unwrap_or_else(|_| Err(timed_out()));
        if result.as_ref().is_err_and(is_connection_lost) {
            // Whatever ended this one has probably ended the others.
            borrowed.1 = None;
            self.idle.lock().unwrap().clear();
            self.lost.cancel();
        }
        result
    }

    pub async fn all<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<Vec<T>> {
        self.rows(query).await?.iter().map(T::from_row).collect()
    }

    pub async fn optional<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<Option<T>> {
        Ok(self.all(query).await?.pop())
    }

    pub async fn one<T: for<'r> FromRow<'r, PgRow>>(&self, query: Query<'_>) -> sqlx::Result<T> {
        self.optional(query).await?.ok_or(sqlx::Error::RowNotFound)
    }

    pub async fn execute(&self, query: Query<'_>) -> sqlx::Result<()> {
        self.rows(query).await.map(drop)
    }
}

pub fn timed_out() -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, "PostgreSQL did not answer in time").into()
}

/// Whether the connection is gone, as opposed to one statement having failed.
pub fn is_connection_lost(error: &sqlx::Error) -> bool {
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(error) => error.severity() != PgSeverity::Error,
        None => matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut),
    }
}

/// Whether waiting may help: the server is down, starting or full. A wrong password or certificate is not that.
pub fn is_passing(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound),
        sqlx::Error::Database(error) => error.code().is_some_and(|code| code.starts_with("57") || code == "53300"),
        _ => matches!(error, sqlx::Error::PoolTimedOut),
    }
}

/// Waits until the database answers, then checks its schema.
pub async fn wait_for_schema(like: &PgPool, schema: &Schema, pulse: &Pulse) -> Result<(), SchemaError> {
    let mut backoff = Backoff::default();
    loop {
        pulse.beat();
        let check = async {
            let mut connection = Connections::connect(like, "").await?;
            timeout(CONNECT_DEADLINE, schema.check(&mut connection)).await.map_err(|_| timed_out())?
        };
        match check.await {
            Err(SchemaError::Database(error)) if is_passing(&error) => {
                let options = like.connect_options();
                tracing::warn!(host = options.get_host(), port = options.get_port(), %error, "waiting for PostgreSQL");
            }
            result => return result,
        }
        backoff.wait().await;
    }
}
