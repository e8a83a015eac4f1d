//! A worker's transactions, on a connection that it takes from the pool when it needs one.

use std::io;
use std::sync::Arc;

use jetbox_runtime::internal::{Query, is_connection_lost};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection};

use super::pool::{Pool, Pooled};
use super::sql::{Committed, in_time};

pub(crate) struct Connection {
    pub(super) pool: Arc<Pool>,
    /// It always has a transaction open.
    held: Option<Pooled>,
}

impl Connection {
    pub fn new(pool: &Arc<Pool>) -> Self {
        Self { pool: pool.clone(), held: None }
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Whether it should go back to the pool now, and not be kept for the next message.
    pub fn is_due_back(&self) -> bool {
        self.held.as_ref().is_some_and(|held| self.pool.is_wanted() || self.pool.is_too_old(held))
    }

    pub(super) async fn open(&mut self) -> sqlx::Result<&mut Pooled> {
        if self.held.is_none() {
            let pooled = self.held.insert(self.pool.get().await?);
            let begin = AssertSqlSafe(pooled.begin.clone());
            if let Err(error) = in_time(pooled.raw()?.execute(begin)).await {
                // Whatever ended this one has probably ended the others.
                self.held = None;
                self.pool.close_idle(|_| true);
                return Err(error);
            }
        }
        Ok(self.held.as_mut().expect("it has just been opened"))
    }

    /// A statement whose `$1` is the consumer.
    pub(super) fn query<'q>(&self, sql: &'static str) -> Query<'q> {
        self.pool.session.query(sql)
    }

    pub(super) async fn rows(&mut self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        in_time(query.fetch_all(self.open().await?.raw()?)).await
    }

    /// Binds the instance and its beat, by which `query` must test that the database has not gone back in time. If it
    /// has, earlier messages have lost their effect, and these would overtake them before the next renewal noticed.
    pub(super) async fn rows_while_current(&mut self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let session = &self.pool.session;
        let query = query.bind(session.id).bind(session.beat());
        let rows = Some(self.rows(query).await?).filter(|rows| !rows.is_empty());
        rows.ok_or_else(|| io::Error::other("the lease has lapsed, or the database was restored").into())
    }

    /// Takes the open transaction out, for a handler. Follow with [`take_back`](Self::take_back) or
    /// [`abandon`](Self::abandon).
    pub fn lend(&mut self) -> sqlx::Result<PgConnection> {
        self.held.as_mut().and_then(|held| held.raw.take()).ok_or_else(no_transaction)
    }

    pub fn take_back(&mut self, raw: PgConnection) {
        if let Some(held) = &mut self.held {
            held.raw = Some(raw);
        }
    }

    /// Also begins the next transaction, in the same round trip.
    pub async fn commit(&mut self) -> sqlx::Result<Committed> {
        let held = self.held.as_mut().ok_or_else(no_transaction)?;
        let commit = AssertSqlSafe(held.commit.clone());
        in_time(held.raw()?.execute(commit)).await.map(|_| Committed(()))
    }

    /// Also begins the next transaction.
    pub async fn rollback(&mut self) -> sqlx::Result<()> {
        let Some(held) = &mut self.held else { return Ok(()) };
        let rollback = AssertSqlSafe(held.rollback.clone());
        in_time(held.raw()?.execute(rollback)).await.map(drop)
    }

    /// Rolls back and returns the connection to the pool, before anything that may take long.
    pub async fn give_back(&mut self) {
        let Some(held) = &mut self.held else { return };
        if in_time(async { held.raw()?.execute("rollback").await }).await.is_err() {
            self.abandon().await;
        } else if let Some(held) = self.held.take().filter(|held| !self.pool.is_too_old(held)) {
            self.pool.put(held);
        }
    }

    /// Leaves nothing open after a statement has failed.
    pub async fn recover(&mut self, error: &sqlx::Error) {
        if is_connection_lost(error) { self.abandon().await } else { self.give_back().await }
    }

    /// Closes the connection, whose state is unknown, and ends its session, which may be running a statement.
    pub async fn abandon(&mut self) {
        let Some(held) = self.held.take() else { return };
        if let Err(error) = self.pool.session.end_transactions(&held.name).await {
            tracing::debug!(%error, "could not end an abandoned session; the server's timeout will");
        }
    }
}

fn no_transaction() -> sqlx::Error {
    io::Error::other("no transaction is open").into()
}
