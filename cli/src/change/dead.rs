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
                for mut entry in entries {
                    let Ok(at) = self.shown.binary_search_by_key(&entry.key(), |shown| shown.key) else { continue };
                    let (shown, database, now) = (self.shown[at], entry.home(deployment), entry.error_hashes());
                    // While a message is being retried, the numbers in its error may change with each attempt.
                    let is_same = shown.error_hashes == now || (shown.is_retrying && shown.error_hashes.1 == now.1);
                    entry.last_action = shown.last_action;
                    let resolved = if is_same { resolve(database, &entry, action, author).await? } else { None };
                    changed += u64::from(resolved == Some(true));
                    if resolved.is_none() && reasons.len() < MOST_EXPLAINED {
                        let other =
                            format!("message {} now has another error: {}", entry.message_id, brief(&entry.error));
                        reasons.push(who_changed(database, &entry, shown.last_action).await?.unwrap_or(other));
                    }
                    unseen.retain(|key| *key != shown.key || resolved == Some(false));
                    progress(1);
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
}

/// Retries or discards one message. Returns false if somebody else has done so meanwhile, and `None` if its payload has
/// been corrected since it was shown.
async fn resolve(database: &Database, entry: &Entry, action: Action, author: &Author) -> anyhow::Result<Option<bool>> {
    let sql = match entry.consumer {
        Some(_) => "select inbox.resolve_shown($1, $6, $2, $3, $7, $4, $5)",
        None => "select outbox.resolve_failure($1, $2, $3, $4, $5)",
    };
    let (Entry { queue, message_id, consumer, last_action, .. }, verb) = (entry, action.words().0.to_lowercase());
    let query = || sql!(sql, &verb, queue, message_id, &author.actor, &author.reason, consumer, last_action);
    match database.with_retries(query).await {
        Err(error) if super::code_of(&error).as_deref() == Some("JB002") => Ok(None),
        answer => answer.map(Some),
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
