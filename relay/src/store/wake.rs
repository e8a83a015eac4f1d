//! The session that listens for producers and holds the wake locks.

use std::io;
use std::time::Duration;

use jetbox_runtime::postgres::{single, timed_out};
use sqlx::postgres::PgListener;
use sqlx::{Executor, PgPool};

use super::database::SESSION_SETUP;

const DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct WakeSession(PgListener);

async fn in_time<T>(statement: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    tokio::time::timeout(DEADLINE, statement).await.map_err(|_| timed_out())?
}

impl WakeSession {
    pub async fn connect(like: &PgPool) -> sqlx::Result<Self> {
        // The pool already points at the host that the leader's session has found.
        let mut listener = PgListener::connect_with(&single(like, (*like.connect_options()).clone())).await?;
        // A silent reconnect would lose the locks, and producers would stop notifying a reader that sleeps on.
        listener.eager_reconnect(false);
        in_time(listener.execute(SESSION_SETUP.as_str())).await?;
        in_time(listener.listen("outbox_wake")).await?;
        Ok(Self(listener))
    }

    pub async fn try_lock(&mut self, queue: i32) -> sqlx::Result<bool> {
        let query = sqlx::query_scalar("select pg_try_advisory_lock(x'4a425857'::integer, $1)");
        in_time(query.bind(queue).fetch_one(&mut self.0)).await
    }

    pub async fn unlock(&mut self, queue: i32) -> sqlx::Result<()> {
        let query = sqlx::query("select pg_advisory_unlock(x'4a425857'::integer, $1)");
        in_time(query.bind(queue).execute(&mut self.0)).await.map(drop)
    }

    /// Keeps the server from ending the session as idle, and shows that the connection still works.
    pub async fn heartbeat(&mut self) -> sqlx::Result<()> {
        in_time(self.0.execute("listen outbox_wake")).await.map(drop)
    }

    /// The id of the next queue that a producer has enqueued on.
    pub async fn notified(&mut self) -> sqlx::Result<Option<i32>> {
        let notification = self.0.try_recv().await?.ok_or_else(|| io::Error::other("the connection was lost"))?;
        Ok(notification.payload().parse().ok())
    }
}
