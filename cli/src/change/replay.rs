//! Has the relay send kept messages again, or has one consumer read the stream again.

use anyhow::{Context, ensure};
use chrono::{DateTime, Utc};
use jetbox_consumer::{Inbox, Rewind};

use super::source;
use crate::query::queues::Queue;
use crate::query::scan::{self, Kept};
use crate::query::{Author, Deployment, Period, consumers};

/// Records the request in the outbox. The relay then sends the messages in order, and updates their receipts.
pub async fn request(
    deployment: &Deployment,
    queue: &Queue,
    ids: &[String],
    period: &Period,
    Author { actor, reason }: &Author,
) -> anyhow::Result<()> {
    source::refuse_copy(deployment, queue).await?;
    let (outbox, tag) = (deployment.outbox()?, fastrand::i32(1..));
    let record = "select outbox.record_change($1, 'replay', $2, $3, null,
        json_strip_nulls(json_build_object('ids', nullif($4, '{}'), 'since', $5, 'until', $6)))";
    outbox.sql.execute(sql!(record, &queue.name, actor, reason, ids, period.since, period.until)).await?;
    let request_page = async |page: Vec<Kept>| {
        let positions = Vec::from_iter(page.iter().filter(|kept| kept.erased_at.is_none()).map(|kept| kept.position));
        Ok(outbox.sql.execute(sql!("select outbox.request_replay($1, $2, $3)", queue.id, positions, tag)).await?)
    };
    scan::each_page(outbox, queue, (ids, period), request_page).await
}

/// Moves the consumer back to `since`, or to its start.
pub async fn rewind(
    deployment: &Deployment,
    queue: &Queue,
    name: &str,
    (since, reruns_ignored): (Option<DateTime<Utc>>, bool),
    Author { actor, reason }: &Author,
) -> anyhow::Result<()> {
    let consumers = consumers::of(deployment, queue).await?;
    let mut databases =
        consumers.iter().filter(|one| one.name == name).flat_map(|one| &one.inbox).map(|one| &one.database);
    let database =
        databases.next().with_context(|| format!("give the database of consumer {name} with --inbox-url"))?;
    ensure!(databases.next().is_none(), "two of the databases have a consumer {name}; give only one");
    let to = since.map_or(Rewind::to_start(), Rewind::to);
    let to = if reruns_ignored { to.rerun_ignored() } else { to };
    database.in_time(Inbox::new(database.pool.clone()).rewind(name, &queue.name, to, actor, reason)).await.map(drop)
}
