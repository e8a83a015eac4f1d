//! One worker's connection, which is inside a transaction whenever it is out of its pool.

use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::internal::{Connections, timed_out};
use sqlx::{AssertSqlSafe, Executor, PgConnection, PgPool, PgTransaction};
use uuid::Uuid;

use super::{Committed, Store};
use crate::instance::Instance;

const DEADLINE: Duration = Duration::from_secs(10);

pub(crate) struct Link {
    pub(super) store: Arc<Store>,
    /// A pool of one. Closing it is the only way to keep sqlx from reusing a transaction's connection.
    pool: PgPool,
    open: Option<PgTransaction<'static>>,
    idle_limit: Duration,
    sql: Sql,
}

struct Sql {
    /// Lets this link, or whoever evicts its instance, end the transaction from outside.
    application_name: String,
    begin: Arc<str>,
    commit: Arc<str>,
    rollback: Arc<str>,
}

impl Sql {
    fn new(instance: Uuid, idle_limit: Duration) -> Self {
        let application_name = format!("jetbox {instance} {:08x}", Uuid::new_v4().as_fields().0);
        // Read committed, because a claim must see what was committed while it waited.
        let begin = format!(
            "begin isolation level read committed; set local application_name = '{application_name}'; \
             set local idle_in_transaction_session_timeout = {}",
            idle_limit.as_millis()
        );
        Self {
            // A bare COMMIT reports success for a transaction that has failed or ended. A savepoint does not.
            commit: format!("savepoint alive; commit; {begin}").into(),
            rollback: format!("rollback; {begin}").into(),
            begin: begin.into(),
            application_name,
        }
    }
}

pub(super) async fn in_time<T>(statement: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(DEADLINE, statement).await.map_err(|_| timed_out())?
}

impl Link {
    pub fn new(instance: &Instance, store: &Arc<Store>) -> Self {
        // Longer than the client's own deadline, so it only ever fires for a process that is frozen or cut off.
        let idle_limit = instance.longest_timeout() + Duration::from_secs(5);
        let (pool, sql) = (Connections::single(&instance.pool), Sql::new(store.id, idle_limit));
        Self { store: store.clone(), pool, open: None, idle_limit, sql }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Takes the transaction out, to lend it to a handler.
    pub async fn take(&mut self) -> sqlx::Result<PgTransaction<'static>> {
        match self.open.take() {
            Some(open) => Ok(open),
            None => in_time(Box::pin(self.pool.begin_with(AssertSqlSafe(self.sql.begin.clone())))).await,
        }
    }

    pub fn put_back(&mut self, open: PgTransaction<'static>) {
        self.open = Some(open);
    }

    pub(super) async fn connection(&mut self) -> sqlx::Result<&mut PgConnection> {
        let open = self.take().await?;
        Ok(self.open.insert(open))
    }

    /// Also begins the next transaction, in the same round trip.
    pub async fn commit(&mut self) -> sqlx::Result<Committed> {
        let sql = AssertSqlSafe(self.sql.commit.clone());
        in_time(self.open.as_mut().ok_or(sqlx::Error::WorkerCrashed)?.execute(sql)).await.map(|_| Committed(()))
    }

    /// Also begins the next transaction.
    pub async fn rollback(&mut self) -> sqlx::Result<()> {
        let Some(open) = &mut self.open else { return Ok(()) };
        in_time(open.execute(AssertSqlSafe(self.sql.rollback.clone()))).await.map(drop)
    }

    /// Rolls back and leaves no transaction open, before anything that may take long.
    pub async fn release(&mut self) {
        if let Some(open) = self.open.take()
            && in_time(open.rollback()).await.is_err()
        {
            self.reset().await;
        }
    }

    /// Abandons the connection, whose state is unknown, and ends its session, which may be running a statement.
    pub async fn reset(&mut self) {
        let fresh = Connections::single(&self.pool);
        // The pool is marked as closed by the call; the future would only wait for a connection that may hang.
        drop(std::mem::replace(&mut self.pool, fresh).close());
        self.open = None;
        let old = std::mem::replace(&mut self.sql, Sql::new(self.store.id, self.idle_limit));
        if let Err(error) = self.store.terminate(&old.application_name).await {
            tracing::debug!(%error, "could not end an abandoned session; the server's timeout will");
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        drop(self.pool.close());
    }
}
