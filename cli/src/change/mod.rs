//! The changes that an operator can make. Each goes on record in the transaction that makes it, and one that takes
//! several transactions can be run again after a crash.

pub mod consumer;
pub mod erase;
pub mod import;
pub mod payload;
pub mod queue;
pub mod rerun;
pub mod source;
mod turn;

use std::time::{Duration, Instant};

use jetbox_runtime::internal::Query;
use sqlx::FromRow;
use sqlx::postgres::PgRow;

use crate::query::Database;

/// How long a step waits for a handler, a relay or a producer that is in its way.
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);

/// Runs a statement that has one row, again if it has given way to another transaction.
async fn patiently<'q, T: for<'r> FromRow<'r, PgRow>>(
    database: &Database,
    query: impl Fn() -> Query<'q>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        let answer = database.sql.one(query()).await;
        let code = answer.as_ref().err().and_then(|error| error.as_database_error()?.code());
        // A lock's timeout, or a deadlock.
        if !matches!(code.as_deref(), Some("55P03" | "40P01")) || began.elapsed() > PATIENCE {
            drop(code);
            return answer.map_err(|error| anyhow::Error::new(error).context(database.label.clone()));
        }
    }
}
