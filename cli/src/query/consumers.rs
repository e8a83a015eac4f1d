//! A queue's consumers: those that have reported to the relay, and those in the databases that were given.

use std::ops::Deref;

use anyhow::Context;
use chrono::{DateTime, Utc};
use jetbox_runtime::nats::{DurableName, InboxTag, StreamInfo, StreamLabel};
use uuid::Uuid;

use super::queues::{Known, Queue};
use super::{Database, Deployment};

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

/// One consumer of one queue, in its database. It may be retired, and its queue may be gone.
#[derive(Clone)]
pub struct Inbox {
    pub database: Database,
    row: Row,
    /// The stream's current generation, as the outbox knows it. [`assemble`] fills it in.
    generation: Option<i32>,
    /// For each partition, a time: the consumer has settled every message that was first published before it. Only
    /// [`of`] fills this in.
    settled_before: Vec<Option<DateTime<Utc>>>,
}

#[derive(Clone, sqlx::FromRow)]
pub struct Row {
    pub id: i32,
    pub name: String,
    pub queue: String,
    /// Empty until its first start.
    pub namespace: String,
    pub identity: Uuid,
    home: i32,
    pub owner: Option<String>,
    pub tenant_header: Option<String>,
    pub start_at: Option<DateTime<Utc>>,
    pub pruned_before: Option<DateTime<Utc>>,
    pub latency_objective: Option<f64>,
    pub dead_letter_objective: Option<f64>,
    pub retention: f64,
    pub instances: i64,
    /// For each partition, its checkpoint's stream sequence, or 0, and the stream's generation when the checkpoint was
    /// taken.
    checkpoints: Vec<i64>,
    generations: Vec<Option<i32>>,
    /// For each partition, the message number up to which the consumer needs nothing from the outbox.
    pub numbers: Vec<i64>,
    /// The partitions that are stopped at a gap, and since when.
    pub gaps: Vec<i32>,
    pub seconds_at_gap: Option<f64>,
    pub is_retired: bool,
    /// For a foreign stream: its filter, and the header that names a message's aggregate.
    pub subject: Option<String>,
    pub key_header: Option<String>,
    pub has_read: bool,
    /// A job that has begun and not ended: `reset`, `import` or `delete`.
    pub unfinished: Option<String>,
    /// Each unfinished import, described by its ids.
    pub imports: Vec<String>,
    pub paused_at: Option<DateTime<Utc>>,
    /// Who has paused it, and why.
    pub paused_by: Option<String>,
    pub history_from: Option<DateTime<Utc>>,
    /// The time since the consumer's first start.
    pub age_seconds: f64,
    /// Whether an instance has joined in the last 30 s, so that partitions may be moving.
    pub has_new_instance: bool,
    /// The processes that own its partitions. It includes a `None` if a partition has no live owner.
    pub owners: Vec<Option<String>>,
    /// How many messages were claimed and then failed, and when the last of them was.
    pub failed_claims: i64,
    pub last_failed_claim: Option<DateTime<Utc>>,
}

impl Deref for Inbox {
    type Target = Row;

    fn deref(&self) -> &Row {
        &self.row
    }
}

impl std::fmt::Display for Inbox {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "consumer {} of queue {} in {}", self.name, self.queue, self.database.label)
    }
}

impl Inbox {
    /// The consumers in these databases, of all queues or of one.
    pub async fn all(databases: &[Database], queue: Option<&str>) -> anyhow::Result<Vec<Self>> {
        let mut all = Vec::new();
        for database in databases {
            let sql = "select * from inbox.consumer_report where $1 is null or queue = $1 order by name, queue";
            let rows = database.sql.all(sql!(sql, queue)).await.with_context(|| database.label.clone())?;
            let inbox = |row| Self { database: database.clone(), row, generation: None, settled_before: Vec::new() };
            all.extend(rows.into_iter().map(inbox));
        }
        Ok(all)
    }

    pub fn reads(&self, queue: &Queue) -> bool {
        self.queue == queue.name && queue.namespace.as_ref().is_none_or(|namespace| *namespace == self.namespace)
    }

    /// Whether the consumer has moved past a message in this partition, so that it will not receive it any more.
    pub fn has_passed(&self, partition: u16, sequence: u64, published_at: Option<DateTime<Utc>>) -> bool {
        let settled_before = self.index(partition).and_then(|at| *self.settled_before.get(at)?);
        sequence <= self.checkpoint(partition) && published_at < settled_before
    }

    pub fn is_at_gap(&self, partition: u16) -> bool {
        self.index(partition).is_some_and(|at| self.gaps.contains(&(at as i32)))
    }

    /// The partition's checkpoint, or 0 if it has none in the stream's current generation.
    pub fn checkpoint(&self, partition: u16) -> u64 {
        self.stored(partition).filter(|(generation, _)| Some(*generation) == self.generation).map_or(0, |(_, at)| at)
    }

    /// The sequence after which the consumer would resume reading a stream with this label.
    pub fn resumes_after(&self, partition: u16, label: &StreamLabel) -> u64 {
        let shared = |(generation, at): (i32, u64)| Some(at.min(label.shared_through(generation)?));
        self.stored(partition).and_then(shared).unwrap_or(0)
    }

    pub fn is_foreign(&self) -> bool {
        jetbox_core::wire::foreign_stream(&self.queue).is_some()
    }

    /// The sequence after which the consumer would resume reading this foreign stream.
    pub fn foreign_checkpoint(&self, info: &StreamInfo) -> u64 {
        self.stored(0).filter(|(generation, _)| *generation == info.foreign_generation()).map_or(0, |(_, at)| at)
    }

    /// The index of a partition's checkpoint. After the queue has grown, and until the consumer has followed, a new
    /// partition uses the checkpoint of the one that it was split from.
    fn index(&self, partition: u16) -> Option<usize> {
        usize::from(partition).checked_rem(self.checkpoints.len())
    }

    fn stored(&self, partition: u16) -> Option<(i32, u64)> {
        let index = self.index(partition)?;
        Some((self.generations[index]?, self.checkpoints[index].unsigned_abs()))
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    /// Whether an instance runs that may take messages.
    pub fn is_reading(&self) -> bool {
        self.instances > 0 && !self.is_paused() && self.unfinished.is_none()
    }
}

/// The queue's consumers. Call this before reading any message's status. A checkpoint that is read afterwards could be
/// past a message whose outcome was not seen, and that message would look lost.
pub async fn of(deployment: &Deployment, queue: &Queue) -> anyhow::Result<Vec<Consumer>> {
    let mut consumers = assemble(queue, &Inbox::all(&deployment.inboxes, Some(&queue.name)).await?);
    for inbox in consumers.iter_mut().filter_map(|consumer| consumer.inbox.as_mut()).filter(|_| !queue.is_foreign) {
        let query = sql!("select outbox.published_before($1, $2)", queue.id, &inbox.numbers);
        inbox.settled_before = deployment.outbox()?.value(query).await?;
    }
    Ok(consumers)
}

/// Matches the inboxes that read a queue with the consumers that its outbox knows.
pub fn assemble<'a>(queue: &Queue, inboxes: impl IntoIterator<Item = &'a Inbox>) -> Vec<Consumer> {
    let named = |name: &String, known, inbox| Consumer { name: name.clone(), title: name.clone(), known, inbox };
    let mut consumers = Vec::new();
    for inbox in inboxes.into_iter().filter(|inbox| inbox.reads(queue) && !inbox.is_retired) {
        let known = queue.known.iter().find(|known| known.is(&inbox.name, inbox.identity)).cloned();
        consumers.push(named(&inbox.name, known, Some(Inbox { generation: queue.generation, ..inbox.clone() })));
    }
    for known in &queue.known {
        let is_it = |one: &Consumer| one.inbox.as_ref().is_some_and(|inbox| known.is(&one.name, inbox.identity));
        if !consumers.iter().any(is_it) {
            consumers.push(named(&known.name, Some(known.clone()), None));
        }
    }
    consumers.sort_by(|a, b| a.name.cmp(&b.name));
    for namesake in consumers.chunk_by_mut(|a, b| a.name == b.name).filter(|all| all.len() > 1).flatten() {
        let identity = || namesake.known.iter().map(|known| format!("{:08x}", known.identity.as_fields().0)).collect();
        let database = namesake.inbox.as_ref().map_or_else(identity, |inbox| inbox.database.label.clone());
        namesake.title = format!("{}@{database}", namesake.name);
    }
    consumers
}
