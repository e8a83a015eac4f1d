//! Queues: their settings, what the relay has recorded beside them, and the changes that an operator can make.

use anyhow::{bail, ensure};
use chrono::{DateTime, Utc};
use jetbox_runtime::internal::DurableName;
use serde::Serialize;
use uuid::Uuid;

use super::{Author, Database, Deployment, consumers};

#[derive(Debug, Clone, Default, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    #[serde(skip)]
    pub id: i32,
    #[serde(skip)]
    pub source_id: Uuid,
    pub name: String,
    pub owner: Option<String>,
    pub partitions: i32,
    pub replicas: i32,
    pub paused: bool,
    pub max_payload_bytes: i32,
    pub outbox_retention_seconds: f64,
    pub stream_retention_seconds: f64,
    pub stream_max_bytes: i64,
    pub max_backlog: i64,
    pub max_age_seconds: f64,
    pub namespace: Option<String>,
    /// Null unless it holds the queue's lock, which the server takes away after 10 s of silence.
    pub leader: Option<String>,
    pub last_error: Option<String>,
    pub repairs: i32,
    pub repaired_at: Option<DateTime<Utc>>,
    pub pruned_through: Option<DateTime<Utc>>,
    /// About how many messages the stream has lost that could not be sent again, if it has lost any within a day.
    pub lost: i64,
    #[serde(skip)]
    pub seconds_since_repair: Option<f64>,
    #[serde(skip)]
    pub is_repairing: bool,
    #[serde(skip)]
    pub generation: Option<i32>,
    #[serde(skip)]
    pub floor_position: i64,
    #[serde(skip)]
    pub anchor_sequence: Option<i64>,
    #[serde(skip)]
    pub anchor_id: Option<String>,
    /// The consumers that a relay has seen on the broker.
    pub seen_consumers: Vec<String>,
}

/// All of them, or the one that is named.
pub async fn list(outbox: &Database, only: Option<&str>) -> anyhow::Result<Vec<Queue>> {
    let query = sqlx::query(
        "select q.id, q.source_id, q.name, q.owner, q.partitions, q.replicas, q.paused, q.max_payload_bytes,
             q.stream_max_bytes, q.max_backlog, extract(epoch from q.max_age)::float8 as max_age_seconds,
             extract(epoch from q.outbox_retention)::float8 as outbox_retention_seconds,
             extract(epoch from q.stream_retention)::float8 as stream_retention_seconds,
             s.namespace, s.last_error, s.repairing and s.anchor_sequence is not null as is_repairing,
             extract(epoch from now() - s.repaired_at)::float8 as seconds_since_repair,
             case when q.id::oid in (
                 select objid from pg_locks
                 where locktype = 'advisory' and classid = x'4a42584c'::integer::oid and granted
                     and database = (select oid from pg_database where datname = current_database())
             ) then s.leader end as leader,
             case when s.lost_at > now() - interval '1 day' then s.lost else 0 end as lost,
             s.repairs, s.repaired_at, s.pruned_through, s.generation, s.floor_position, s.anchor_sequence, s.anchor_id,
             array(select name::text from outbox.consumer c where c.queue_id = q.id order by 1) as seen_consumers
         from outbox.queue q join outbox.relay_state s on s.queue_id = q.id order by q.name",
    );
    let mut queues: Vec<Queue> = outbox.sql.all(query).await?;
    if let Some(name) = only {
        let known: Vec<_> = queues.iter().map(|queue| queue.name.clone()).collect();
        queues.retain(|queue| queue.name == name);
        ensure!(!queues.is_empty(), "there is no queue {name:?}; this database has {known:?}");
    }
    Ok(queues)
}

pub async fn named(outbox: &Database, name: &str) -> anyhow::Result<Queue> {
    Ok(list(outbox, Some(name)).await?.remove(0))
}

pub async fn record_action(outbox: &Database, queue: &Queue, action: &str, author: &Author) -> anyhow::Result<()> {
    let query = sqlx::query("insert into outbox.action (queue_id, action, actor, reason) values ($1, $2, $3, $4)");
    Ok(outbox.sql.execute(query.bind(queue.id).bind(action).bind(&author.actor).bind(&author.reason)).await?)
}

pub async fn set_paused(outbox: &Database, name: &str, paused: bool, author: &Author) -> anyhow::Result<()> {
    let queue = named(outbox, name).await?;
    outbox
        .sql
        .execute(sqlx::query("update outbox.queue set paused = $2 where id = $1").bind(queue.id).bind(paused))
        .await?;
    record_action(outbox, &queue, if paused { "pause" } else { "resume" }, author).await
}

/// Takes a consumer out of reports and of back-pressure. Its inbox stays, so it can come back without repeating work.
pub async fn forget_consumer(deployment: &Deployment, queue: &str, name: &str, author: &Author) -> anyhow::Result<()> {
    let outbox = deployment.outbox()?;
    let queue = named(outbox, queue).await?;
    let known = consumers::of(deployment, &queue).await?;
    let Some(consumer) = known.iter().find(|consumer| consumer.name == name) else {
        bail!(
            "queue {} has no consumer {name:?}; it has {:?}",
            queue.name,
            Vec::from_iter(known.iter().map(|c| &c.name))
        );
    };
    // Its durables must go first, or the relay would record it again.
    let stream = super::stream::handle(deployment, &queue).map_err(anyhow::Error::msg)?;
    let mut durables = stream.durables().await?;
    durables.retain(|durable| DurableName::parse(&durable.name).is_some_and(|durable| durable.consumer == name));
    let is_running = durables.iter().any(|durable| durable.num_waiting > 0)
        || consumer.inbox.as_ref().is_some_and(|inbox| inbox.instances > 0);
    ensure!(!is_running, "consumer {name} is still running; stop it first");
    for durable in durables {
        stream.delete_durable(&durable.name).await?;
    }
    if let Some(inbox) = &consumer.inbox {
        inbox
            .database
            .sql
            .execute(sqlx::query("update inbox.consumer set retired = true where id = $1").bind(inbox.id))
            .await?;
    }
    let delete = sqlx::query("delete from outbox.consumer where queue_id = $1 and name = $2");
    outbox.sql.execute(delete.bind(queue.id).bind(name)).await?;
    record_action(outbox, &queue, &format!("forget {name}"), author).await
}
