//! Lets only one job that takes several transactions work on an inbox at a time, because such jobs could undo each
//! other.
//!
//! For example, a rerun during an erasure could bring content back, and a reset during one could let an erased message
//! run.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::ensure;
use sqlx::{Executor, PgConnection};

use super::{PATIENCE, POLL};
use crate::query::Database;

/// Each connection holds an advisory lock in an open transaction. Unlike a session's lock, that works through a pooler.
/// It is also released if this process dies.
pub struct JobLock(#[expect(dead_code, reason = "dropping them releases the lock")] Vec<PgConnection>);

impl JobLock {
    /// Waits until no other job has locked any of these inboxes, and locks them all.
    pub async fn take(inboxes: &[Database]) -> anyhow::Result<Self> {
        let (mut connections, mut homes, began) = (Vec::new(), BTreeSet::new(), Instant::now());
        for inbox in inboxes {
            // Two URLs can lead to one database, which must be locked only once.
            if homes.insert(inbox.value::<i32>(sql!("select inbox.home()")).await?) {
                connections.push((inbox, inbox.connect().await?));
            }
        }
        while let Some(busy) = try_all(&mut connections).await? {
            ensure!(began.elapsed() < PATIENCE, "nothing was changed; another job is still running in {busy}");
            tokio::time::sleep(POLL.mul_f64(0.5 + fastrand::f64())).await;
        }
        Ok(Self(connections.into_iter().map(|(_, connection)| connection).collect()))
    }
}

/// Takes all of the locks or none, so that two jobs never deadlock. If one is busy, returns the label of its database.
async fn try_all(connections: &mut [(&Database, PgConnection)]) -> anyhow::Result<Option<String>> {
    let lock = "begin isolation level read committed; set local idle_in_transaction_session_timeout = 0;
                select where pg_try_advisory_xact_lock(x'4a42584a'::integer, 0)";
    for index in 0..connections.len() {
        let (inbox, connection) = &mut connections[index];
        if inbox.in_time(connection.fetch_all(lock)).await?.is_empty() {
            let busy = inbox.label.clone();
            for (inbox, connection) in &mut connections[..=index] {
                inbox.in_time(connection.execute("rollback")).await?;
            }
            return Ok(Some(busy));
        }
    }
    Ok(None)
}
