use std::time::UNIX_EPOCH;

use sqlx::{PgConnection, Postgres};
use uuid::{Builder, Uuid, Version};

use crate::{Envelope, Error, Outgoing};

/// An open transaction. A pool or a bare connection is not one: its message would commit apart from the business rows.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a transaction",
    note = "enqueue in the transaction that writes the business rows: `let mut tx = pool.begin().await?`"
)]
pub trait InTransaction: Send {
    /// The connection on which the transaction is open.
    fn connection(&mut self) -> &mut PgConnection;

    /// The message that this transaction handles, if any. What is enqueued is [caused by](Outgoing::caused_by) it.
    fn cause(&self) -> Option<&Envelope> {
        None
    }
}

impl InTransaction for sqlx::Transaction<'_, Postgres> {
    fn connection(&mut self) -> &mut PgConnection {
        self
    }
}

/// Adds a message to the outbox and returns its id. It is published if, and only if, `tx` commits.
///
/// To keep an aggregate's messages in order, enqueue after writing its row: the row lock then orders the writers.
///
/// A pool does not compile:
///
/// ```compile_fail,E0277
/// async fn wrong(mut pool: sqlx::PgPool, message: jetbox_core::Outgoing) {
///     jetbox_core::enqueue(&mut pool, message).await.unwrap();
/// }
/// ```
///
/// A transaction does:
///
/// ```
/// async fn right(mut tx: sqlx::PgTransaction<'_>, message: jetbox_core::Outgoing) {
///     jetbox_core::enqueue(&mut tx, message).await.unwrap();
/// }
/// ```
pub async fn enqueue(tx: &mut impl InTransaction, message: Outgoing) -> Result<String, Error> {
    let message = completed(tx, message);
    let (needs_no_checks, headers) = (message.needs_no_checks(), message.headers_json());
    // `outbox.append` only inserts, and is quicker. A message that might be refused goes to `outbox.enqueue`, so that a
    // refusal has the same words in every language, and aborts the transaction.
    let sql = if needs_no_checks {
        "select outbox.append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)"
    } else if message.binary.is_some() {
        "select outbox.enqueue($1, $2, $3, $4, $5::bytea, $6, $7, $8, $9, $10, $11,
             coalesce($13, clock_timestamp() + make_interval(secs => $14)), $12, $15)"
    } else {
        "select outbox.enqueue($1, $2, $3, $4, $5::text, $6, $7, $8, $9, $10, $11,
             coalesce($13, clock_timestamp() + make_interval(secs => $14)), $12)"
    };
    let query = sqlx::query_scalar(sql)
        .bind(message.queue)
        .bind(message.event_type)
        .bind(message.aggregate_type)
        .bind(message.aggregate_id);
    let (query, content_type) = match message.binary {
        Some((content_type, bytes)) => (query.bind(bytes), Some(content_type)),
        None => (query.bind(message.payload.map_err(Error::Serialize)?), None),
    };
    let mut query = query
        .bind(message.event_version)
        .bind(message.message_id)
        .bind(message.occurred_at)
        .bind(message.correlation_id)
        .bind(message.causation_id)
        .bind(message.traceparent)
        .bind(headers);
    if !needs_no_checks {
        query = query.bind(message.deliver_at).bind(message.delay_seconds);
    }
    if let Some(content_type) = content_type {
        query = query.bind(content_type);
    }
    Ok(query.fetch_one(tx.connection()).await?)
}

/// Like [`enqueue`], for many messages in one round trip. They keep their order, and so do the returned ids.
///
/// If all go to one queue and none is delayed or binary, they are also written with one insert.
pub async fn enqueue_all(
    tx: &mut impl InTransaction,
    messages: impl IntoIterator<Item = Outgoing>,
) -> Result<Vec<String>, Error> {
    let mut messages: Vec<Outgoing> = messages.into_iter().map(|message| completed(tx, message)).collect();
    let Some(queue) = messages.first().map(|first| first.queue.clone()) else { return Ok(Vec::new()) };
    let is_one_insert = messages.iter().all(|message| message.queue == queue && message.needs_no_checks());
    let has_binary = messages.iter().any(|message| message.binary.is_some());
    let payloads = messages
        .iter_mut()
        .map(|message| std::mem::replace(&mut message.payload, Ok(String::new())))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::Serialize)?;
    fn column<'a, T>(messages: &'a [Outgoing], field: impl Fn(&'a Outgoing) -> T) -> Vec<T> {
        messages.iter().map(field).collect()
    }
    let query = if is_one_insert {
        sqlx::query_scalar("select outbox.append_all($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)").bind(queue)
    } else if has_binary {
        // JSON alone has a statement of its own, which also works before the schema that knows bytes has been applied.
        sqlx::query_scalar(
            "select array(
                 select case when content_type is null then outbox.enqueue(a, b, c, d, e, f, g, h, i, j, k,
                         coalesce(at, clock_timestamp() + make_interval(secs => delay)), headers)
                     else outbox.enqueue(a, b, c, d, bytes, f, g, h, i, j, k,
                         coalesce(at, clock_timestamp() + make_interval(secs => delay)), headers, content_type) end
                 from unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
                     with ordinality m (a, b, c, d, e, f, g, h, i, j, k, headers, at, delay, content_type, bytes, n)
                 order by n)",
        )
        .bind(column(&messages, |m| m.queue.as_str()))
    } else {
        sqlx::query_scalar(
            "select array(
                 select outbox.enqueue(a, b, c, d, e, f, g, h, i, j, k,
                     coalesce(at, clock_timestamp() + make_interval(secs => delay)), headers)
                 from unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14)
                     with ordinality m (a, b, c, d, e, f, g, h, i, j, k, headers, at, delay, n)
                 order by n)",
        )
        .bind(column(&messages, |m| m.queue.as_str()))
    };
    let mut query = query
        .bind(column(&messages, |m| &*m.event_type))
        .bind(column(&messages, |m| &*m.aggregate_type))
        .bind(column(&messages, |m| m.aggregate_id.as_str()))
        .bind(payloads)
        .bind(column(&messages, |m| m.event_version))
        .bind(column(&messages, |m| m.message_id.as_deref()))
        .bind(column(&messages, |m| m.occurred_at))
        .bind(column(&messages, |m| m.correlation_id.as_deref()))
        .bind(column(&messages, |m| m.causation_id.as_deref()))
        .bind(column(&messages, |m| m.traceparent.as_deref()))
        .bind(column(&messages, Outgoing::headers_json));
    if !is_one_insert {
        query = query.bind(column(&messages, |m| m.deliver_at)).bind(column(&messages, |m| m.delay_seconds));
    }
    if has_binary {
        query = query
            .bind(column(&messages, |m| m.binary.as_ref().map(|(content_type, _)| &**content_type)))
            .bind(column(&messages, |m| m.binary.as_ref().map(|(_, bytes)| &**bytes)));
    }
    Ok(query.fetch_one(tx.connection()).await?)
}

/// Cancels a [delayed](Outgoing::deliver_at) message, if `tx` commits. False if it has gone out or been cancelled
/// already, or if the queue has no such message. Its id can then be used again.
pub async fn cancel(tx: &mut impl InTransaction, queue: &str, message_id: &str) -> Result<bool, Error> {
    let query = sqlx::query_scalar("select outbox.cancel($1, $2)").bind(queue).bind(message_id);
    Ok(query.fetch_one(tx.connection()).await?)
}

/// Gives the message an id, which costs less to make here than in the database, and the transaction's cause.
fn completed(tx: &impl InTransaction, mut message: Outgoing) -> Outgoing {
    message.message_id.get_or_insert_with(|| {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
        // A UUIDv7 is a UUIDv4 with the milliseconds in its first 48 bits.
        let bits = now << 80 | Uuid::new_v4().as_u128() & ((1 << 80) - 1);
        Builder::from_u128(bits).with_version(Version::SortRand).into_uuid().to_string()
    });
    match tx.cause() {
        Some(cause) => message.caused_by(cause),
        None => message,
    }
}
