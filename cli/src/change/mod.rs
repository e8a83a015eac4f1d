//! The changes that an operator can make. Each is recorded in the history by the transaction that makes it. A change
//! that takes several transactions can be run again after a crash.

pub mod consumer;
pub mod dead;
pub mod erase;
pub mod import;
mod lock;
pub mod payload;
pub mod queue;
pub mod replay;
pub mod rerun;
pub mod source;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use jetbox_runtime::postgres::Query;
use sqlx::FromRow;
use sqlx::postgres::PgRow;

use crate::query::Database;

/// How long a step waits for a handler, a relay or a producer that is in its way.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

impl Database {
    /// Runs a statement that returns one value. It is retried for up to [`PATIENCE`] while it fails with a lock timeout
    /// or a deadlock, because a change gives way to relays and consumers instead of blocking them.
    async fn with_retries<'q, T>(&self, query: impl Fn() -> Query<'q>) -> anyhow::Result<T>
    where
        (T,): for<'r> FromRow<'r, PgRow>,
    {
        let began = Instant::now();
        loop {
            let answer = self.value(query()).await.with_context(|| self.label.clone());
            if !has_given_way(answer.as_ref().err().and_then(code_of).as_deref()) || began.elapsed() > PATIENCE {
                return answer;
            }
        }
    }

    /// Repeats a statement that deletes one batch of rows and returns their count, until it returns 0. It returns null
    /// if it must wait for a running handler.
    async fn in_batches<'q>(&self, step: impl Fn() -> Query<'q>, progress: impl Fn(u64)) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            match self.with_retries::<Option<i32>>(&step).await? {
                Some(0) => return Ok(()),
                Some(count) => progress(count.unsigned_abs().into()),
                None if began.elapsed() > PATIENCE => bail!("a handler still runs"),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }
}

/// PostgreSQL's code for an error.
fn code_of(error: &anyhow::Error) -> Option<String> {
    Some(error.downcast_ref::<sqlx::Error>()?.as_database_error()?.code()?.into_owned())
}

/// Whether the error's code is that of a lock timeout or a deadlock.
fn has_given_way(code: Option<&str>) -> bool {
    matches!(code, Some("55P03" | "40P01"))
}
