//! Runs statements with deadlines. sqlx has none, so it would wait for ever on a server that has vanished.

use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use jetbox_core::{Schema, SchemaError};
use sqlx::postgres::{PgArguments, PgDatabaseError, PgRow, PgSeverity};
use sqlx::{AssertSqlSafe, Connection, Executor, FromRow, PgConnection, PgPool, Postgres};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::dial::{CONNECT_DEADLINE, Need, dial, timed_out};
use super::pooler::{POOLED, is_pooled};
use crate::trouble::Cause;

pub type Query<'q> = sqlx::query::Query<'q, Postgres, PgArguments>;

/// How long an operator's request may take on the server.
pub const OPERATOR_LIMIT: Duration = Duration::from_secs(55);
/// The client waits this much longer than the server may take. So a slow statement is cancelled by the server, and its
/// connection stays usable.
pub const ANSWER_MARGIN: Duration = Duration::from_secs(1);

/// How statements get the isolation level read committed, and a deadline on the server. Without that deadline, a
/// statement that the client has given up on would go on waiting there, and use up a connection.
#[derive(Debug, Clone, Copy)]
pub enum Setup {
    /// This SQL sets both, once for each connection. A pooler in transaction mode is refused.
    Session(&'static str),
    /// Each statement runs in a transaction of its own, which also works through a pooler in transaction mode.
    /// The SQL may add `set local` statements.
    EachStatement(&'static str),
}

impl Setup {
    async fn connect(self, like: &PgPool, need: Need) -> sqlx::Result<PgConnection> {
        let mut connection = dial(like, need).await?;
        if let Self::Session(sql) = self {
            if is_pooled(&mut connection, like, need).await? {
                return Err(io::Error::other(POOLED).into());
            }
            timeout(CONNECT_DEADLINE, connection.execute(sql)).await.map_err(|_| timed_out())??;
        }
        Ok(connection)
    }
}

/// A statement that keeps row-level security from silently hiding rows of Jetbox's tables in `schemas`.
///
/// It turns `row_security` off, so that a query on a table with a policy raises an error that names the table. It
/// leaves the setting on if every such table has a policy that admits all rows.
pub fn row_security_sql(schemas: &str, is_local: bool) -> String {
    format!(
        "select set_config('row_security', coalesce(bool_and(coalesce((
                 select bool_and(polpermissive) and bool_or(pg_get_expr(polqual, polrelid) = 'true'
                     and (polcmd = '*' or not has_table_privilege(polrelid, 'update, delete')))
                 from pg_policy
                 where polrelid = c.oid
                     and exists (select from unnest(polroles) r
                                 where case r when 0 then true else pg_has_role(r, 'usage') end)
             ), false)), false)::text, {is_local})
         from pg_class c
         where relname in ('queue', 'relay_state', 'message', 'schedule', 'packed_receipt', 'failure', 'replay', 'consumer',
                 'taken_back', 'hole', 'log', 'instance', 'partition', 'checkpoint', 'packed_outcome', 'parked')
             and relnamespace = any(array(select oid from pg_namespace where nspname in ({schemas})))
             and relrowsecurity and row_security_active(c.oid);"
    )
}

/// The SQL that begins a transaction for Jetbox's own work. The server ends the transaction if one statement, or one
/// pause between statements, lasts `limit`.
pub fn begin_sql(limit: Duration) -> String {
    let limit = limit.as_millis();
    format!(
        "begin isolation level read committed; set local statement_timeout = {limit}; \
         set local idle_in_transaction_session_timeout = {limit};"
    )
}

/// Runs one statement in a transaction that `begin` starts.
fn in_transaction<'a>(
    connection: &'a mut PgConnection,
    begin: String,
    query: Query<'a>,
) -> BoxFuture<'a, sqlx::Result<Vec<PgRow>>> {
    Box::pin(async move {
        let mut transaction = connection.begin_with(AssertSqlSafe(begin)).await?;
        let rows = query.fetch_all(&mut *transaction).await;
        let ended = if rows.is_ok() { transaction.commit().await } else { transaction.rollback().await };
        rows.and_then(|rows| ended.map(|()| rows))
    })
}

/// Runs one statement for an operator, on a connection of the caller's own pool.
pub async fn on_pool<T: for<'r> FromRow<'r, PgRow>>(pool: &PgPool, query: Query<'_>) -> sqlx::Result<Vec<T>> {
    let mut connection = pool.acquire().await?;
    let begin = begin_sql(OPERATOR_LIMIT) + &row_security_sql("'outbox', 'inbox'", true);
    in_transaction(&mut connection, begin, query).await?.iter().map(T::from_row).collect()
}

/// A few connections that run single statements. A connection that misses the deadline is closed.
///
/// This is not sqlx's pool, because that pings each connection on release. The ping has no deadline, and doubles the
/// round trips.
#[derive(Debug)]
pub struct Connections {
    /// The pool whose settings new connections copy. `None` for a session, which is never replaced.
    source: Option<(PgPool, Need)>,
    setup: Setup,
    /// How long a statement may take on the server.
    limit: Duration,
    idle: Mutex<Vec<PgConnection>>,
    turns: Semaphore,
    lost: CancellationToken,
    /// When the last statement that was answered had been sent.
    answered: Mutex<Instant>,
}

/// Puts the connection back when a statement ends or is cancelled; sqlx skips a cancelled statement's results.
struct Borrowed<'a> {
    owner: &'a Connections,
    connection: Option<PgConnection>,
    is_finished: bool,
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // A cancelled transaction stays open until its connection is used again. A session is used again soon, but a
        // pool's connection may not be, so that one is closed.
        let left_open = !self.is_finished && matches!(self.owner.setup, Setup::EachStatement(_));
        if !left_open || self.owner.source.is_none() {
            self.owner.idle.lock().unwrap().extend(self.connection.take());
        }
    }
}

impl Connections {
    /// Up to `size` connections, which are opened on demand with the settings of `like`.
    pub fn pool(like: &PgPool, need: Need, setup: Setup, size: usize, limit: Duration) -> Self {
        let (source, idle, turns) = (Some((like.clone(), need)), Mutex::default(), Semaphore::new(size));
        Self { source, setup, limit, idle, turns, lost: CancellationToken::new(), answered: Instant::now().into() }
    }

    /// One connection to a writable host. It is never replaced, because its locks would be lost. Once it fails, every
    /// statement fails.
    pub async fn session(like: &PgPool, setup: Setup, limit: Duration) -> sqlx::Result<Self> {
        let idle = Mutex::new(vec![setup.connect(like, Need::Write).await?]);
        Ok(Self { source: None, idle, ..Self::pool(like, Need::Write, setup, 1, limit) })
    }

    /// Changes the setup of the statements that follow. [`Setup::Session`]'s SQL is not run on a connection that is
    /// already open.
    pub fn with_setup(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    /// Completes once a connection has failed.
    pub async fn lost(&self) {
        self.lost.cancelled().await;
    }

    /// The longest that the server may have gone without a statement from these connections. It includes time for which
    /// this process was frozen.
    pub fn silent_for(&self) -> Duration {
        self.answered.lock().unwrap().elapsed()
    }

    /// Boxed, so that it is compiled once, and not again in every crate that awaits it.
    pub fn rows<'a>(&'a self, query: Query<'a>) -> BoxFuture<'a, sqlx::Result<Vec<PgRow>>> {
        Box::pin(self.run(query))
    }

    async fn run(&self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let _turn = self.turns.acquire().await.map_err(|_| sqlx::Error::PoolClosed)?;
        let idle = self.idle.lock().unwrap().pop();
        let connection = match (idle, &self.source) {
            (Some(connection), _) => connection,
            (None, Some((like, need))) => self.setup.connect(like, *need).await?,
            (None, None) => return Err(io::Error::other("the session has ended").into()),
        };
        let mut borrowed = Borrowed { owner: self, connection: None, is_finished: false };
        let connection = borrowed.connection.insert(connection);
        let statement = async {
            match self.setup {
                Setup::Session(_) => query.fetch_all(connection).await,
                Setup::EachStatement(more) => in_transaction(connection, begin_sql(self.limit) + more, query).await,
            }
        };
        let sent = Instant::now();
        let result = timeout(self.limit + ANSWER_MARGIN, statement).await.unwrap_or_else(|_| Err(timed_out()));
        borrowed.is_finished = true;
        if result.as_ref().is_err_and(is_connection_lost) {
            // Whatever ended this one has probably ended the others.
            borrowed.connection = None;
            self.idle.lock().unwrap().clear();
            self.lost.cancel();
        } else {
            *self.answered.lock().unwrap() = sent;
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

/// Whether the connection is gone, as opposed to one statement having failed.
pub fn is_connection_lost(error: &sqlx::Error) -> bool {
    match error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>()) {
        Some(error) => error.severity() != PgSeverity::Error,
        None => matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_) | sqlx::Error::PoolTimedOut),
    }
}

/// Whether waiting may cure the error. That is assumed, unless it is a known mistake such as a wrong password or
/// certificate.
pub fn is_transient(error: &sqlx::Error) -> bool {
    match error {
        sqlx::Error::Io(error) => !matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::NotFound),
        sqlx::Error::Database(refusal) => {
            // The classes of a bad value, a constraint, a login, a missing database or schema, and a privilege.
            let (code, classes) = (refusal.code().unwrap_or_default(), ["22", "23", "28", "3D", "3F", "42"]);
            let is_mistake = classes.iter().any(|class| code.starts_with(class))
                // PgBouncer's mistakes have no code of their own.
                || ["no such", "unsupported startup"].iter().any(|words| refusal.message().starts_with(words));
            let cause = Cause::of_database(error);
            cause == Cause::RowSecurity || (cause != Cause::DatabaseLogin && !is_mistake)
        }
        _ => matches!(error, sqlx::Error::PoolTimedOut),
    }
}

/// Checks the schema, on a new connection to a writable host. Returns the mismatch as `Some` if a migration will cure
/// it, and as an error otherwise.
pub async fn check_schema(like: &PgPool, schema: &Schema) -> Result<Option<String>, SchemaError> {
    let mut connection = dial(like, Need::Write).await?;
    let checked = async {
        let mut transaction = connection.begin_with(AssertSqlSafe(begin_sql(CONNECT_DEADLINE))).await?;
        let awaits_migration = schema.awaits_migration(&mut transaction).await?;
        let problem = match schema.check(&mut transaction).await {
            Err(SchemaError::Mismatch(problem)) if awaits_migration => Some(problem),
            checked => checked.map(|()| None)?,
        };
        transaction.commit().await?;
        Ok(problem)
    };
    timeout(CONNECT_DEADLINE + ANSWER_MARGIN, checked).await.map_err(|_| timed_out())?
}
