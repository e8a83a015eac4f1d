//! Which messages a search stands for, and which of them to show.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::Search;
use crate::query::fate::{self, Fate};
use crate::query::queues::Queue;
use crate::query::scan::{self, Kept};
use crate::query::{Deployment, consumers};

pub(super) const MOST_JUDGED: usize = 20_000;
/// A trace shows this many of the latest messages, and as many again of the most urgent.
const SHOWN: usize = 50;
const LONGEST_CHAIN: usize = 100;

/// A queue's name and a message's id.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Found {
    /// The positions in each queue, by its source id.
    kept: BTreeMap<Uuid, BTreeSet<i64>>,
    /// Each match, with its enqueue time and its urgency, on the scale that `inbox.find_messages` uses.
    pub matches: BTreeMap<Key, (DateTime<Utc>, i32)>,
    /// Whether more messages match than can be judged.
    pub is_cut_off: bool,
}

/// Finds the messages that match, and all that they have caused, in any producer's database.
pub(super) async fn messages(
    deployment: &Deployment,
    queues: &[(Deployment, Queue)],
    search: &Search,
    progress: impl Fn(u64),
) -> anyhow::Result<Found> {
    let mut found = Found::default();
    let mut causes = match search {
        Search::Header(name, value) => found.add_by_header(queues, name, value, progress).await?,
        Search::Id(id) => found.add_by_ids(deployment, std::slice::from_ref(id)).await?,
    };
    // If the id matches nothing as it was typed, try it in the other letter cases, and as `Type:id`.
    if let (Search::Id(id), []) = (search, &causes[..]) {
        let plain = id.split_once(':').map_or(&**id, |(_, id)| id).to_owned();
        causes = found.add_by_ids(deployment, &[id.to_lowercase(), id.to_uppercase(), plain]).await?;
    }
    for _ in 0..LONGEST_CHAIN {
        if !causes.is_empty() {
            causes = found.add_kept(deployment, &[], &causes).await?;
        }
    }
    found.is_cut_off |= !causes.is_empty();
    for (deployment, queue) in queues {
        found.rate_urgency(deployment, queue).await?;
    }
    Ok(found)
}

fn urgency(kept: &Kept, fates: Vec<Fate>) -> i32 {
    let of_fate = |fate| match fate {
        Fate::Dead | Fate::Lost => 4,
        Fate::Retrying | Fate::Held | Fate::InFlight => 3,
        Fate::Pruned | Fate::NotChecked => 2,
        fate => i32::from(fate != Fate::Processed),
    };
    match &*kept.status {
        "published" => fates.into_iter().map(of_fate).max().unwrap_or(2),
        "failed" => 4,
        "discarded" | "erased" => 1,
        _ if kept.deliver_at > Some(Utc::now()) => 2,
        _ => 3,
    }
}

impl Found {
    fn is_under_limit(&mut self) -> bool {
        let is_under_limit = self.kept.values().map(BTreeSet::len).sum::<usize>() < MOST_JUDGED;
        self.is_cut_off |= !is_under_limit;
        is_under_limit
    }

    pub fn note(&mut self, key: Key, enqueued_at: DateTime<Utc>, urgency: i32) {
        let (_, known) = self.matches.entry(key).or_insert((enqueued_at, urgency));
        *known = urgency.max(*known);
    }

    /// Like the other `add_` methods, this returns the ids of the messages that it has added.
    async fn add_by_ids(&mut self, deployment: &Deployment, ids: &[String]) -> anyhow::Result<Vec<String>> {
        let mut added = self.add_kept(deployment, ids, &[]).await?;
        for inbox in &deployment.inboxes {
            // The most urgent come first, so those that the limit cuts off cannot change the verdict.
            let query = sql!("select * from inbox.find_messages($1, $2)", ids, MOST_JUDGED as i32);
            for (queue, id, enqueued_at, urgency) in inbox.sql.all::<(String, String, _, _)>(query).await? {
                added.push(id.clone());
                self.note((queue, id), enqueued_at, urgency);
            }
        }
        Ok(added)
    }

    async fn add_kept(
        &mut self,
        deployment: &Deployment,
        ids: &[String],
        causes: &[String],
    ) -> anyhow::Result<Vec<String>> {
        let mut added = Vec::new();
        for outbox in Vec::from_iter(deployment.outboxes()) {
            let query = sql!("select * from outbox.find_messages($1, $2, $3)", ids, causes, MOST_JUDGED as i32 + 1);
            for (source, position, id) in outbox.sql.all(query).await? {
                let is_known = self.kept.get(&source).is_some_and(|known| known.contains(&position));
                if !is_known && self.is_under_limit() {
                    self.kept.entry(source).or_default().insert(position);
                    added.push(id);
                }
            }
        }
        Ok(added)
    }

    async fn add_by_header(
        &mut self,
        queues: &[(Deployment, Queue)],
        name: &str,
        value: &str,
        progress: impl Fn(u64),
    ) -> anyhow::Result<Vec<String>> {
        let mut added = Vec::new();
        for (deployment, queue) in queues.iter().filter(|(_, queue)| !queue.is_foreign) {
            let (outbox, mut next) = (deployment.outbox()?, Some(i64::MAX));
            while let Some(before) = next.filter(|_| !self.is_cut_off) {
                let query = sql!("select * from outbox.find_header($1, $2, $3, $4)", queue.id, name, value, before);
                let (mut positions, examined): (Vec<i64>, i64);
                (positions, examined, next) = outbox.sql.one(query).await?;
                positions.retain(|position| {
                    self.is_under_limit() && self.kept.entry(queue.source_id).or_default().insert(*position)
                });
                added.extend(scan::at(outbox, queue, &positions).await?.into_iter().map(|kept| kept.message_id));
                progress(examined.unsigned_abs());
            }
        }
        Ok(added)
    }

    async fn rate_urgency(&mut self, deployment: &Deployment, queue: &Queue) -> anyhow::Result<()> {
        let Some(positions) = self.kept.remove(&queue.source_id).filter(|all| !all.is_empty()) else { return Ok(()) };
        let consumers = consumers::of(deployment, queue).await?;
        for some in Vec::from_iter(positions).chunks(scan::PAGE) {
            let page = scan::at(deployment.outbox()?, queue, some).await?;
            for (kept, fates) in page.iter().zip(fate::of_page(queue, &consumers, &page).await?) {
                self.note((queue.name.clone(), kept.message_id.clone()), kept.enqueued_at, urgency(kept, fates));
            }
        }
        Ok(())
    }

    /// The messages to show. They always include the most urgent match, which decides the verdict.
    pub fn to_show(&self) -> BTreeSet<&Key> {
        let mut all = Vec::from_iter(&self.matches);
        all.sort_by_key(|(_, (enqueued_at, _))| Reverse(*enqueued_at));
        let latest = Vec::from_iter(all.iter().take(SHOWN).copied());
        all.sort_by_key(|(_, (enqueued_at, urgency))| (Reverse(*urgency), *enqueued_at));
        let worst = all.into_iter().take(SHOWN).filter(|(_, (_, urgency))| *urgency > 0);
        worst.chain(latest).map(|(key, _)| key).collect()
    }
}
