//! A selection, grouped by cause.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;

use super::walk::Walk;
use super::{Entry, Filter};
use crate::query::{Deployment, Verdict, consumers, queues};

const MOST_GROUPS: usize = 200;
const OTHER_ERRORS: &str = "(other errors)";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub kind: &'static str,
    pub queue: String,
    pub consumer: Option<String>,
    /// The error, with its numbers and ids as `#`.
    pub pattern: String,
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
    pub total: u64,
    pub groups: Vec<Group>,
    pub not_checked: Vec<String>,
}

/// Errors that differ only in a number or an id have one cause.
pub fn pattern(error: &str) -> String {
    let line: String = error.lines().next().unwrap_or_default().chars().take(200).collect();
    let is_part = |character: char| character.is_alphanumeric() || matches!(character, '-' | '_');
    let words = line.split_inclusive(|character| !is_part(character)).map(|piece| {
        let word = piece.trim_end_matches(|character| !is_part(character));
        if word.contains(|character: char| character.is_ascii_digit()) {
            format!("#{}", &piece[word.len()..])
        } else {
            piece.into()
        }
    });
    words.collect()
}

pub async fn list(deployment: &Deployment, filter: &Filter, per_group: usize) -> anyhow::Result<Listing> {
    let not_checked = not_checked(deployment, filter).await?;
    let mut groups: HashMap<_, Group> = HashMap::new();
    let mut walk = Walk::new(deployment, filter);
    while let Some(entries) = walk.next().await? {
        for entry in entries {
            let mut key = (entry.kind, entry.queue.clone(), entry.consumer.clone(), pattern(&entry.error));
            if groups.len() >= MOST_GROUPS && !groups.contains_key(&key) {
                key.3 = OTHER_ERRORS.to_owned();
            }
            let group = groups.entry(key).or_insert_with_key(|key| {
                let ((kind, queue, consumer, pattern), time) = (key.clone(), entry.failed_at);
                Group {
                    kind,
                    queue,
                    consumer,
                    pattern,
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
            if group.messages.len() < per_group {
                group.messages.push(entry);
            }
        }
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by(|a, b| (b.count, a.first_failed_at).cmp(&(a.count, b.first_failed_at)));
    let verdict = Verdict::Problem.when(!groups.is_empty()).max(Verdict::NotChecked.when(!not_checked.is_empty()));
    Ok(Listing { verdict, total: groups.iter().map(|group| group.count).sum(), groups, not_checked })
}

async fn not_checked(deployment: &Deployment, filter: &Filter) -> anyhow::Result<Vec<String>> {
    let wanted = &filter.letters;
    let mut reasons = if filter.only_publishes { Vec::new() } else { deployment.unusable.clone() };
    let outbox = match deployment.outbox() {
        Ok(outbox) => outbox,
        Err(error) if deployment.inboxes.is_empty() || filter.only_publishes => return Err(error),
        Err(error) => {
            reasons.extend(wanted.consumer.is_none().then(|| format!("failed publishes: {error}")));
            return Ok(reasons);
        }
    };
    let mut names = Vec::new();
    for queue in queues::list(outbox, wanted.queue.as_deref()).await?.iter().filter(|_| !filter.only_publishes) {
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
            .filter(|name| !names.contains(name))
            .map(|name| format!("consumer {name}: only {names:?} are known")),
    );
    Ok(reasons)
}

impl Listing {
    /// Narrows a filter to what was listed, so that what fails after the operator has looked is left alone.
    pub fn freeze(&self, mut filter: Filter) -> Filter {
        let latest = self.groups.iter().map(|group| group.last_failed_at).max().unwrap_or(DateTime::UNIX_EPOCH);
        filter.letters.until = Some(latest + TimeDelta::microseconds(1));
        filter
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_share_a_pattern() {
        assert_eq!(super::pattern("customer \"cus-42\" owes -500, see 주문7.\ntrace"), "customer \"#\" owes #, see #.");
    }
}
