//! Accounts for every kept message, from the outbox to the stream to each inbox.

use std::collections::BTreeMap;

use anyhow::Context;
use chrono::{DateTime, Utc};
use futures_util::stream::{StreamExt, TryStreamExt, iter};
use serde::Serialize;

use super::fate::{self, Fate};
use super::finding::Finding;
use super::observed::QueueStatus;
use super::queues::{self, Queue};
use super::scan::{self, Kept};
use super::stream::StreamView;
use super::{Deployment, Period, Verdict, age, consumers, diagnosis, status};
use crate::output::moment;

const LISTED: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    pub verdict: Verdict,
    pub queues: Vec<QueueAudit>,
    pub not_checked: Vec<String>,
}

#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct QueueAudit {
    pub queue: String,
    /// The producer's, as `host:port/name`.
    pub database: String,
    #[serde(skip)]
    pub title: String,
    pub committed: u64,
    /// By outbox status.
    pub outbox: BTreeMap<String, u64>,
    /// How many messages have been erased, whatever their status.
    pub erased: u64,
    /// Published, and no longer on the stream. A consumer that needs such a message gets it from the outbox.
    pub gone_from_stream: u64,
    pub consumers: BTreeMap<String, BTreeMap<Fate, u64>>,
    /// The consumers that are stopped at a gap. The missing messages are gone from the outbox too, so they are not in
    /// the counts here.
    pub at_gap: Vec<String>,
    /// How many messages are not lost, but have failed, are late, or wait for something that has stopped.
    pub stuck: u64,
    /// How many messages an application has claimed and then failed, inside the period or not.
    pub claimed_but_failed: i64,
    /// If any message is stuck or claimed but failed, the problems that `status` reports for the queue.
    pub findings: Vec<Finding>,
    pub lost: u64,
    /// The first hundred lost messages.
    pub lost_messages: Vec<LostMessage>,
    /// The enqueue times of the first and last lost message.
    pub lost_between: Option<(DateTime<Utc>, DateTime<Utc>)>,
    /// If the period reaches back past what the outbox keeps: the time up to which it has been pruned.
    pub pruned_through: Option<DateTime<Utc>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LostMessage {
    pub message_id: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    /// The consumers that lack it. Empty if the queue has no consumer yet.
    pub consumers: Vec<String>,
}

pub async fn report(
    deployment: &Deployment,
    only: Option<&str>,
    period: &Period,
    progress: impl Fn(u64),
) -> anyhow::Result<Audit> {
    let mut audit = Audit { verdict: Verdict::Fine, queues: Vec::new(), not_checked: deployment.unusable.clone() };
    let found = queues::find(deployment, only).await?;
    audit.not_checked.extend(found.unread);
    let status = status::report(deployment, only).await?;
    let streams = status.queues.iter().filter(|status| status.queue.is_foreign);
    audit.not_checked.extend(streams.map(|status| super::foreign::has_no_outbox(&status.queue.name)));
    for (deployment, queue) in found.queues {
        let is_it = |one: &&QueueStatus| (&one.queue.database, one.queue.id) == (&queue.database, queue.id);
        let why = || status.findings.first().map_or("a queue has just been deleted".into(), |first| first.text.clone());
        let status = status.queues.iter().find(is_it).with_context(why)?;
        audit.queues.push(of_queue(&deployment, &queue, status, period, &progress, &mut audit.not_checked).await?);
    }
    let has_problem = audit.queues.iter().any(|queue| queue.has_lost() || queue.has_stuck());
    audit.verdict = Verdict::Problem.when(has_problem).or_not_checked(&audit.not_checked);
    Ok(audit)
}

async fn of_queue(
    deployment: &Deployment,
    queue: &Queue,
    status: &QueueStatus,
    period: &Period,
    progress: impl Fn(u64),
    not_checked: &mut Vec<String>,
) -> anyhow::Result<QueueAudit> {
    let consumers = consumers::of(deployment, queue).await?;
    for consumer in consumers.iter().filter(|consumer| consumer.inbox.is_none()) {
        not_checked.push(format!("consumer {} of queue {}: {}", consumer.title, queue.name, deployment.why_no_inbox()));
    }
    let mut view = StreamView::of(deployment, queue).await;
    match &mut view {
        Ok(view) => view.prepare_for_many(queue).await?,
        Err(why) => not_checked.push(format!("the stream of queue {}: {why}", queue.name)),
    }
    let pruned_through = queue.pruned_through.filter(|pruned| period.since.is_none_or(|since| since <= *pruned));
    if let (Some(pruned), Some(_)) = (pruned_through, period.since) {
        not_checked.push(format!(
            "queue {} up to {}: the outbox has pruned those messages",
            queue.name,
            moment(pruned)
        ));
    }

    let inboxes = || consumers.iter().flat_map(|consumer| &consumer.inbox);
    let mut audit = QueueAudit {
        queue: queue.name.clone(),
        database: queue.database.clone(),
        title: queue.title.clone(),
        pruned_through,
        consumers: consumers.iter().map(|consumer| (consumer.title.clone(), BTreeMap::new())).collect(),
        at_gap: inboxes().filter(|inbox| !inbox.gaps.is_empty()).map(|inbox| inbox.name.clone()).collect(),
        claimed_but_failed: inboxes().map(|inbox| inbox.failed_claims).sum(),
        ..QueueAudit::default()
    };
    let count_page = async |page: Vec<Kept>| {
        let is_on_stream = async |kept: &Kept| match view.as_ref().ok().zip(kept.stream_sequence) {
            Some((view, sequence)) => view.holds(sequence, &kept.message_id).await.map(Some),
            None => Ok(None),
        };
        let on_stream: Vec<_> = iter(&page).map(&is_on_stream).buffered(16).try_collect().await?;
        // Take the time before asking the inboxes, so that a slow answer does not make a message look late.
        let asked_at = Utc::now();
        let fates = fate::of_page(queue, &consumers, &page).await?;
        progress(page.len() as u64);
        for ((kept, on_stream), fates) in page.into_iter().zip(on_stream).zip(fates) {
            let waited = (asked_at - kept.enqueued_at).as_seconds_f64();
            let is_held_up = |consumer| diagnosis::of_message(status, consumer, waited).is_some();
            let (mut lacking, mut is_stuck) = (Vec::new(), matches!(&*kept.status, "failed" | "held"));
            is_stuck |= kept.status == "pending" && is_held_up(None);
            for (consumer, fate) in consumers.iter().zip(fates) {
                *audit.consumers.get_mut(&consumer.title).expect("added above").entry(fate).or_default() += 1;
                match fate {
                    Fate::Lost => lacking.push(consumer.title.clone()),
                    Fate::Dead => is_stuck = true,
                    Fate::InFlight | Fate::Retrying | Fate::Held => {
                        is_stuck |= is_held_up(status.consumer(&consumer.title))
                    }
                    _ => {}
                }
            }
            audit.stuck += u64::from(is_stuck);
            let is_gone = on_stream == Some(false) && kept.erased_at.is_none();
            let was_dropped_early = is_gone && age(kept.enqueued_at) < queue.stream_retention_seconds;
            let is_lost = !lacking.is_empty() || (consumers.is_empty() && was_dropped_early);
            audit.count(kept, is_gone, is_lost.then_some(lacking));
        }
        Ok(())
    };
    scan::each_page(deployment.outbox()?, queue, (&[], period), count_page).await?;
    // A delayed message gets its place in the queue only when a relay releases it, so the scan misses those that are
    // overdue.
    let allowed = if diagnosis::of_message(status, None, 0.0).is_some() { 0.0 } else { status.late_after() };
    let overdue = "select outbox.count_scheduled($1, least(now() - make_interval(secs => $2), $3))";
    let overdue: i64 = deployment.outbox()?.value(sql!(overdue, queue.id, allowed, period.until)).await?;
    if let overdue @ 1.. = overdue.unsigned_abs() {
        (audit.committed, audit.stuck) = (audit.committed + overdue, audit.stuck + overdue);
        audit.outbox.insert("scheduled".to_owned(), overdue);
    }
    if consumers.is_empty() && (audit.committed > 0 || deployment.inboxes.is_empty()) {
        let remedy = "none is known; if there is one, give its database with --inbox-url";
        not_checked.push(format!("no consumer of queue {} was checked: {remedy}", queue.name));
    }
    if audit.has_stuck() {
        audit.findings = status.all_findings().filter(|finding| finding.verdict == Verdict::Problem).cloned().collect();
    }
    Ok(audit)
}

impl QueueAudit {
    pub fn has_lost(&self) -> bool {
        self.lost > 0 || !self.at_gap.is_empty()
    }

    fn has_stuck(&self) -> bool {
        self.stuck > 0 || self.claimed_but_failed > 0
    }

    fn count(&mut self, kept: Kept, is_gone: bool, lost_for: Option<Vec<String>>) {
        let Kept { message_id, aggregate_type, aggregate_id, enqueued_at, status, erased_at, .. } = kept;
        self.committed += 1;
        self.erased += u64::from(erased_at.is_some());
        self.gone_from_stream += u64::from(is_gone);
        *self.outbox.entry(status).or_default() += 1;
        let Some(consumers) = lost_for else { return };
        self.lost += 1;
        let (first, last) = self.lost_between.unwrap_or((enqueued_at, enqueued_at));
        self.lost_between = Some((first.min(enqueued_at), last.max(enqueued_at)));
        if self.lost_messages.len() < LISTED {
            self.lost_messages.push(LostMessage { message_id, aggregate_type, aggregate_id, enqueued_at, consumers });
        }
    }
}
