//! A queue's consumers: those that have reported to the relay, and those in the databases that were given.

use std::ops::Deref;

use chrono::{DateTime, Utc};
use jetbox_core::wire::StreamLabel;
use jetbox_runtime::internal::{DurableName, InboxTag};
use sqlx::FromRow;
use uuid::Uuid;

use super::queues::{Known, Queue};
use super::{Database, Deployment, LATE_AFTER_SECONDS};

pub struct Consumer {
    pub name: String,
    /// Its name, with its database if another consumer of the queue has that name.
    pub title: String,
    /// `None` until it has reported to a relay.
    pub known: Option<Known>,
    /// `None` if its database was not given, or cannot be reached.
    pub inbox: Option<Inbox>,
}

impl Consumer {
    pub fn has_durable(&self, name: &DurableName) -> bool {
        match &self.inbox {
            Some(inbox) => {
                name.consumer == self.name
                    && name.inbox.is_none_or(|tag| tag == InboxTag::new(inbox.identity, inbox.home))
            }
            None => self.known.as_ref().is_some_and(|known| name.is_of(&self.name, known.identity)),
        }
    }
}

pub struct Inbox {
    pub database: Database,
    row: Row,
    /// By partition: it has settled all that was first published before this. Only [`of`] fills it in.
    settled_before: Vec<Option<DateTime<Utc>>>,
}

#[derive(FromRow)]
pub struct Row {
    pub id: i32,
    name: String,
    identity: Uuid,
    home: i32,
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
    /// By partition, up to where it needs nothing from the outbox.
    pub numbers: Vec<i64>,
    /// The partitions that are stopped at a gap, and since when.
    pub gaps: Vec<i32>,
    pub seconds_at_gap: Option<f64>,
    /// The stream's, as the outbox knows it.
    generation: Option<i32>,
    pub is_paused: bool,
    /// A job that has begun and not ended: `reset` or `import`.
    pub unfinished: Option<String>,
    /// Each unfinished import, described by its ids.
    pub imports: Vec<String>,
    /// Who has paused it, and why.
    pub paused_by: Option<String>,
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

impl Inbox {
    /// Whether the partition is past a message, so that it will not get it any more.
    pub fn has_passed(&self, partition: u16, sequence: u64, published_at: Option<DateTime<Utc>>) -> bool {
        let settled_before =
            usize::from(partition).checked_rem(self.settled_before.len()).and_then(|at| self.settled_before[at]);
        sequence <= self.checkpoint(partition) && published_at < settled_before
    }
}

impl Row {
    pub fn is_at_gap(&self, partition: u16) -> bool {
        usize::from(partition).checked_rem(self.numbers.len()).is_some_and(|at| self.gaps.contains(&(at as i32)))
    }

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
    let (mut consumers, errors) = of_those_that_answer(deployment, queue).await;
    errors.into_iter().next().map_or(Ok(()), Err)?;
    for inbox in consumers.iter_mut().filter_map(|consumer| consumer.inbox.as_mut()) {
        // Rows that were recorded together have one time, so the next row's counts too.
        let query = sqlx::query(
            "select array(select (select least(recorded_at + '1us', (
                     select recorded_at from outbox.log where queue_id = $1 and number > one order by number limit 1))
                 from outbox.log where queue_id = $1 and number <= one order by number desc limit 1) from unnest($2) one)",
        );
        (inbox.settled_before,) = deployment.outbox()?.sql.one(query.bind(queue.id).bind(&inbox.numbers)).await?;
    }
    Ok(consumers)
}

/// Like [`of`], with the errors of the databases that did not answer.
pub async fn of_those_that_answer(deployment: &Deployment, queue: &Queue) -> (Vec<Consumer>, Vec<anyhow::Error>) {
    let (mut consumers, mut errors) = (Vec::new(), Vec::new());
    for database in &deployment.inboxes {
        let query = sqlx::query(
            "select c.id, c.name, c.identity, inbox.home(), c.owner, c.start_at, c.pruned_before,
                 extract(epoch from c.latency_objective)::float8 as latency_objective,
                 extract(epoch from c.dead_letter_objective)::float8 as dead_letter_objective,
                 extract(epoch from c.retention)::float8 as retention,
                 (select count(*) from inbox.instance i where i.consumer_id = c.id and expires_at > now()) as instances,
                 array(select coalesce(sequence, 0)
                       from inbox.partition p where p.consumer_id = c.id order by partition) as checkpoints,
                 array(select generation
                       from inbox.partition p where p.consumer_id = c.id order by partition) as generations,
                 $3 as generation, c.paused_at is not null as is_paused, c.unfinished, c.imports,
                 (select format('%s: %s', actor, left(reason, 200)) from inbox.action a
                  where c.paused_at is not null and a.message_id is null and a.consumer_id = c.id and action = 'pause'
                  order by id desc limit 1) as paused_by,
                 array(select greatest(number, reached, 0)
                       from inbox.partition p where p.consumer_id = c.id order by partition) as numbers,
                 array(select partition from inbox.partition p
                       where p.consumer_id = c.id and gap_at is not null order by partition) as gaps,
                 (select extract(epoch from now() - min(gap_at))::float8
                  from inbox.partition p where p.consumer_id = c.id) as seconds_at_gap,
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
        consumers.extend(rows.into_iter().map(|row| {
            let known = queue.known.iter().find(|known| known.is(&row.name, row.identity)).cloned();
            let (name, title) = (row.name.clone(), row.name.clone());
            Consumer {
                name,
                title,
                known,
                inbox: Some(Inbox { database: database.clone(), row, settled_before: Vec::new() }),
            }
        }));
    }
    for known in &queue.known {
        let is_it = |one: &Consumer| one.inbox.as_ref().is_some_and(|inbox| known.is(&one.name, inbox.identity));
        if !consumers.iter().any(is_it) {
            let (name, title) = (known.name.clone(), known.name.clone());
            consumers.push(Consumer { name, title, known: Some(known.clone()), inbox: None });
        }
    }
    consumers.sort_by(|a, b| a.name.cmp(&b.name));
    for namesake in consumers.chunk_by_mut(|a, b| a.name == b.name).filter(|all| all.len() > 1).flatten() {
        let identity = || namesake.known.iter().map(|known| format!("{:08x}", known.identity.as_fields().0)).collect();
        let database = namesake.inbox.as_ref().map_or_else(identity, |inbox| inbox.database.label.clone());
        namesake.title = format!("{}@{database}", namesake.name);
    }
    (consumers, errors)
}
