//! Tells whether a connection keeps a session of its own. If not, its settings and locks would pass to other clients.

use std::time::{Duration, Instant};

use sqlx::{Connection, Executor, PgConnection, PgPool, Row};
use tokio::time::timeout;

use super::dial::{CONNECT_DEADLINE, Need, dial, timed_out};

/// A busy pooler passes one round by chance about once in a hundred times.
const ROUNDS: u32 = 12;
/// On a slow network, fewer rounds have to do.
const ENOUGH: Duration = Duration::from_millis(500);

pub const POOLED: &str = "the database URL leads through a pooler in transaction mode, where the relay's locks and \
    LISTEN do not work; give the relay a direct connection, or a pool in session mode";

/// `connection` was made like those of `like`. Nothing is set on it.
pub async fn is_pooled(connection: &mut PgConnection, like: &PgPool, need: Need) -> sqlx::Result<bool> {
    let mut second = match dial(like, need).await {
        // A pooler would have taken the client, and has another code for its own limit.
        Err(error) if is_at_limit(&error) => None,
        dialled => Some(dialled?),
    };
    let probe = async {
        let (own, began) = (backend(connection).await?, Instant::now());
        for _ in (0..ROUNDS).take_while(|round| *round < 3 || began.elapsed() < ENOUGH) {
            // A pooler that reuses its latest session shows in the other connection; one that rotates, in this one.
            let other = if let Some(second) = &mut second { Some(backend(second).await?) } else { None };
            if other == Some(own) || backend(connection).await? != own {
                return Ok(true);
            }
        }
        if let Some(second) = second.take() {
            second.close().await?;
        }
        Ok(false)
    };
    timeout(CONNECT_DEADLINE, probe).await.map_err(|_| timed_out())?
}

fn is_at_limit(error: &sqlx::Error) -> bool {
    error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == "53300")
}

async fn backend(connection: &mut PgConnection) -> sqlx::Result<i32> {
    connection.fetch_one("select pg_backend_pid()").await?.try_get(0)
}
