//! A queue's consumers: those that the relay has seen, and those in the databases that were given.

use std::ops::Deref;

use chrono::{DateTime, Utc};
use sqlx::FromRow;
use sqlx::types::Json;

use super::queues::Queue;
use super::{Database, Deployment, LATE_AFTER_SECONDS};

pub struct Consumer {
    pub name: String,
    /// `None` if its database was not given.
    pub inbox: Option<Inbox>,
}

pub struct Inbox {
    pub database: Database,
    row: Row,
}

#[derive(FromRow)]
pub struct Row {
    pub id: i32,
    name: String,
    pub owner: Option<String>,
    pub start_at: Option<DateTime<Utc>>,
    pub pruned_before: Option<DateTime<Utc>>,
    pub latency_objective: Option<f64>,
    pub dead_letter_objective: Option<f64>,
    pub retention: f64,
    pub instances: i64,
    /// By partition. 0 where there is none in the stream's present generation.
    checkpoints: Vec<i64>,
    pub expired_at: Option<DateTime<Utc>>,
    /// What its running instances have on record, the oldest of each kind.
    pub troubles: Json<Vec<Trouble>>,
}

/// A row of `inbox.trouble`.
#[derive(serde::Deserialize)]
pub struct Trouble {
    pub code: String,
    pub subject: String,
    pub error: String,
    pub seconds: f64,
}

impl Deref for Inbox {
    type Target = Row;

    fn deref(&self) -> &Row {
        &self.row
    }
}

impl Row {
    pub fn checkpoint(&self, partition: u16) -> u64 {
        self.checkpoints.get(usize::from(partition)).map_or(0, |sequence| sequence.unsigned_abs())
    }

    pub fn late_after(&self) -> f64 {
        self.latency_objective.unwrap_or(LATE_AFTER_SECONDS)
    }
}

/// Call it before reading any message's status: a checkpoint read afterwards could have passed an outcome not seen.
pub async fn of(deployment: &Deployment, queue: &Queue) -> anyhow::Result<Vec<Consumer>> {
    let mut consumers = Vec::new();
    for database in &deployment.inboxes {
        let query = sqlx::query(
            "select c.id, c.name, c.owner, c.start_at, c.pruned_before,
                 extract(epoch from c.latency_objective)::float8 as latency_objective,
                 extract(epoch from c.dead_letter_objective)::float8 as dead_letter_objective,
                 extract(epoch from c.retention)::float8 as retention,
                 (select count(*) from inbox.instance i where i.consumer_id = c.id and expires_at > now()) as instances,
                 array(select case when generation = $3 then sequence else 0 end
                       from inbox.partition p where p.consumer_id = c.id order by partition) as checkpoints,
                 (select max(expired_at) from inbox.partition p where p.consumer_id = c.id) as expired_at,
                 (select coalesce(json_agg(t), '[]') from (
                      select distinct on (code, subject) code, subject, error,
                          extract(epoch from now() - since) as seconds
                      from inbox.trouble join inbox.instance i on i.id = instance_id
                      where i.consumer_id = c.id and expires_at > now() order by code, subject, since limit 100
                  ) t) as troubles
             from inbox.consumer c where c.queue = $1 and c.namespace = coalesce($2, c.namespace) and not c.retired",
        );
        let rows: Vec<Row> =
            database.sql.all(query.bind(&queue.name).bind(&queue.namespace).bind(queue.generation)).await?;
        let found = rows
            .into_iter()
            .map(|row| Consumer { name: row.name.clone(), inbox: Some(Inbox { database: database.clone(), row }) });
        consumers.extend(found);
    }
    for name in &queue.seen_consumers {
        if consumers.iter().all(|consumer| consumer.name != *name) {
            consumers.push(Consumer { name: name.clone(), inbox: None });
        }
    }
    consumers.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(consumers)
}
