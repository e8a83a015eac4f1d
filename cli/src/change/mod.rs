//! The changes that an operator can make. Each goes on record in the transaction that makes it, and one that takes
//! several transactions can be run again after a crash.

pub mod consumer;
pub mod dead;
pub mod erase;
pub mod import;
pub mod payload;
pub mod queue;
pub mod rerun;
pub mod source;
mod turn;

use std::time::{Duration, Instant};

use anyhow::Context;
use jetbox_runtime::postgres::Query;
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
        let answer = database.sql.one(query()).await.with_context(|| database.label.clone());
        // A lock's timeout, or a deadlock.
        let has_given_way = matches!(answer.as_ref().err().and_then(code_of).as_deref(), Some("55P03" | "40P01"));
        if !has_given_way || began.elapsed() > PATIENCE {
            return answer;
        }
    }
}

/// PostgreSQL's code for an error.
fn code_of(error: &anyhow::Error) -> Option<String> {
    Some(error.downcast_ref::<sqlx::Error>()?.as_database_error()?.code()?.into_owned())
}
