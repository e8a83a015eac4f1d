//! Detects a pooler in transaction mode. Behind one, a connection has no session of its own, so its settings and locks
//! would pass to other clients.

use std::time::{Duration, Instant};

use sqlx::{Connection, Executor, PgConnection, PgPool, Row};
use tokio::time::timeout;

use super::dial::{CONNECT_DEADLINE, Need, dial, timed_out};

/// A busy pooler goes unnoticed in one round about once in a hundred times.
const ROUNDS: u32 = 12;
/// On a slow network the probe ends after this long, once it has made three rounds.
const ENOUGH: Duration = Duration::from_millis(500);

pub const POOLED: &str = "the database URL leads through a pooler in transaction mode, where the relay's locks and \
    LISTEN do not work; give the relay a direct connection, or a pool in session mode";

/// Whether connections like those of `like` lead through a pooler in transaction mode.
pub async fn has_pooler(like: &PgPool, need: Need) -> sqlx::Result<bool> {
    is_pooled(&mut dial(like, need).await?, like, need).await
}

/// Like [`has_pooler`], for a `connection` that was made like those of `like`. This sets no session state.
pub async fn is_pooled(connection: &mut PgConnection, like: &PgPool, need: Need) -> sqlx::Result<bool> {
    let mut second = match dial(like, need).await {
        // Only PostgreSQL itself refuses with this code. A pooler has another one for its own limit, so go on with one
        // connection.
        Err(error) if is_at_limit(&error) => None,
        dialled => Some(dialled?),
    };
    let probe = async {
        let (own, began) = (backend(connection).await?, Instant::now());
        for _ in (0..ROUNDS).take_while(|round| *round < 3 || began.elapsed() < ENOUGH) {
            // A pooler that reuses its latest session gives the second connection the same backend. One that rotates
            // its sessions gives the first connection another backend.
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
