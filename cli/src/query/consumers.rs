//! A queue's consumers: those that the relay has seen, and those in the databases that were given.

use std::ops::Deref;

use chrono::{DateTime, Utc};
use jetbox_core::wire::StreamLabel;
use sqlx::FromRow;

use super::queues::Queue;
use super::{Database, Deployment, LATE_AFTER_SECONDS};

pub struct Consumer {
    pub name: String,
    /// `None` if its database was not given, or cannot be reached.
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
    /// By partition: a sequence, or 0, and the generation that it was taken in.
    checkpoints: Vec<i64>,
    generations: Vec<Option<i32>>,
    /// The stream's, as the outbox knows it.
    generation: Option<i32>,
    pub is_paused: bool,
    /// A job that has begun and not ended: `reset` or `import`.
    pub unfinished: Option<String>,
    pub seconds_since_expiry: Option<f64>,
    pub history_from: Option<DateTime<Utc>>,
    /// Since its first start.
    pub age_seconds: f64,
    /// The processes that own its partitions, and a null if one has no live owner.
    pub owners: Vec<Option<String>>,
}

impl Deref for Inbox {
    type Target = Row;

    fn deref(&self) -> &Row {
        &self.row
    }
}

impl Row {
    /// 0 if there is none in the stream's present generation.
    pub fn checkpoint(&self, partition: u16) -> u64 {
        self.stored(partition).filter(|(generation, _)| Some(*generation) == self.generation).map_or(0, |(_, at)| at)
    }

    /// After which sequence it would go on reading a stream with this label.
    pub fn resumes_after(&self, partition: u16, label: &StreamLabel) -> u64 {
        let shared = |(generation, at): (i32, u64)| Some(at.min(label.shared_through(generation)?));
        self.stored(partition).and_then(shared).unwrap_or(0)
    }

    /// That of its parent, until the consumer has followed its queue's growth.
    fn stored(&self, partition: u16) -> Option<(i32, u64)> {
        let index = usize::from(partition).checked_rem(self.checkpoints.len())?;
        Some((self.generations[index]?, self.checkpoints[index].unsigned_abs()))
    }

    /// Whether an instance runs that may take messages.
    pub fn is_reading(&self) -> bool {
        self.instances > 0 && !self.is_paused && self.unfinished.is_none()
    }

    pub fn late_after(&self) -> f64 {
        self.latency_objective.unwrap_or(LATE_AFTER_SECONDS)
    }
}

/// Call it before reading any message's status: a checkpoint read afterwards could have passed an outcome not seen.
pub async fn of(deployment: &Deployment, queue: &Queue) -> anyhow::Result<Vec<Consumer>> {
    let (consumers, errors) = of_those_that_answer(deployment, queue).await;
    errors.into_iter().next().map_or(Ok(consumers), Err)
}

/// Like [`of`], with the errors of the databases that did not answer.
pub async fn of_those_that_answer(deployment: &Deployment, queue: &Queue) -> (Vec<Consumer>, Vec<anyhow::Error>) {
    let (mut consumers, mut errors) = (Vec::new(), Vec::new());
    for database in &deployment.inboxes {
        let query = sqlx::query(
            "select c.id, c.name, c.owner, c.start_at, c.pruned_before,
                 extract(epoch from c.latency_objective)::float8 as latency_objective,
                 extract(epoch from c.dead_letter_objective)::float8 as dead_letter_objective,
                 extract(epoch from c.retention)::float8 as retention,
                 (select count(*) from inbox.instance i where i.consumer_id = c.id and expires_at > now()) as instances,
                 array(select coalesce(sequence, 0)
                       from inbox.partition p where p.consumer_id = c.id order by partition) as checkpoints,
                 array(select generation
                       from inbox.partition p where p.consumer_id = c.id order by partition) as generations,
                 $3 as generation, c.paused_at is not null as is_paused, c.unfinished,
                 (select extract(epoch from now() - max(expired_at))::float8
                  from inbox.partition p where p.consumer_id = c.id) as seconds_since_expiry,
                 array(select distinct i.name from inbox.partition p
                       left join inbox.instance i on i.id = p.owner and i.expires_at > now()
                       where p.consumer_id = c.id) as owners,
                 c.history_from, extract(epoch from now() - c.created_at)::float8 as age_seconds
             from inbox.consumer c where c.queue = $1 and c.namespace = coalesce($2, c.namespace) and not c.retired",
        );
        let rows = database.sql.all(query.bind(&queue.name).bind(&queue.namespace).bind(queue.generation)).await;
        let rows: Vec<Row> = rows
            .map_err(|error| errors.push(anyhow::Error::new(error).context(database.label.clone())))
            .unwrap_or_default();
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
    (consumers, errors)
}
