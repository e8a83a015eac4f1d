//! Retrying or discarding exactly the failed messages that an operator has been shown.

use std::collections::HashSet;

use anyhow::{Context, bail};
use sqlx::AssertSqlSafe;

use crate::output::{brief, counted};
use crate::query::dead::{Entry, Filter, Listing, Shown, Walk};
use crate::query::{Author, Database, Deployment};

/// The error explains at most this many of the messages that were left alone.
const MOST_EXPLAINED: usize = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Retry,
    Discard,
}

impl Action {
    /// The verb, and its past tense.
    pub fn words(self) -> (&'static str, &'static str) {
        if self == Self::Retry { ("Retry", "Retried") } else { ("Discard", "Discarded") }
    }
}

pub struct Chosen {
    filter: Filter,
    /// Sorted by key, for binary search.
    shown: Vec<Shown>,
    /// The first few messages in full. If one of them has gone by the time of the change, its history says who changed
    /// it first.
    named: Vec<Entry>,
}

impl Chosen {
    /// Chooses exactly the messages in `listing`. The filter's conditions on errors and times are dropped, so that a
    /// message which fails again meanwhile is still found. One that was not listed is never changed.
    pub fn new(listing: &Listing, filter: &Filter) -> Self {
        let (error, except_errors, pattern, since, until) = Default::default();
        let filter = Filter { error, except_errors, pattern, since, until, retrying: true, ..filter.clone() };
        let mut shown = listing.shown.clone();
        shown.sort_unstable_by_key(|shown| shown.key);
        Self { filter, shown, named: listing.entries().take(20).cloned().collect() }
    }

    /// Keeps only the messages for which `is_wanted` accepts the hash of the whole error.
    pub fn narrow(&mut self, is_wanted: impl Fn(u64) -> bool) {
        self.shown.retain(|shown| is_wanted(shown.error_hashes.0));
        self.named.retain(|entry| is_wanted(entry.error_hashes().0));
    }

    pub fn count(&self) -> u64 {
        self.shown.len() as u64
    }

    /// Returns how many messages were changed. A message that has been corrected, or has failed with another error,
    /// since it was shown is left alone, and the call then fails after it has changed the others.
    pub async fn act(
        &self,
        deployment: &Deployment,
        action: Action,
        author: &Author,
        progress: impl Fn(u64),
    ) -> anyhow::Result<u64> {
        let (mut walk, mut changed, mut reasons) = (Walk::new(deployment, &self.filter), 0, Vec::new());
        let mut unseen: HashSet<_> = self.named.iter().map(Entry::key).collect();
        let act = async {
            while let Some(entries) = walk.next().await? {
                let (unchanged, others) = self.sort_out(entries);
                progress(others.len() as u64);
                let mut settled = Vec::from_iter(others.into_iter().map(|entry| (entry, None)));
                let is_one_consumer = |a: &Entry, b: &Entry| a.consumer.is_some() && owner(a) == owner(b);
                let mut batches = Vec::from_iter(unchanged.chunk_by(is_one_consumer).rev());
                while let Some(batch) = batches.pop() {
                    let done = resolve(batch[0].home(deployment), batch, action, author).await?;
                    // One message that has been corrected, or whose handler runs, fails the whole batch.
                    if done.is_none() && batch.len() > 1 {
                        batches.extend(batch.chunks(batch.len().div_ceil(2)).rev());
                        continue;
                    }
                    changed += done.as_ref().map_or(0, HashSet::len) as u64;
                    let is_done = |entry: &Entry| done.as_ref().map(|done| done.contains(&entry.message_id));
                    settled.extend(batch.iter().map(|entry| (entry.clone(), is_done(entry))));
                    progress(batch.len() as u64);
                }
                for (entry, resolved) in settled {
                    if resolved.is_none() && reasons.len() < MOST_EXPLAINED {
                        let other =
                            format!("message {} now has another error: {}", entry.message_id, brief(&entry.error));
                        reasons.push(
                            who_changed(entry.home(deployment), &entry, entry.last_action).await?.unwrap_or(other),
                        );
                    }
                    unseen.retain(|key| *key != entry.key() || resolved == Some(false));
                }
            }
            for entry in self.named.iter().filter(|entry| unseen.contains(&entry.key())) {
                reasons.extend(who_changed(entry.home(deployment), entry, entry.last_action).await?);
            }
            if !reasons.is_empty() {
                bail!("{}; look again", reasons[..reasons.len().min(MOST_EXPLAINED)].join("; "));
            }
            anyhow::Ok(())
        };
        act.await.with_context(|| match changed {
            0 => "nothing was changed".to_owned(),
            _ => format!("it changed only {changed} of {}", counted(self.count(), "message")),
        })?;
        Ok(changed)
    }

    /// Keeps the chosen ones among `entries`. Returns those that still have the error that was shown, by consumer, and
    /// the others.
    fn sort_out(&self, entries: Vec<Entry>) -> (Vec<Entry>, Vec<Entry>) {
        let (mut unchanged, mut others) = (Vec::new(), Vec::new());
        for mut entry in entries {
            let Ok(at) = self.shown.binary_search_by_key(&entry.key(), |shown| shown.key) else { continue };
            let (shown, now) = (self.shown[at], entry.error_hashes());
            entry.last_action = shown.last_action;
            // While a message is being retried, the numbers in its error may change with each attempt.
            let is_same = shown.error_hashes == now || (shown.is_retrying && shown.error_hashes.1 == now.1);
            if is_same { &mut unchanged } else { &mut others }.push(entry);
        }
        unchanged.sort_by(|a, b| owner(a).cmp(&owner(b)));
        (unchanged, others)
    }
}

fn owner(entry: &Entry) -> (&str, Option<&str>) {
    (&entry.queue, entry.consumer.as_deref())
}

/// Retries or discards messages of one consumer in one transaction, or one message that the broker has refused. Returns their
/// ids, without those that somebody else has resolved meanwhile. `None` if a payload has been corrected since it was shown,
/// or if one of several is locked.
async fn resolve(
    database: &Database,
    entries: &[Entry],
    action: Action,
    author: &Author,
) -> anyhow::Result<Option<HashSet<String>>> {
    let (Entry { queue, consumer, .. }, verb) = (&entries[0], action.words().0.to_lowercase());
    let sql = match consumer {
        Some(_) => "select inbox.resolve_shown($1, $6, $2, $3, $7, $4, $5)",
        None => "select array(select id from unnest($3) id where outbox.resolve_failure($1, $2, id, $4, $5))",
    };
    let (ids, last_actions): (Vec<_>, Vec<_>) =
        entries.iter().map(|entry| (&entry.message_id, entry.last_action)).unzip();
    let query = || sql!(sql, &verb, queue, &ids, &author.actor, &author.reason, consumer, &last_actions);
    let answer: anyhow::Result<Vec<String>> = match entries {
        [_] => database.with_retries(query).await,
        _ => database.value(query()).await.with_context(|| database.label.clone()),
    };
    match answer.as_ref().err().and_then(super::code_of).as_deref() {
        Some("JB002") => Ok(None),
        code if super::has_given_way(code) && entries.len() > 1 => Ok(None),
        _ => answer.map(|done| Some(HashSet::from_iter(done))),
    }
}

/// A sentence that says who has changed the message since the history record with the id `shown`, if anyone has.
pub async fn who_changed(database: &Database, entry: &Entry, shown: i64) -> anyhow::Result<Option<String>> {
    let sql = format!(
        "select format('%s has changed message %s since it was shown (%s: %s)', actor, message_id, action, left(reason, 200))
         from {}.history where message_id = $1 and queue = $2 and consumer is not distinct from $3 and id + 0 > $4
         order by action <> 'correct', id + 0 limit 1",
        entry.schema()
    );
    Ok(database.column(sql!(AssertSqlSafe(sql), &entry.message_id, &entry.queue, &entry.consumer, shown)).await?.pop())
}
