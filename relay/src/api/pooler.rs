use jetbox_runtime::postgres::{self, Need, dial};
use sqlx::PgPool;

use super::error::Error;

/// Fails with [`Error::Pooler`] if connections like those of `pool` do not each keep a session of their own.
///
/// A relay does this first, before it sets any session state, which a pooler would pass on to other clients.
#[doc(hidden)]
pub async fn check_connection(pool: &PgPool) -> Result<(), Error> {
    if is_pooled(pool, Need::Read).await? { Err(Error::Pooler) } else { Ok(()) }
}

pub(crate) async fn is_pooled(pool: &PgPool, need: Need) -> sqlx::Result<bool> {
    postgres::is_pooled(&mut dial(pool, need).await?, pool, need).await
}
