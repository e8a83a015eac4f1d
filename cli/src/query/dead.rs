//! Consumers' dead letters and the relay's failed publishes, as one list.

use std::collections::HashMap;

use chrono::{DateTime, TimeDelta, Utc};
use jetbox_consumer::{Attempt, DeadLetter, DeadLetterFilter, Inbox};
use jetbox_relay::{FailedPublish, FailedPublishes};
use serde::Serialize;

use super::{Author, Database, Deployment, Verdict, consumers, queues};
use crate::output::counted;

const PAGE: u16 = 500;
const MOST_GROUPS: usize = 200;
const OTHER_ERRORS: &str = "(other errors)";

#[derive(Clone, Default)]
pub struct Filter {
    pub letters: DeadLetterFilter,
    pub only_publishes: bool,
    /// Only errors with this [`pattern`].
    pub pattern: Option<String>,
    /// Only this very message, and not an aggregate with the same id.
    pub message_id: Option<String>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// `deadLetter`, `retrying` or `failedPublish`.
    pub kind: &'static str,
    pub queue: String,
    /// Null for a failed publish.
    pub consumer: Option<String>,
    pub message_id: String,
    pub event_type: Option<String>,
    pub aggregate_type: Option<String>,
    pub aggregate_id: Option<String>,
    pub error: String,
    pub failed_at: DateTime<Utc>,
    pub held: i64,
    #[serde(skip)]
    database: Database,
}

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Detail {
    #[serde(flatten)]
    pub entry: Entry,
    pub attempts: Vec<Attempt>,
    /// The ids of the first twenty messages that it holds.
    pub followers: Vec<String>,
    /// The whole message for a dead letter, and the payload for a failed publish. Bytes that are not UTF-8 are lost.
    pub body: String,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Retry,
    Discard,
}

pub fn describe_kind(kind: &str, consumer: Option<&str>, count: u64) -> String {
    match consumer {
        Some(consumer) if kind == "retrying" => {
            format!("{} of consumer {consumer}", counted(count, "retrying message"))
        }
        Some(consumer) => format!("{} of consumer {consumer}", counted(count, "dead letter")),
        None => format!("{count} failed publish{}", if count == 1 { "" } else { "es" }),
    }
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

impl Entry {
    fn of_letter(letter: DeadLetter, database: &Database) -> Self {
        let DeadLetter {
            queue,
            consumer,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            ..
        } = letter;
        let (kind, consumer, database) =
            (if letter.retrying { "retrying" } else { "deadLetter" }, Some(consumer), database.clone());
        Self {
            kind,
            queue,
            consumer,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            database,
        }
    }

    fn of_publish(publish: FailedPublish, database: &Database) -> Self {
        let FailedPublish { queue, message_id, error, failed_at, held, .. } = publish;
        let (event_type, aggregate_type, aggregate_id) =
            (Some(publish.event_type), Some(publish.aggregate_type), Some(publish.aggregate_id));
        let (kind, database) = ("failedPublish", database.clone());
        Self {
            kind,
            queue,
            consumer: None,
            message_id,
            event_type,
            aggregate_type,
            aggregate_id,
            error,
            failed_at,
            held,
            database,
        }
    }

    /// The inbox applies the filter itself; failed publishes are few, and are filtered here.
    fn fits(&self, filter: &DeadLetterFilter) -> bool {
        let is = |wanted: &String, value: &Option<String>| {
            value.as_ref().is_some_and(|value| value.eq_ignore_ascii_case(wanted))
        };
        filter.queue.as_ref().is_none_or(|queue| *queue == self.queue)
            && (filter.ids.is_empty()
                || filter.ids.iter().any(|id| *id == self.message_id || Some(id) == self.aggregate_id.as_ref()))
            && filter.event_type.as_ref().is_none_or(|wanted| is(wanted, &self.event_type))
            && filter
                .error_contains
                .as_ref()
                .is_none_or(|text| self.error.to_lowercase().contains(&text.to_lowercase()))
            && filter.since.is_none_or(|since| self.failed_at >= since)
            && filter.until.is_none_or(|until| self.failed_at < until)
    }

    /// False if it has been resolved meanwhile.
    async fn act(&self, action: Action, Author { actor, reason }: &Author) -> anyhow::Result<bool> {
        let Self { queue, message_id: id, database, .. } = self;
        let (inbox, outbox) = (Inbox::new(database.pool.clone()), FailedPublishes::new(database.pool.clone()));
        match (&self.consumer, action) {
            (Some(consumer), Action::Retry) => database.in_time(inbox.retry(consumer, queue, id, actor, reason)).await,
            (Some(consumer), Action::Discard) => {
                database.in_time(inbox.discard(consumer, queue, id, actor, reason)).await
            }
            (None, Action::Retry) => database.in_time(outbox.retry(queue, id, actor, reason)).await,
            (None, Action::Discard) => database.in_time(outbox.discard(queue, id, actor, reason)).await,
        }
    }

    pub async fn detail(self) -> anyhow::Result<Detail> {
        let Self { queue, message_id: id, database, .. } = &self;
        let (attempts, bytes, followers) = if let Some(consumer) = &self.consumer {
            let inbox = Inbox::new(database.pool.clone());
            let followers = sqlx::query(
                "select h.message_id::text from inbox.parked p join inbox.consumer c on c.id = p.consumer_id
                 join inbox.parked h using (consumer_id, aggregate_id, aggregate_type)
                 where c.queue = $1 and p.message_id = $2 and c.name = $3
                     and p.holds and not h.dead and (h.rank, h.arrival) > (p.rank, p.arrival)
                 order by h.rank, h.arrival limit 20",
            );
            let attempts = database.in_time(inbox.attempts(consumer, queue, id)).await?;
            (
                attempts,
                database.in_time(inbox.body(consumer, queue, id)).await?,
                followers.bind(queue).bind(id).bind(consumer),
            )
        } else {
            let payload = sqlx::query(
                "select convert_to(payload, 'UTF8') from outbox.message where queue_id = (select outbox.queue_id($1)) and message_id = $2",
            );
            let payload: Option<(Option<Vec<u8>>,)> = database.sql.optional(payload.bind(queue).bind(id)).await?;
            let followers = sqlx::query(
                "select message_id::text from outbox.message_status
                 where queue = $1 and aggregate_id = $2 and aggregate_type = $3 and status = 'held' order by position limit 20",
            );
            (
                Vec::new(),
                payload.and_then(|(payload,)| payload),
                followers.bind(queue).bind(&self.aggregate_id).bind(&self.aggregate_type),
            )
        };
        let followers = database.sql.all::<(String,)>(followers).await?.into_iter().map(|(id,)| id).collect();
        let bytes = bytes.unwrap_or_default();
        Ok(Detail { attempts, followers, body: String::from_utf8_lossy(&bytes).into_owned(), bytes, entry: self })
    }
}

/// Goes through the selection a page at a time.
struct Walk<'a> {
    filter: &'a Filter,
    /// Each database, and whether to read its outbox. The last one is being read.
    left: Vec<(&'a Database, bool)>,
    after: i64,
}

impl<'a> Walk<'a> {
    fn new(deployment: &'a Deployment, filter: &'a Filter) -> Self {
        let inboxes = deployment.inboxes.iter().filter(|_| !filter.only_publishes).map(|database| (database, false));
        let outbox =
            deployment.outbox().ok().filter(|_| filter.letters.consumer.is_none()).map(|database| (database, true));
        Self { filter, left: inboxes.chain(outbox).collect(), after: 0 }
    }

    async fn next(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let Some(&(database, is_outbox)) = self.left.last() else { return Ok(None) };
        let letters = &self.filter.letters;
        let (last, mut entries): (_, Vec<_>) = if is_outbox {
            let page = database.in_time(FailedPublishes::new(database.pool.clone()).list(self.after, PAGE)).await?;
            let last = page.last().map(|last| last.cursor);
            (
                last,
                page.into_iter()
                    .map(|one| Entry::of_publish(one, database))
                    .filter(|entry| entry.fits(letters))
                    .collect(),
            )
        } else {
            let page =
                database.in_time(Inbox::new(database.pool.clone()).dead_letters(letters, self.after, PAGE)).await?;
            (page.last().map(|last| last.cursor), page.into_iter().map(|one| Entry::of_letter(one, database)).collect())
        };
        self.after = last.unwrap_or(0);
        if last.is_none() {
            self.left.pop();
        }
        entries.retain(|entry| self.filter.pattern.as_ref().is_none_or(|wanted| pattern(&entry.error) == *wanted));
        entries.retain(|entry| self.filter.message_id.as_ref().is_none_or(|id| entry.message_id == *id));
        Ok(Some(entries))
    }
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
                    "consumer {} of queue {}: give its database with --inbox-url",
                    consumer.name, queue.name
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

/// Returns how many it changed.
pub async fn act(
    deployment: &Deployment,
    filter: &Filter,
    action: Action,
    author: &Author,
    progress: impl Fn(u64),
) -> anyhow::Result<u64> {
    let (mut walk, mut changed) = (Walk::new(deployment, filter), 0);
    while let Some(entries) = walk.next().await? {
        for entry in entries {
            changed += u64::from(entry.act(action, author).await?);
            progress(1);
        }
    }
    Ok(changed)
}

#[cfg(test)]
mod tests {
    #[test]
    fn errors_that_differ_only_in_numbers_and_ids_share_a_pattern() {
        assert_eq!(super::pattern("customer \"cus-42\" owes -500, see 주문7.\ntrace"), "customer \"#\" owes #, see #.");
    }
}
