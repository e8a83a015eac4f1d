//! Lists the failed messages that match a filter, grouped by their cause.

use std::collections::{HashMap, HashSet};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::pattern::pattern;
use super::walk::Walk;
use super::{Entry, Filter, hash};
use crate::query::consumers::Inbox;
use crate::query::{Deployment, Verdict, consumers, describe, foreign};

pub const GROUPS_ON_A_PAGE: usize = 200;
const MOST_ERRORS: usize = 1000;
const LONGEST_ERROR: usize = 4000;

/// Which part of a listing to keep in memory.
#[derive(Clone, Copy)]
pub struct Part {
    /// The page of groups, from 1. Groups are assigned to pages in the order of their first messages.
    pub page: usize,
    /// How many of each group's messages to skip, and how many to keep after those.
    pub skip: u64,
    pub per_group: usize,
}

impl Part {
    pub fn first(per_group: usize) -> Self {
        Self { page: 1, skip: 0, per_group }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub kind: String,
    pub queue: String,
    pub consumer: Option<String>,
    /// As `host:port/name`.
    pub database: String,
    /// The error, with its numbers and ids as `#`.
    pub pattern: String,
    /// The error of its latest failure.
    pub example: String,
    pub count: u64,
    pub held: i64,
    pub first_failed_at: DateTime<Utc>,
    pub last_failed_at: DateTime<Utc>,
    /// The group's first few messages.
    pub messages: Vec<Entry>,
}

/// One exact error text, and how many messages have it. A group can include several of these.
#[derive(Serialize)]
pub struct Error {
    pub error: String,
    pub count: u64,
    #[serde(skip)]
    pub hash: u64,
}

/// The state of a message when it was listed. A change compares against it, to notice what has happened since.
#[derive(Clone, Copy)]
pub struct Shown {
    pub key: u64,
    pub error_hashes: (u64, u64),
    pub last_action: i64,
    pub is_retrying: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listing {
    pub verdict: Verdict,
    /// `total`, `held` and `causes` count all pages, not only this one.
    pub total: u64,
    pub held: i64,
    pub causes: usize,
    pub groups: Vec<Group>,
    /// The first thousand distinct errors, the rarest first. `with_other_errors` counts the messages that have none of
    /// them.
    pub errors: Vec<Error>,
    pub with_other_errors: u64,
    /// How many more match, and were left out because they are still being retried.
    pub retrying_left_out: u64,
    pub not_checked: Vec<String>,
    #[serde(skip)]
    pub shown: Vec<Shown>,
    /// Whether a queue or a consumer has groups in more than one database, so that each group must name its own.
    #[serde(skip)]
    pub spans_databases: bool,
}

pub async fn list(
    deployment: &Deployment,
    filter: &Filter,
    part: Part,
    progress: impl Fn(u64),
) -> anyhow::Result<Listing> {
    let mut listing = Listing { not_checked: not_checked(deployment, filter).await?, ..Listing::default() };
    let (mut groups, mut causes, mut errors) = (HashMap::<_, Group>::new(), HashSet::new(), HashMap::new());
    let mut walk = Walk::new(deployment, filter);
    listing.retrying_left_out = walk.count_retrying().await?;
    while let Some(entries) = walk.next().await? {
        progress(entries.len() as u64);
        for entry in entries {
            let (error_hashes @ (whole, _), last_action) = (entry.error_hashes(), entry.last_action);
            let is_retrying = entry.kind == "retrying";
            listing.shown.push(Shown { key: entry.key(), error_hashes, last_action, is_retrying });
            (listing.total, listing.held) = (listing.total + 1, listing.held + entry.held);
            if errors.len() < MOST_ERRORS || errors.contains_key(&whole) {
                let error = || entry.error[..entry.error.floor_char_boundary(LONGEST_ERROR)].to_owned();
                errors.entry(whole).or_insert_with(|| Error { error: error(), count: 0, hash: whole }).count += 1;
            } else {
                listing.with_other_errors += 1;
            }
            let cause = hash((&entry.kind, &entry.queue, &entry.consumer, &entry.database, error_hashes.1));
            let starts_on_page = causes.insert(cause) && causes.len().div_ceil(GROUPS_ON_A_PAGE) == part.page;
            if starts_on_page || groups.contains_key(&cause) {
                groups.entry(cause).or_default().add(entry, part);
            }
        }
    }
    (listing.causes, listing.groups, listing.errors) =
        (causes.len(), groups.into_values().collect(), errors.into_values().collect());
    listing.groups.sort_by(|a, b| (b.count, a.first_failed_at).cmp(&(a.count, b.first_failed_at)));
    listing.errors.sort_by(|a, b| (a.count, &a.error).cmp(&(b.count, &b.error)));
    listing.verdict = Verdict::Problem.when(listing.total > 0).or_not_checked(&listing.not_checked);
    let owners: HashSet<_> = listing.groups.iter().map(|one| (&one.queue, &one.consumer)).collect();
    let places: HashSet<_> = listing.groups.iter().map(|one| (&one.queue, &one.consumer, &one.database)).collect();
    listing.spans_databases = places.len() > owners.len();
    Ok(listing)
}

async fn not_checked(deployment: &Deployment, filter: &Filter) -> anyhow::Result<Vec<String>> {
    let mut reasons = if filter.only_publishes { Vec::new() } else { deployment.unusable.clone() };
    let (found, unread) = match foreign::find_with_queues(deployment, filter.queue.as_deref()).await {
        Ok(found) => (found.queues, found.unread),
        Err(error) if deployment.inboxes.is_empty() || filter.only_publishes || deployment.outboxes().count() > 0 => {
            return Err(error);
        }
        Err(error) => (Vec::new(), vec![describe(&error)]),
    };
    reasons.extend(unread.iter().filter(|_| filter.consumer.is_none()).map(|why| format!("failed publishes: {why}")));
    let (mut names, why) = (Vec::new(), deployment.why_no_inbox());
    let inboxes = Inbox::all(if filter.only_publishes { &[] } else { &deployment.inboxes }, None).await?;
    for (_, queue) in found.iter().filter(|_| !filter.only_publishes) {
        for consumer in consumers::assemble(queue, &inboxes) {
            if consumer.inbox.is_none() && filter.consumer.as_ref().is_none_or(|name| *name == consumer.name) {
                reasons.push(format!("consumer {} of queue {}: {why}", consumer.name, queue.name));
            }
            names.push(consumer.name);
        }
    }
    if let Some(name) = filter.consumer.as_ref().filter(|name| unread.is_empty() && !names.contains(name)) {
        reasons.push(format!("consumer {name}: only {names:?} are known"));
    }
    Ok(reasons)
}

impl Group {
    fn add(&mut self, entry: Entry, part: Part) {
        if self.count == 0 {
            let Entry { kind, queue, consumer, database, failed_at: first_failed_at, .. } = entry.clone();
            *self =
                Self { kind, queue, consumer, database, pattern: pattern(&entry), first_failed_at, ..Self::default() };
        }
        (self.count, self.held) = (self.count + 1, self.held + entry.held);
        self.first_failed_at = self.first_failed_at.min(entry.failed_at);
        if entry.failed_at > self.last_failed_at {
            (self.last_failed_at, self.example) = (entry.failed_at, entry.error.clone());
        }
        if self.count > part.skip && self.messages.len() < part.per_group {
            self.messages.push(entry);
        }
    }
}

impl Listing {
    /// The messages that the groups list, which are the first few of each.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.groups.iter().flat_map(|group| &group.messages)
    }
}
