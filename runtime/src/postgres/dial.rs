//! Opens a connection: to the right host, with the current password, and within a deadline.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, Executor, PgConnection, PgPool};
use tokio::time::timeout;

use crate::database_url;
use crate::trouble::Cause;

/// How long connecting to one host may take.
pub(super) const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// A standby grants advisory locks and answers reads, so without this check a relay could lead there and never publish.
const REFUSE_READ_ONLY: &str = "do $$ begin
    if current_setting('transaction_read_only')::boolean then
        raise read_only_sql_transaction using message = format('database %s is read-only, because %s',
            current_database(),
            case when pg_is_in_recovery() then 'its server is a standby'
                 else 'default_transaction_read_only is on' end);
    end if;
end $$";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Need {
    /// Only a writable host will do.
    Write,
    /// A writable host is preferred, but any will do.
    Read,
}

pub fn timed_out() -> sqlx::Error {
    io::Error::new(io::ErrorKind::TimedOut, "PostgreSQL did not answer in time").into()
}

/// A pool of one connection, with the hooks of `like` and these options.
pub fn single(like: &PgPool, options: PgConnectOptions) -> PgPool {
    let settings = like.options().clone().min_connections(0).max_connections(1).test_before_acquire(false);
    settings.acquire_timeout(CONNECT_DEADLINE).connect_lazy_with(options)
}

/// Opens a connection with the settings of `like`. It does not belong to that pool, so Jetbox never uses up the
/// application's connections.
///
/// The future is boxed because it is large. Every caller's future would grow by it, until a debug build overflowed its
/// stack.
pub fn dial(like: &PgPool, need: Need) -> BoxFuture<'_, sqlx::Result<PgConnection>> {
    Box::pin(async move {
        let mut first = database_url::hosts_of(like)?;
        let is_checked = need == Need::Write || first.len() > 1;
        let deadline =
            database_url::connect_timeout(like).map_or(CONNECT_DEADLINE, |asked| asked.min(CONNECT_DEADLINE));
        let attempt = async |(host, options): (usize, PgConnectOptions)| {
            let connect = async {
                let mut connection = open(like, &options).await?;
                let refusal = if is_checked { connection.execute(REFUSE_READ_ONLY).await.err() } else { None };
                Ok((connection, refusal))
            };
            (timeout(deadline, connect).await.unwrap_or_else(|_| Err(timed_out())), host, options)
        };
        let (mut read_only, mut errors, others) = (None, Vec::new(), first.split_off(1));
        // Try the host that worked last, and then all others at once. So this takes two deadlines at most, however many
        // hosts are silent.
        for hosts in [first, others] {
            let mut attempts = FuturesUnordered::new();
            hosts.into_iter().for_each(|host| attempts.push(attempt(host)));
            while let Some((result, host, options)) = attempts.next().await {
                match result {
                    Ok((connection, None)) => {
                        database_url::follow(like, host, options);
                        return Ok(connection);
                    }
                    Ok((connection, Some(error)))
                        if need == Need::Read && Cause::of_database(&error) == Cause::DatabaseReadOnly =>
                    {
                        read_only = Some((connection, host, options));
                    }
                    Ok((_, Some(error))) | Err(error) => errors.push(error),
                }
            }
        }
        let Some((connection, host, options)) = read_only else {
            // Report the most telling error. That a host is unreachable, or is a standby, says less than another host's
            // refusal.
            let rank = |error: &sqlx::Error| {
                let cause = Cause::of_database(error);
                (cause == Cause::DatabaseUnreachable, cause == Cause::DatabaseReadOnly)
            };
            return Err(errors.into_iter().min_by_key(rank).expect("there is a host"));
        };
        database_url::follow(like, host, options);
        Ok(connection)
    })
}

async fn open(like: &PgPool, options: &PgConnectOptions) -> sqlx::Result<PgConnection> {
    // The pool retries a refused connection until its deadline, and then reports only a timeout. So a direct attempt
    // runs beside it, to find the cause.
    let refusal = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        drop(Box::pin(PgConnection::connect_with(options)).await?);
        std::future::pending().await
    };
    let pool = single(like, options.clone());
    tokio::select! {
        connection = Box::pin(pool.acquire()) => match connection {
            Err(sqlx::Error::PoolTimedOut) => Err(timed_out()),
            connection => Ok(connection?.detach()),
        },
        refused = refusal => refused,
    }
}
