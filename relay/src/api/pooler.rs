use std::time::Duration;

use jetbox_runtime::internal::{Need, dial, timed_out};
use sqlx::{PgConnection, PgPool, Row};

use super::error::Error;

/// Fails with [`Error::Pooler`] if connections like those of `pool` do not each keep a session of their own.
///
/// A relay does this first, before it sets any session state, which a pooler would pass on to other clients.
#[doc(hidden)]
pub async fn check_connection(pool: &PgPool) -> Result<(), Error> {
    if is_pooled(pool, Need::Read).await? { Err(Error::Pooler) } else { Ok(()) }
}

pub(crate) async fn is_pooled(pool: &PgPool, need: Need) -> sqlx::Result<bool> {
    async fn backend(connection: &mut PgConnection) -> sqlx::Result<i32> {
        sqlx::raw_sql("select pg_backend_pid()").fetch_one(connection).await?.try_get(0)
    }
    let mut first = dial(pool, need).await?;
    let mut second = dial(pool, need).await?;
    let probe = async {
        let (own, again) = (backend(&mut first).await?, backend(&mut first).await?);
        // A pooler that reuses its latest session shows in the other connection; one that rotates, in this one.
        let other = backend(&mut second).await?;
        Ok::<_, sqlx::Error>(own != again || own == other || own != backend(&mut first).await?)
    };
    tokio::time::timeout(Duration::from_secs(5), probe).await.map_err(|_| timed_out())?
}
