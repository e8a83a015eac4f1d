//! Queues: their settings, and what the relay has recorded beside them.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};
use chrono::{DateTime, Utc};
use jetbox_core::wire;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Database, Deployment, Unknown, describe, foreign};

#[derive(Debug, Clone, Default, Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    #[serde(skip)]
    pub id: i32,
    #[serde(skip)]
    pub source_id: Uuid,
    pub name: String,
    /// It stands for a stream that Jetbox does not feed. Then its name is `stream:NAME`, and it has no outbox or relay.
    #[sqlx(default)]
    pub is_foreign: bool,
    /// Its name, with its database if another one has a queue of that name.
    #[serde(skip)]
    pub title: String,
    /// The producer's, as `host:port/name`.
    pub database: String,
    pub owner: Option<String>,
    pub partitions: i32,
    pub replicas: i32,
    pub paused: bool,
    pub max_payload_bytes: i32,
    pub outbox_retention_seconds: f64,
    pub stream_retention_seconds: f64,
    /// 0 for no limit.
    pub max_retention_seconds: f64,
    pub stream_max_bytes: i64,
    pub max_backlog: i64,
    pub max_age_seconds: f64,
    pub namespace: Option<String>,
    /// The relay that holds the queue's lock, if any does. The server takes the lock away after 10 s of silence.
    pub leader: Option<String>,
    pub last_error: Option<String>,
    pub repairs: i32,
    pub repaired_at: Option<DateTime<Utc>>,
    pub pruned_through: Option<DateTime<Utc>>,
    /// Whether this database seems to be a copy: a relay of another database feeds the stream, and none leads here.
    pub is_copy: bool,
    /// A relay of another database that has just asked to lead.
    #[serde(skip)]
    pub rival: Option<String>,
    /// The publish time of the latest message that is gone from both the outbox and the stream.
    #[serde(skip)]
    pub forgotten_at: Option<DateTime<Utc>>,
    /// How many messages the stream has lost that could not be sent again, if it has lost any within a day.
    pub lost: i64,
    #[serde(skip)]
    pub seconds_since_repair: Option<f64>,
    #[serde(skip)]
    pub is_repairing: bool,
    #[serde(skip)]
    pub generation: Option<i32>,
    #[serde(skip)]
    pub pruned_number: i64,
    #[serde(skip)]
    pub floor_position: i64,
    #[serde(skip)]
    pub anchor_sequence: Option<i64>,
    #[serde(skip)]
    pub anchor_id: Option<String>,
    /// The names of the consumers that have reported to a relay.
    pub seen_consumers: Vec<String>,
    #[serde(skip)]
    #[sqlx(json)]
    pub known: Vec<Known>,
}

/// A consumer that has reported to a relay. The outbox keeps messages until each of these has settled them.
#[derive(Debug, Clone, Deserialize)]
pub struct Known {
    pub name: String,
    /// Nil for a consumer of a release that does not report its place.
    pub identity: Uuid,
    /// Whether a copy of its database reports under the same identity.
    pub is_shared: bool,
    /// How many messages the outbox keeps for it, past `outbox_retention`.
    pub kept: i64,
    /// For each partition, the message number up to which it had settled everything at its last report.
    pub numbers: Vec<i64>,
}

impl Queue {
    pub fn foreign(name: &str) -> Self {
        Self { name: name.to_owned(), title: name.to_owned(), is_foreign: true, partitions: 1, ..Self::default() }
    }

    /// The names of the consumers whose release is too old to report its place. `reading` has those seen on the broker.
    pub fn too_old_to_report<'a>(&self, reading: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let silent = self.known.iter().filter(|known| known.identity.is_nil()).map(|known| known.name.clone());
        silent.chain(reading.map(str::to_owned)).collect()
    }
}

impl Known {
    pub fn is(&self, name: &str, identity: Uuid) -> bool {
        self.name == name && (self.identity == identity || self.identity.is_nil())
    }
}

/// The queues of all of the producers' databases.
pub struct Found {
    /// Each queue, with a deployment whose only producer's database is that queue's.
    pub queues: Vec<(Deployment, Queue)>,
    /// Why each of the other databases could not be read.
    pub unread: Vec<String>,
}

/// All queues, or those named `only`. It fails if no database can be read, or if all can be read and none has that
/// name.
pub async fn find(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Found> {
    let found = find_in_outboxes(deployment, only).await;
    // Whoever means a foreign stream would look in vain for the database or the queue that the error asks for.
    if found.is_err() && (only.is_some() || !deployment.has_producer()) {
        let stream = match foreign::meant_by(deployment, only).await {
            Some(name) => Some(name).filter(|name| wire::foreign_stream(name).is_some()),
            None => foreign::Read::of(deployment).await.streams.pop_first(),
        };
        match (stream.as_deref().map(foreign::has_no_outbox), only) {
            (Some(why), Some(_)) => bail!(why),
            (Some(why), None) => return found.context(format!("{why}; for a queue")),
            (None, _) => {}
        }
    }
    found
}

async fn find_in_outboxes(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Found> {
    let (each, mut queues, mut errors) = (deployment.each(), Vec::new(), Vec::new());
    for one in &each {
        match async { all(one.outbox()?).await }.await {
            Ok(found) => queues.extend(found.into_iter().map(|queue| (one.clone(), queue))),
            Err(error) => errors.push(error),
        }
    }
    if errors.len() == each.len() {
        return Err(errors.remove(0));
    }
    entitle(queues.iter_mut().map(|(_, queue)| queue).collect());
    if let Some(name) = only {
        let known: Vec<_> = queues.iter().map(|(_, queue)| queue.name.clone()).collect();
        queues.retain(|(_, queue)| queue.name == name);
        let has = if each.len() > 1 { "these databases have" } else { "this database has" };
        let is_unknown = queues.is_empty() && errors.is_empty();
        ensure!(!is_unknown, Unknown(format!("there is no queue {name:?}; {has} {known:?}")));
    }
    Ok(Found { queues, unread: errors.iter().map(describe).collect() })
}

/// Like [`find`], but it fails if any database cannot be read, because a change must not skip one silently.
pub async fn find_all(deployment: &Deployment, only: Option<&str>) -> anyhow::Result<Vec<(Deployment, Queue)>> {
    let Found { queues, unread } = find(deployment, only).await?;
    ensure!(unread.is_empty(), "{}", unread.join("; "));
    Ok(queues)
}

pub async fn named(deployment: &Deployment, name: &str) -> anyhow::Result<(Deployment, Queue)> {
    let mut queues = find_all(deployment, Some(name)).await?;
    ensure!(queues.len() == 1, "{} of the databases have a queue {name}; give only one --database-url", queues.len());
    Ok(queues.remove(0))
}

/// Adds the database to the title of each queue that shares its name with another.
pub fn entitle(mut queues: Vec<&mut Queue>) {
    queues.sort_by(|a, b| a.name.cmp(&b.name));
    for namesakes in queues.chunk_by_mut(|a, b| a.name == b.name).filter(|namesakes| namesakes.len() > 1) {
        namesakes.iter_mut().for_each(|queue| queue.title = format!("{}@{}", queue.name, queue.database));
    }
}

pub async fn all(outbox: &Database) -> anyhow::Result<Vec<Queue>> {
    let sql = "select *, name as title, $1 as database from outbox.queue_report order by name";
    Ok(outbox.sql.all(sql!(sql, &outbox.label)).await?)
}
