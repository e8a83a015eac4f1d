//! Who changed what, from the records in all of the databases.

use std::cmp::Reverse;

use chrono::{DateTime, TimeDelta, Utc};
use serde::Serialize;
use serde_json::value::RawValue;
use sqlx::AssertSqlSafe;
use sqlx::types::Json;

use super::{Database, Deployment, Verdict, describe, foreign};
use crate::typed;

const PAGE: usize = 2000;
/// The most records that one report reads from each database.
const MOST_READ: usize = 200_000;
/// Records that are further apart than this are never grouped as one action.
const LONGEST_PAUSE: TimeDelta = TimeDelta::minutes(1);
const MOST_IDS: usize = 5;

// Which changes to show. These are also the flags of `jetbox history`, whose help a doc comment here would replace.
#[derive(clap::Args)]
pub struct Filter {
    /// Only this queue, and its consumers
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    pub queue: Option<String>,
    /// Only this consumer
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    pub consumer: Option<String>,
    /// Only changes to the message with this id, or with this in their person, action, reason or values
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    pub search: Option<String>,
    /// Only changes since then: 2h, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub since: Option<DateTime<Utc>>,
    /// Only changes before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub until: Option<DateTime<Utc>>,
    /// How many to show, the latest first
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    pub limit: u16,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct History {
    pub verdict: Verdict,
    /// The latest first.
    pub changes: Vec<Change>,
    /// Whether there are older changes than these.
    pub truncated: bool,
    pub not_checked: Vec<String>,
    /// The `until` for the next page. That page may repeat a change, so that it misses none that was made at the same
    /// moment.
    #[serde(skip)]
    pub older_than: Option<DateTime<Utc>>,
}

#[derive(Serialize, sqlx::FromRow)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    #[serde(skip)]
    id: i64,
    pub at: DateTime<Utc>,
    pub actor: String,
    pub action: String,
    /// Where it is on record, as `host:port/name`.
    pub database: String,
    pub queue: String,
    pub consumer: Option<String>,
    pub message_id: Option<String>,
    pub reason: String,
    /// A value of more than 4,000 bytes is given as a string, with its beginning.
    pub old: Option<Json<Box<RawValue>>>,
    pub new: Option<Json<Box<RawValue>>>,
    #[serde(skip)]
    #[sqlx(skip)]
    pub others: Others,
}

/// The other messages of the same action.
#[derive(Default)]
pub struct Others {
    pub count: usize,
    /// The first few.
    pub ids: Vec<String>,
    earliest: Option<DateTime<Utc>>,
}

/// If `is_grouped`, an action on many messages is one change. Otherwise each message has its own.
pub async fn report(deployment: &Deployment, filter: &Filter, is_grouped: bool) -> anyhow::Result<History> {
    let limit = filter.limit;
    let mut not_checked = deployment.unusable.clone();
    match foreign::find_with_queues(deployment, None).await {
        Ok(found) => not_checked.extend(found.unread),
        Err(error) if deployment.inboxes.is_empty() => return Err(error),
        Err(error) => not_checked.push(describe(&error)),
    }
    if deployment.inboxes.is_empty() && deployment.unusable.is_empty() {
        not_checked.push("changes to consumers; give their databases with --inbox-url".to_owned());
    }

    let (mut changes, mut unread_from) = (Vec::new(), None);
    for (database, schema) in deployment.schemas() {
        let (latest, next) = latest(database, schema, filter, is_grouped).await?;
        changes.extend(latest);
        unread_from = unread_from.max(next);
    }
    changes.sort_by_key(|change| Reverse(change.at));
    let next = changes.get(usize::from(limit)).map(|change| change.at).max(unread_from);
    changes.truncate(limit.into());
    let older_than =
        next.zip(changes.first()).map(|(next, first)| next + TimeDelta::microseconds((first.at > next).into()));
    let verdict = Verdict::Fine.or_not_checked(&not_checked);
    Ok(History { verdict, changes, truncated: next.is_some(), not_checked, older_than })
}

/// The latest changes in one schema, and the time of the next older record, if there is one.
async fn latest(
    database: &Database,
    schema: &str,
    filter: &Filter,
    is_grouped: bool,
) -> anyhow::Result<(Vec<Change>, Option<DateTime<Utc>>)> {
    let sql = format!(
        "select id, acted_at as at, actor, action, $1 as database, queue, consumer, message_id, reason,
             case when octet_length(old_value::text) > 4000 then to_json(left(old_value::text, 200) || '...')
                 else old_value end as old,
             case when octet_length(new_value::text) > 4000 then to_json(left(new_value::text, 200) || '...')
                 else new_value end as new
         from {schema}.history
         where ($2 is null or queue = $2) and ($3 is null or consumer = $3)
             and ($4 is null or acted_at >= $4) and ($5 is null or acted_at < $5)
             and ($6 is null or message_id = $6
                 or strpos(lower(concat_ws(' ', actor, action, reason, old_value, new_value)), lower($6)) > 0)
             and not ($7 and is_part_of_correction) and id < $8
         order by id desc limit $9"
    );
    let (Filter { queue, consumer, search, since, until, .. }, limit) = (filter, usize::from(filter.limit));
    let (mut changes, mut before, mut read) = (Vec::<Change>::new(), i64::MAX, 0);
    loop {
        let size = if read == 0 { PAGE.min(limit + 1) } else { PAGE };
        let (sql, label) = (AssertSqlSafe(sql.clone()), &database.label);
        let query = sql!(sql, label, queue, consumer, since, until, search, is_grouped, before, size as i64);
        let page: Vec<Change> = database.sql.all(query.persistent(false)).await?;
        let is_last = page.len() < size;
        for change in page {
            (before, read) = (change.id, read + 1);
            let is_taken =
                is_grouped && read < MOST_READ && changes.iter_mut().rev().take(10).any(|one| one.take(&change));
            match is_taken {
                true => {}
                false if changes.len() == limit || read >= MOST_READ => return Ok((changes, Some(change.at))),
                false => changes.push(change),
            }
        }
        if is_last {
            return Ok((changes, None));
        }
    }
}

impl Change {
    /// If an earlier record belongs to the same action on many messages, adds it to this change and returns true.
    fn take(&mut self, other: &Self) -> bool {
        fn what(change: &Change) -> Option<impl PartialEq> {
            let is_plain = change.message_id.is_some() && change.old.is_none() && change.new.is_none();
            is_plain.then_some((&change.actor, &change.action, &change.reason, &change.queue, &change.consumer))
        }
        let is_close = self.others.earliest.unwrap_or(self.at) - other.at < LONGEST_PAUSE;
        let is_part =
            is_close && what(self).is_some() && what(self) == what(other) && self.message_id != other.message_id;
        if is_part {
            let others = &mut self.others;
            (others.count, others.earliest) = (others.count + 1, Some(other.at));
            others.ids.extend(other.message_id.clone().filter(|_| others.count < MOST_IDS));
        }
        is_part
    }

    /// What was changed, in words.
    pub fn subject(&self) -> String {
        let messages = self.message_id.as_ref().map(|id| match self.others.count {
            0 => format!("message {id}"),
            others => format!("{} messages", others + 1),
        });
        let consumer = self.consumer.as_ref().map(|name| format!("consumer {name}"));
        Vec::from_iter(messages.into_iter().chain(consumer).chain([format!("queue {}", self.queue)])).join(" of ")
    }
}
