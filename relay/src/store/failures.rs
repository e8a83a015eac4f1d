//! An operator's statements about failed messages. They run on the caller's pool, and need no relay.

use jetbox_runtime::postgres::Query;

/// Up to `limit` failed messages whose cursor is past `after`.
pub(crate) fn list<'q>(after: i64, limit: u16) -> Query<'q> {
    let sql = "select cursor, queue, message_id, event_type, aggregate_type, aggregate_id, error, failed_at, held
               from outbox.failed_message where cursor > $1 order by cursor limit $2";
    sqlx::query(sql).bind(after).bind(i32::from(limit))
}

/// `action` is `retry` or `discard`. The result is one boolean, which is false if the message has not failed.
pub(crate) fn resolve<'q>(action: &str, queue: &str, message_id: &str, actor: &str, reason: &str) -> Query<'q> {
    let query = sqlx::query("select outbox.resolve_failure($1, $2, $3, $4, $5)");
    query.bind(action).bind(queue).bind(message_id).bind(actor).bind(reason)
}
