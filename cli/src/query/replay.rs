//! Sending kept messages again, or having one consumer read the stream again.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use chrono::{DateTime, TimeDelta, Utc};
use jetbox_consumer::{Inbox, Rewind};
use serde::Serialize;

use super::fate::{self, Fate};
use super::queues::Queue;
use super::scan::{Kept, Scan};
use super::{Author, Database, Deployment, Selection, consumers};
use crate::output::moment;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub queue: String,
    /// Published messages in the selection. The others are the relay's to send anyway, or were discarded.
    pub messages: u64,
    pub has_relay: bool,
    /// Just after the latest of them, so that a replay takes no more than was planned.
    #[serde(skip)]
    pub until: Option<DateTime<Utc>>,
    pub consumers: BTreeMap<String, Effect>,
    /// The consumers whose database was not given.
    pub not_checked: Vec<String>,
}

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Effect {
    /// It has a record of these, or starts after them.
    pub absorbed: u64,
    /// Of the absorbed ones, how many it ignored.
    pub ignored: u64,
    pub will_run: u64,
    /// Their outcomes have been pruned, so they could take effect twice.
    pub unsafe_to_repeat: u64,
}

/// `only_consumer` narrows it to what a rewind of that consumer would do.
pub async fn plan(
    deployment: &Deployment,
    queue: &Queue,
    selection: &Selection,
    only_consumer: Option<&str>,
    progress: impl Fn(u64),
) -> anyhow::Result<Plan> {
    let mut consumers = consumers::of(deployment, queue).await?;
    consumers.retain(|consumer| only_consumer.is_none_or(|name| consumer.name == name));
    let not_checked =
        consumers.extract_if(.., |consumer| consumer.inbox.is_none()).map(|consumer| consumer.name).collect();
    let effects = consumers.iter().map(|consumer| (consumer.name.clone(), Effect::default())).collect();
    let mut plan = Plan {
        queue: queue.name.clone(),
        messages: 0,
        until: None,
        has_relay: queue.leader.is_some(),
        consumers: effects,
        not_checked,
    };

    let mut scan = Scan::new(deployment.outbox()?, queue, selection).await?;
    while let Some(mut page) = scan.next().await? {
        progress(page.len() as u64);
        page.retain(|kept| kept.stream_sequence.is_some() && kept.erased_at.is_none());
        if only_consumer.is_none() {
            keep_resendable(deployment.outbox()?, queue, &mut page).await?;
        }
        plan.messages += page.len() as u64;
        plan.until = plan.until.max(page.iter().map(|kept| kept.enqueued_at + TimeDelta::microseconds(1)).max());
        for fates in fate::of_page(queue, &consumers, &page).await? {
            for (consumer, fate) in consumers.iter().zip(fates) {
                let effect = plan.consumers.get_mut(&consumer.name).expect("added above");
                effect.ignored += u64::from(fate == Fate::Ignored);
                match fate {
                    Fate::Pruned => effect.unsafe_to_repeat += 1,
                    Fate::InFlight | Fate::Lost => effect.will_run += 1,
                    _ => effect.absorbed += 1,
                }
            }
        }
    }

    for (consumer, inbox) in consumers.iter().filter_map(|consumer| Some((&consumer.name, consumer.inbox.as_ref()?))) {
        let reaches_too_far =
            only_consumer.is_some() && selection.since.is_some() && selection.since < inbox.pruned_before;
        if let Some(pruned) =
            inbox.pruned_before.filter(|_| reaches_too_far || plan.consumers[consumer].unsafe_to_repeat > 0)
        {
            bail!(
                "consumer {consumer} has pruned its outcomes up to {}, so it could apply older messages twice; \
                 choose a later --since",
                moment(pruned)
            );
        }
    }
    Ok(plan)
}

/// Leaves the request for the relay, which sends the messages in order and moves their receipts.
pub async fn request(
    deployment: &Deployment,
    queue: &Queue,
    selection: &Selection,
    author: &Author,
) -> anyhow::Result<()> {
    let outbox = deployment.outbox()?;
    let record = sqlx::query(
        "select outbox.record_change($1, 'replay', $2, $3, null,
             json_strip_nulls(json_build_object('ids', nullif($4, '{}'), 'since', $5, 'until', $6)))",
    );
    let record = record.bind(&queue.name).bind(&author.actor).bind(&author.reason).bind(&selection.ids);
    outbox.sql.execute(record.bind(selection.since).bind(selection.until)).await?;
    let tag = fastrand::i32(1..);
    let mut scan = Scan::new(outbox, queue, selection).await?;
    while let Some(page) = scan.next().await? {
        let positions = Vec::from_iter(page.iter().filter(|kept| kept.erased_at.is_none()).map(|kept| kept.position));
        let query = sqlx::query("select outbox.request_replay($1, $2, $3)");
        outbox.sql.execute(query.bind(queue.id).bind(positions).bind(tag)).await?;
    }
    Ok(())
}

/// The published messages that are within the outbox's retention, though pruning may have left older ones.
async fn keep_resendable(outbox: &Database, queue: &Queue, page: &mut Vec<Kept>) -> anyhow::Result<()> {
    let query = sqlx::query("select outbox.resendable($1, $2)").bind(queue.id);
    let (found,): (Vec<i64>,) =
        outbox.sql.one(query.bind(Vec::from_iter(page.iter().map(|kept| kept.position)))).await?;
    page.retain(|kept| found.binary_search(&kept.position).is_ok());
    Ok(())
}

pub async fn rewind(
    deployment: &Deployment,
    queue: &Queue,
    name: &str,
    to: Rewind,
    author: &Author,
) -> anyhow::Result<()> {
    let consumers = consumers::of(deployment, queue).await?;
    let mut inboxes =
        consumers.iter().filter(|consumer| consumer.name == name).filter_map(|consumer| consumer.inbox.as_ref());
    let inbox = inboxes.next();
    ensure!(inboxes.next().is_none(), "two of the databases have a consumer {name}; give only one");
    let Some(inbox) = inbox else { bail!("give the database of consumer {name} with --inbox-url") };
    let library = Inbox::new(inbox.database.pool.clone());
    inbox.database.in_time(library.rewind(name, &queue.name, to, &author.actor, &author.reason)).await.map(drop)
}
