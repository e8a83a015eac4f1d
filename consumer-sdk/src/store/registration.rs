//! What a consumer stores about itself when it starts.

use chrono::{DateTime, Utc};
use jetbox_runtime::postgres::{Connections, Setup};
use sqlx::PgPool;
use uuid::Uuid;

use super::sql::{STATEMENT_LIMIT, seconds};
use crate::api::{Consumer, Order, Start};

#[derive(sqlx::FromRow)]
pub(crate) struct Registered {
    pub id: i32,
    pub namespace: String,
    /// `None` for the beginning.
    pub start_at: Option<DateTime<Utc>>,
    /// Its partitions have been split at least once.
    pub has_grown: bool,
    /// Random. With `home`, which stands for the database, it names the consumer to the relay and in its durables.
    pub identity: Uuid,
    pub home: i32,
    pub key_header: Option<String>,
}

/// Adds or updates the consumer's row. The start and the namespace stay as the first instance stored them, and so does the
/// key header once a message has been read. The other settings follow the latest instance.
pub(crate) async fn register(pool: &PgPool, consumer: &Consumer, namespace: &str) -> sqlx::Result<Registered> {
    let query = sqlx::query(
        "insert into inbox.consumer as c
             (name, queue, namespace, start_at, ordering, owner, latency_objective, dead_letter_objective, retention,
                 contract, subject, key_header, tenant_header)
         values ($1, $2, $3, case when $4 then now() else $5 end, $6, $7,
             make_interval(secs => $8), make_interval(secs => $9), make_interval(secs => $10), $11::json, $12, $13, $14)
         on conflict (name, queue) do update
         set (ordering, owner, latency_objective, dead_letter_objective, retention, contract, tenant_header, retired) = (
             excluded.ordering, excluded.owner, excluded.latency_objective, excluded.dead_letter_objective,
             excluded.retention, excluded.contract, excluded.tenant_header, false),
             subject = excluded.subject,
             key_header = case when exists (select from inbox.place
                                            where consumer_id = c.id and greatest(sequence, reached) > 0)
                 then c.key_header else excluded.key_header end,
             start_at = case c.namespace when '' then excluded.start_at else c.start_at end,
             namespace = case c.namespace when '' then excluded.namespace else c.namespace end
         returning id, namespace, start_at, has_grown, identity, inbox.home(), key_header",
    );
    let ordering = match consumer.order {
        Order::Strict => "strict",
        Order::PastDeadLetters => "past_dead_letters",
        Order::None => "none",
    };
    let query = query
        .bind(&consumer.name)
        .bind(&consumer.queue)
        .bind(namespace)
        .bind(consumer.start == Start::Now)
        .bind(if let Start::At(time) = consumer.start { Some(time) } else { None })
        .bind(ordering)
        .bind(&consumer.owner)
        .bind(consumer.latency_objective.map(seconds))
        .bind(consumer.dead_letter_objective.map(seconds))
        .bind(seconds(consumer.retention))
        .bind(consumer.contract().to_string())
        .bind(&consumer.subject)
        .bind(&consumer.key_header)
        .bind(&consumer.tenant_header);
    let session = Connections::session(pool, Setup::EachStatement(""), STATEMENT_LIMIT).await?;
    // A copy of the database may lack its sequences' values, and this repairs them.
    session.execute(sqlx::query("select inbox.mend()")).await?;
    session.one(query).await
}

/// Adds the consumer's partition rows unless it has some, and returns how many it has.
pub(crate) async fn add_partitions(pool: &PgPool, consumer_id: i32, partitions: u16) -> sqlx::Result<i64> {
    let session = Connections::session(pool, Setup::EachStatement(""), STATEMENT_LIMIT).await?;
    let add = sqlx::query(
        "with added as (
             insert into inbox.partition (consumer_id, partition) select $1, generate_series(0, $2 - 1)
             where not exists (select from inbox.partition where consumer_id = $1)
             on conflict do nothing returning consumer_id, partition
         )
         insert into inbox.checkpoint (consumer_id, partition) table added",
    );
    session.execute(add.bind(consumer_id).bind(i32::from(partitions))).await?;
    let count = sqlx::query("select count(*) from inbox.partition where consumer_id = $1").bind(consumer_id);
    session.one(count).await.map(|(count,)| count)
}

/// Takes a consumer that has never got as far as reading out of reports, as after a misspelt stream. Returns false if it
/// has run before.
pub(crate) async fn withdraw(pool: &PgPool, consumer_id: i32) -> sqlx::Result<bool> {
    let session = Connections::session(pool, Setup::EachStatement(""), STATEMENT_LIMIT).await?;
    let retire = sqlx::query(
        "update inbox.consumer set retired = true
         where id = $1 and not exists (select from inbox.partition where consumer_id = $1) returning true",
    );
    Ok(!session.rows(retire.bind(consumer_id)).await?.is_empty())
}
