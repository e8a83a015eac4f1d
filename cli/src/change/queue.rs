//! Changes a queue's settings, grows it, and deletes it.

use anyhow::{Context, ensure};
use jetbox_runtime::nats::{DurableInfo, DurableName};
use serde_json::{Map, Value};
use sqlx::PgConnection;
use sqlx::types::Json;
use uuid::Uuid;

use super::source;
use crate::output::counted;
use crate::query::observed::QueueStatus;
use crate::query::queues::Queue;
use crate::query::stream::{self, StreamView};
use crate::query::{Author, Database, Deployment, status};

type Settings = Map<String, Value>;

pub enum Edit {
    /// Creates the queue, or changes its settings if it exists.
    Create(jetbox_core::Queue),
    Set(jetbox_core::Queue),
    Paused(bool),
}

/// The settings that an edit changes.
#[derive(serde::Serialize)]
pub struct Edited {
    /// Null for a new queue.
    pub old: Option<Settings>,
    pub new: Settings,
}

async fn settings(connection: &mut PgConnection, name: &str) -> sqlx::Result<Option<Settings>> {
    let query = sqlx::query_scalar("select outbox.settings(id) from outbox.queue_report where name = $1").bind(name);
    Ok(query.fetch_optional(connection).await?.map(|Json(settings)| settings))
}

/// Applies the edit, and returns the settings that it has changed. With no author, the transaction is rolled back,
/// which makes it a dry run.
pub async fn edit(outbox: &Database, name: &str, edit: Edit, author: Option<&Author>) -> anyhow::Result<Edited> {
    let change = async {
        let mut tx = outbox.begin().await?;
        // Take the lock that `outbox.create_queue` takes, so that the old values read here are the ones that it
        // replaces.
        let lock = "select pg_advisory_xact_lock(x'4a425843'::integer, hashtext($1 collate \"C\"))";
        sql!(lock, name).execute(&mut *tx).await?;
        let mut old = settings(&mut tx, name).await?;
        let action = match edit {
            Edit::Create(queue) | Edit::Set(queue) => {
                queue.create(&mut *tx).await.map(|()| if old.is_some() { "set" } else { "create" })?
            }
            Edit::Paused(paused) => {
                sql!("select outbox.set_paused($1, $2)", name, paused).execute(&mut *tx).await?;
                if paused { "pause" } else { "resume" }
            }
        };
        let mut new = settings(&mut tx, name).await?.context("the queue has just been deleted")?;
        if let Some(old) = &mut old {
            new.retain(|name, value| old.get(name) != Some(value));
            old.retain(|name, _| new.contains_key(name));
        }
        if let Some(Author { actor, reason }) = author.filter(|_| !new.is_empty()) {
            let record = "select outbox.record_change($1, $2, $3, $4, $5::json, $6::json)";
            sql!(record, name, action, actor, reason, old.as_ref().map(Json), Json(&new)).execute(&mut *tx).await?;
            tx.commit().await?;
        }
        anyhow::Ok(Edited { old, new })
    };
    outbox.in_time(change).await
}

/// The stream's durables that belong to other programs, not to Jetbox's consumers.
async fn plain_readers(view: &StreamView) -> anyhow::Result<Vec<DurableInfo>> {
    let durables = if view.info.is_some() { view.stream.durables().await? } else { Vec::new() };
    Ok(durables.into_iter().filter(|durable| DurableName::parse(&durable.name).is_none()).collect())
}

/// The reasons why the queue should not grow without `--force`.
pub async fn objections_to_growth(deployment: &Deployment, queue: &Queue) -> anyhow::Result<Vec<String>> {
    let view = match StreamView::of(deployment, queue).await {
        Ok(view) => view,
        Err(why) => return Ok(vec![format!("other readers of the stream were not checked: {why}")]),
    };
    let too_old = queue.too_old_to_report(view.progress().await?.too_old_to_report());
    let upgrade = |name| format!("consumer {name} may be too old to follow; upgrade it first");
    let mut objections = Vec::from_iter(too_old.iter().map(upgrade));
    let names_a_partition = |filter: &str| filter.split('.').nth(2).is_some_and(|token| token.parse::<u16>().is_ok());
    for reader in plain_readers(&view).await? {
        let filters = reader.config["filter_subjects"].as_array().into_iter().flatten();
        let mut filters = filters.chain([&reader.config["filter_subject"]]).filter_map(Value::as_str);
        if let Some(filter) = filters.find(|one| names_a_partition(one)) {
            objections.push(format!("the durable {} reads only {filter}, and would miss what moves away", reader.name));
        }
    }
    Ok(objections)
}

/// Returns false if the queue has that many partitions already.
pub async fn grow(deployment: &Deployment, queue: &Queue, partitions: u16, author: &Author) -> anyhow::Result<bool> {
    source::refuse_copy(deployment, queue).await?;
    let sql = "select outbox.grow_queue($1, $2, $3, $4)";
    deployment
        .outbox()?
        .with_retries(|| sql!(sql, &queue.name, i32::from(partitions), &author.actor, &author.reason))
        .await
}

/// The queue's status, and a sentence for each group of messages that is unprocessed or could not be checked.
pub async fn unprocessed(deployment: &Deployment, name: &str) -> anyhow::Result<(QueueStatus, Vec<String>)> {
    let mut status = status::report(deployment, Some(name)).await?;
    let found = status.queues.pop().with_context(|| status.error.clone().unwrap_or_default())?;
    let QueueStatus { queue, backlog, .. } = &found;
    let view = StreamView::of(deployment, queue).await.map_err(anyhow::Error::msg)?;
    let scheduled = deployment.outbox()?.value(sql!("select outbox.count_scheduled($1, 'infinity')", queue.id)).await?;

    let mut counts = vec![(backlog.pending + backlog.failed + backlog.held, "unpublished".to_owned())];
    counts.push((scheduled, "scheduled".to_owned()));
    for consumer in &found.consumers {
        let name = &consumer.name;
        let Some((inbox, lag)) = consumer.inbox.as_ref().zip(consumer.lag) else {
            status.not_checked.push(format!("consumer {name} was not checked: {}", deployment.why_no_inbox()));
            continue;
        };
        counts.push((lag.cast_signed(), format!("unread by consumer {name}")));
        counts.push((inbox.retrying + inbox.held + inbox.dead, format!("retrying, held or dead for {name}")));
    }
    let readers = plain_readers(&view).await?;
    let waiting = |reader: &DurableInfo| (reader.num_pending + reader.num_ack_pending).cast_signed();
    counts.extend(readers.iter().map(|reader| (waiting(reader), format!("unread by the durable {}", reader.name))));
    if let Some(stream) = found.stream.as_ref().filter(|_| found.consumers.is_empty() && readers.is_empty()) {
        counts.push((stream.messages.cast_signed(), "on the stream, with no known consumer".to_owned()));
    }
    let counts = counts.into_iter().filter(|(count, _)| *count > 0);
    let all = counts.map(|(count, what)| format!("{} {what}", counted(count, "message"))).chain(status.not_checked);
    Ok((found, all.collect()))
}

/// Marks the queue as deleted; call [`sweep`] afterwards. Unless it `is_forced`, this fails if a message has been
/// enqueued since `queue` was read.
pub async fn delete(deployment: &Deployment, queue: &Queue, is_forced: bool, author: &Author) -> anyhow::Result<()> {
    source::refuse_copy(deployment, queue).await?;
    let last_seen = (!is_forced).then_some(queue.anchor_sequence.unwrap_or(0));
    let query =
        sql!("select outbox.delete_queue($1, $2, $3, $4)", &queue.name, last_seen, &author.actor, &author.reason);
    deployment.outbox()?.sql.execute(query).await.context("nothing was changed")
}

/// What is left of a deleted queue.
#[derive(sqlx::FromRow)]
pub struct Remains {
    id: i32,
    pub name: String,
    source_id: Uuid,
    namespace: Option<String>,
}

impl Remains {
    pub async fn all(outbox: &Database, name: Option<&str>) -> anyhow::Result<Vec<Self>> {
        let sql = "select * from outbox.deleted_queue_report where $1 is null or name = $1 order by id";
        Ok(outbox.sql.all(sql!(sql, name)).await?)
    }

    async fn sweep(self, deployment: &Deployment, progress: impl Fn(u64)) -> anyhow::Result<()> {
        let Self { id, name, source_id, namespace } = self;
        let queue = Queue { name, namespace, ..Queue::default() };
        let stream = stream::handle(deployment, &queue).map_err(anyhow::Error::msg)?;
        // A new queue may have the same name by now, so delete the stream only if its label is the old queue's.
        if stream.info().await?.and_then(|info| info.config.label()).is_some_and(|label| label.source == source_id) {
            stream.delete().await?;
            ensure!(stream.info().await?.is_none(), "stream {} is still there", stream.name);
        }
        deployment.outbox()?.in_batches(|| sql!("select outbox.sweep_queue($1)", id), progress).await
    }
}

/// Deletes the stream and the rows that are left of each deleted queue with this name.
pub async fn sweep(deployment: &Deployment, name: &str, progress: impl Fn(u64)) -> anyhow::Result<()> {
    for deployment in deployment.each() {
        for remains in Remains::all(deployment.outbox()?, Some(name)).await? {
            let swept = remains.sweep(&deployment, &progress).await;
            swept.context("the queue is deleted, but some of it is left until you run this again")?;
        }
    }
    Ok(())
}

/// Whether a queue of that name was deleted here.
pub async fn was_deleted(outbox: &Database, name: &str) -> anyhow::Result<bool> {
    outbox.value(sql!("select exists (select from outbox.history where owner_id is null and queue = $1)", name)).await
}
