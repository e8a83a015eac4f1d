//! A worker's transactions, on a connection that it takes from the pool when it needs one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use jetbox_runtime::postgres::{Query, is_connection_lost};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Executor, PgConnection};
use uuid::Uuid;

use super::pool::{Pool, Pooled};
use super::session::Session;
use super::sql::{Committed, STATEMENT_LIMIT, in_time};
use crate::inbound::{Delivery, Received};

/// Each commit also begins the next transaction. A worker keeps that open this long for another message, which then
/// saves the round trips of taking a connection and beginning.
pub(crate) const LINGER: Duration = Duration::from_millis(20);

/// One membership's access to the database.
pub(crate) struct Store {
    pub pool: Arc<Pool>,
    pub session: Arc<Session>,
    /// The longest timeout among the consumer's handlers.
    pub longest_handler: Duration,
}

pub(crate) struct Connection {
    pool: Arc<Pool>,
    pub(super) session: Arc<Session>,
    /// The `application_name` of its transactions, by which another connection can find and end them.
    pub(super) name: String,
    /// The `idle_in_transaction_session_timeout` of its transactions.
    pub(super) idle_limit: Duration,
    /// The connection taken from the pool, if any. It always has a transaction open.
    pub(super) held: Option<Pooled>,
    /// The delivery that was claimed with the last commit. While this is set, the open transaction serves nothing but
    /// that message's turn: if the claim committed with other work, the message would be lost.
    pub(super) ahead: Option<Delivery>,
}

impl Connection {
    pub fn new(Store { pool, session, longest_handler }: &Store) -> Self {
        let name = format!("jetbox {} {:08x}", session.id, Uuid::new_v4().as_fields().0);
        // Longer than a handler may run, so it only ever fires for a process that is frozen or cut off.
        let idle_limit = *longest_handler + Duration::from_secs(5);
        Self { pool: pool.clone(), session: session.clone(), name, idle_limit, held: None, ahead: None }
    }

    /// Runs the statements `first`, and then begins a new, empty transaction.
    async fn begin_after(&mut self, first: &str) -> sqlx::Result<()> {
        let held = self.held.as_mut().ok_or_else(no_transaction)?;
        // Read committed, because a claim must see what was committed while it waited.
        let sql = format!(
            "{first} begin isolation level read committed{}; set local application_name = '{}'; \
             set local statement_timeout = {}; set local idle_in_transaction_session_timeout = {}",
            if held.is_guarded { ", read write" } else { "" },
            self.name,
            STATEMENT_LIMIT.as_millis(),
            self.idle_limit.as_millis()
        );
        in_time(held.raw()?.execute(AssertSqlSafe(sql))).await.map(drop)
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// Whether the connection should go back to the pool now, because another task waits for one or it is too old.
    pub fn is_due_back(&self) -> bool {
        self.held.as_ref().is_some_and(|held| self.pool.is_wanted() || self.pool.is_too_old(held))
    }

    /// Whether this very delivery was claimed with the last commit. If so, the open transaction is now its turn's.
    pub(super) fn take_claim(&mut self, message: &Received) -> bool {
        self.ahead.take_if(|ahead| *ahead == message.delivery()).is_some()
    }

    /// The open transaction. Unlike [`open`](Self::open), this fails if there is none.
    pub(super) fn transaction(&mut self) -> sqlx::Result<&mut Pooled> {
        self.held.as_mut().filter(|_| self.ahead.is_none()).ok_or_else(no_transaction)
    }

    /// The open transaction, or else a new one. An unused claim from the last commit is rolled back first.
    pub(super) async fn open(&mut self) -> sqlx::Result<&mut Pooled> {
        if self.ahead.is_some() {
            self.rollback().await?;
        }
        if self.held.is_none() {
            self.held = Some(self.pool.get().await?);
            if let Err(error) = self.begin_after("").await {
                // Whatever ended this connection has probably ended the idle ones too.
                self.held = None;
                self.pool.close_idle(|_| true);
                return Err(error);
            }
        }
        Ok(self.held.as_mut().expect("it has just been opened"))
    }

    /// A statement whose `$1` is the consumer.
    pub(super) fn query<'q>(&self, sql: &'static str) -> Query<'q> {
        self.session.query(sql)
    }

    pub(super) async fn rows(&mut self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        in_time(query.fetch_all(self.open().await?.raw()?)).await
    }

    pub(super) async fn execute(&mut self, sql: &'static str) -> sqlx::Result<()> {
        in_time(self.transaction()?.raw()?.execute(sql)).await.map(drop)
    }

    /// Binds two more parameters: the instance's id and its count of renewals. `query` must return no row if the
    /// instance's row has a lower count, which shows that the database has lost commits. Earlier messages may then have
    /// lost their effect, and these would overtake them before the next renewal noticed.
    pub(super) async fn rows_while_current(&mut self, query: Query<'_>) -> sqlx::Result<Vec<PgRow>> {
        let session = &self.session;
        let query = query.bind(session.id).bind(session.beat());
        let rows = Some(self.rows(query).await?).filter(|rows| !rows.is_empty());
        rows.ok_or_else(|| io::Error::other("the lease has lapsed, or the database was restored").into())
    }

    /// Takes the open transaction out, for a handler. Follow with [`take_back`](Self::take_back) or
    /// [`abandon`](Self::abandon).
    pub fn lend(&mut self) -> sqlx::Result<PgConnection> {
        self.transaction()?.raw.take().ok_or_else(no_transaction)
    }

    pub fn take_back(&mut self, raw: PgConnection) {
        if let Some(held) = &mut self.held {
            held.raw = Some(raw);
        }
    }

    /// Also begins the next transaction, in the same round trip.
    pub async fn commit(&mut self) -> sqlx::Result<Committed> {
        self.transaction()?;
        // A bare COMMIT reports success even if the transaction has failed or ended. The savepoint raises an error then.
        self.begin_after("savepoint alive; commit;").await.map(Committed)
    }

    /// Also begins the next transaction.
    pub async fn rollback(&mut self) -> sqlx::Result<()> {
        if self.is_held() {
            self.begin_after("rollback;").await?;
        }
        self.ahead = None;
        Ok(())
    }

    /// Rolls back and returns the connection to the pool, before anything that may take long.
    pub async fn give_back(&mut self) {
        let Some(held) = &mut self.held else { return };
        self.ahead = None;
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
        let Some(_held) = self.held.take() else { return };
        self.ahead = None;
        if let Err(error) = self.session.end_transactions(&self.name).await {
            tracing::debug!(%error, "could not end an abandoned session; the server's timeout will");
        }
    }
}

fn no_transaction() -> sqlx::Error {
    io::Error::other("no transaction is open").into()
}
