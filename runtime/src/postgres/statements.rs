//! The statements that several of Jetbox's programs run.

use sqlx::AssertSqlSafe;
use uuid::Uuid;

use super::connections::Connections;
use crate::log::Tail;

/// Whether the outbox lacks more of the stream's messages than a failover explains, and no operator has adopted the
/// stream since. Such a database is a copy, or has been restored from a backup.
pub async fn is_behind(outbox: &Connections, queue_id: i32, tail: &Tail) -> sqlx::Result<bool> {
    let query = sqlx::query("select outbox.is_behind($1, $2, $3, $4, $4 - $5)").bind(queue_id);
    let query = query.bind(&tail.envelope.message_id).bind(tail.envelope.enqueued_at).bind(tail.stored_at);
    outbox.one(query.bind(tail.unrecorded_since)).await.map(|(is_behind,)| is_behind)
}

/// Stores a program's report of its trouble in `schema`, and deletes some reports that are over an hour old.
pub(crate) async fn write_trouble(session: &Connections, schema: &str, id: Uuid, json: &str) -> sqlx::Result<()> {
    let sql = format!(
        "with forgotten as (
             delete from {schema}.trouble where id = any(array(
                 select id from {schema}.trouble where id <> $1 and reported_at < now() - interval '1h'
                 limit 100 for update skip locked))
         )
         insert into {schema}.trouble values ($1, now(), $2::json)
         on conflict (id) do update set reported_at = now(), report = excluded.report"
    );
    session.execute(sqlx::query(AssertSqlSafe(sql)).bind(id).bind(json)).await
}
