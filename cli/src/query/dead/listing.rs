//! A selection, grouped by cause.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::pattern::pattern;
use super::walk::Walk;
use super::{Chosen, Entry, Filter, hash};
use crate::query::{Deployment, Verdict, consumers, describe, queues};

pub const GROUPS_ON_A_PAGE: usize = 200;

/// Which part of a listing to keep in memory.
#[derive(Clone, Copy)]
pub struct Part {
    /// From 1. Causes are shared out among pages in the order of their first messages.
    pub page: usize,
    /// Of each group's messages, how many to pass over, and how many to keep after those.
    pub skip: u64,
    pub per_group: usize,
}

impl Part {
    pub fn first(per_group: usize) -> Self {
        Self { page: 1, skip: 0, per_group }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub kind: &'static str,
    pub queue: String,
    pub consumer: Option<String>,
    /// The error, with its numbers and ids as `#`.
    pub pattern: String,
    /// The error of its first message.
    pub example: String,
    pub count: u64,
    pub held: i64,
    pub first_failed_at: DateTime<Utc>,
    pub last_failed_at: DateTime<Utc>,
    /// The first few.
    pub messages: Vec<Entry>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub verdict: Verdict,
    /// These three count every page.
    pub total: u64,
    pub held: i64,
    pub causes: usize,
    pub groups: Vec<Group>,
    pub not_checked: Vec<String>,
    #[serde(skip)]
    keys: Vec<u64>,
}

pub async fn list(
    deployment: &Deployment,
    filter: &Filter,
    part: Part,
    progress: impl Fn(u64),
) -> anyhow::Result<Listing> {
    let not_checked = not_checked(deployment, filter).await?;
    let (mut groups, mut causes) = (HashMap::<_, Group>::new(), HashSet::new());
    let (mut walk, mut keys, mut held) = (Walk::new(deployment, filter), Vec::new(), 0);
    while let Some(entries) = walk.next().await? {
        progress(entries.len() as u64);
        for entry in entries {
            keys.push(entry.key);
            held += entry.held;
            let key = (entry.kind, entry.queue.clone(), entry.consumer.clone(), pattern(&entry));
            let begins_here = causes.insert(hash(&key)) && causes.len().div_ceil(GROUPS_ON_A_PAGE) == part.page;
            if !begins_here && !groups.contains_key(&key) {
                continue;
            }
            let group = groups.entry(key).or_insert_with_key(|key| {
                let ((kind, queue, consumer, pattern), time) = (key.clone(), entry.failed_at);
                Group {
                    kind,
                    queue,
                    consumer,
                    pattern,
                    example: entry.error.clone(),
                    count: 0,
                    held: 0,
                    first_failed_at: time,
                    last_failed_at: time,
                    messages: Vec::new(),
                }
            });
            (group.count, group.held) = (group.count + 1, group.held + entry.held);
            group.first_failed_at = group.first_failed_at.min(entry.failed_at);
            group.last_failed_at = group.last_failed_at.max(entry.failed_at);
            if group.count > part.skip && group.messages.len() < part.per_group {
                group.messages.push(entry);
            }
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| (b.count, a.first_failed_at).cmp(&(a.count, b.first_failed_at)));
    let verdict = Verdict::Problem.when(!keys.is_empty()).max(Verdict::NotChecked.when(!not_checked.is_empty()));
    Ok(Listing { verdict, total: keys.len() as u64, held, causes: causes.len(), groups, not_checked, keys })
}

async fn not_checked(deployment: &Deployment, filter: &Filter) -> anyhow::Result<Vec<String>> {
    let wanted = &filter.letters;
    let mut reasons = if filter.only_publishes { Vec::new() } else { deployment.unusable.clone() };
    let (found, unread) = match queues::find(deployment, wanted.queue.as_deref()).await {
        Ok(found) => (found.queues, found.unread),
        Err(error) if deployment.inboxes.is_empty() || filter.only_publishes || deployment.outboxes().count() > 0 => {
            return Err(error);
        }
        Err(error) => (Vec::new(), vec![describe(&error)]),
    };
    reasons.extend(unread.iter().filter(|_| wanted.consumer.is_none()).map(|why| format!("failed publishes: {why}")));
    let mut names = Vec::new();
    for (deployment, queue) in found.iter().filter(|_| !filter.only_publishes) {
        for consumer in consumers::of(deployment, queue).await? {
            if consumer.inbox.is_none() && wanted.consumer.as_ref().is_none_or(|name| *name == consumer.name) {
                reasons.push(format!(
                    "consumer {} of queue {}: {}",
                    consumer.name,
                    queue.name,
                    deployment.why_no_inbox()
                ));
            }
            names.push(consumer.name);
        }
    }
    reasons.extend(
        wanted
            .consumer
            .iter()
            .filter(|name| unread.is_empty() && !names.contains(name))
            .map(|name| format!("consumer {name}: only {names:?} are known")),
    );
    Ok(reasons)
}

impl Listing {
    /// The very messages that `filter` has listed here, whatever fails, or fails again, from now on.
    pub fn chosen(&self, filter: &Filter) -> Chosen {
        let mut filter = Filter { pattern: None, only_retrying: false, ..filter.clone() };
        (filter.letters.error_contains, filter.letters.since, filter.letters.until) = (None, None, None);
        let mut keys = self.keys.clone();
        keys.sort_unstable();
        Chosen { filter, keys }
    }
}
