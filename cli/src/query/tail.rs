//! A queue's new messages, and each step that they take, as it happens.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::binary::Summary;
use super::content::{self, Content};
use super::fate::{self, Fate};
use super::queues::Queue;
use super::scan::{self, Kept};
use super::{Deployment, consumers};

/// If one poll finds more new messages than this, only the latest are shown.
const MOST_NEW: i64 = 500;
/// If more unfinished messages than this are being followed, the oldest are dropped.
const MOST_FOLLOWED: usize = 2000;
/// How long to watch a position that has no message, since its transaction may still commit.
const GAP_PATIENCE: Duration = Duration::from_secs(300);

pub struct Tail<'a> {
    deployment: &'a Deployment,
    queue: &'a Queue,
    consumer: Option<&'a str>,
    has_payloads: bool,
    after: i64,
    /// By position: when it was first seen, and what was last shown of it.
    followed: BTreeMap<i64, (Instant, Option<Status>)>,
}

/// A message's status in the outbox, and its fate for each consumer.
type Status = (String, BTreeMap<String, Fate>);

#[derive(Serialize)]
pub struct Line {
    #[serde(flatten)]
    pub message: Kept,
    pub consumers: BTreeMap<String, Fate>,
    /// The payload's first 4,000 characters, if payloads were asked for. Only a message's first line has them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
    /// The same for a binary payload, which is in `payload` too only if its content type is JSON.
    #[serde(flatten)]
    pub binary: Option<Summary>,
}

impl<'a> Tail<'a> {
    /// Starts with the `last` few messages of the queue.
    pub async fn new(
        (deployment, queue): &'a (Deployment, Queue),
        consumer: Option<&'a str>,
        has_payloads: bool,
        last: u16,
    ) -> anyhow::Result<Self> {
        let known: Vec<_> = consumers::of(deployment, queue).await?.into_iter().map(|one| one.name).collect();
        if let Some(name) = consumer.filter(|name| known.iter().all(|known| known != name)) {
            anyhow::bail!("queue {} has no consumer {name:?}; it has {known:?}", queue.name);
        }
        let sql = "select coalesce(outbox.position_from_end($1, $2), $3)";
        let after = deployment.outbox()?.value(sql!(sql, queue.id, i32::from(last), queue.floor_position)).await?;
        Ok(Self { deployment, queue, consumer, has_payloads, after, followed: BTreeMap::new() })
    }

    /// Returns a line for each message whose status has changed since the last poll, and about how many messages were
    /// skipped to keep up.
    pub async fn poll(&mut self) -> anyhow::Result<(Vec<Line>, i64)> {
        let (outbox, queue) = (self.deployment.outbox()?, self.queue);
        let last = sql!("select greatest(outbox.position_from_end($1, 0), $2)", queue.id, self.after);
        let last: i64 = outbox.value(last).await?;
        let skipped = (last - self.after - MOST_NEW).max(0);
        self.followed.extend((self.after + skipped + 1..=last).map(|position| (position, (Instant::now(), None))));
        self.after = last;
        self.followed.retain(|_, (since, shown)| shown.is_some() || since.elapsed() < GAP_PATIENCE);
        while self.followed.len() > MOST_FOLLOWED {
            self.followed.pop_first();
        }
        if self.followed.is_empty() {
            return Ok((Vec::new(), 0));
        }

        let mut consumers = consumers::of(self.deployment, queue).await?;
        consumers.retain(|consumer| self.consumer.is_none_or(|name| consumer.name == name));
        let page = scan::at(outbox, queue, &Vec::from_iter(self.followed.keys().copied())).await?;
        let fates = fate::of_page(queue, &consumers, &page).await?;
        let is_wanted = |position: &i64| self.has_payloads && self.followed[position].1.is_none();
        let wanted = Vec::from_iter(page.iter().map(|kept| kept.position).filter(is_wanted));
        let mut payloads = BTreeMap::new();
        let keep = |one: Content| {
            payloads.insert(one.position, (one.json().map(|text| text.chars().take(4000).collect()), one.summary()));
        };
        content::for_each(outbox, queue, &wanted, keep).await?;

        let mut lines = Vec::new();
        for (message, fates) in page.into_iter().zip(fates) {
            let Some((since, shown)) = self.followed.remove(&message.position) else { continue };
            let is_open =
                |fate: &Fate| matches!(fate, Fate::Retrying | Fate::Held | Fate::Dead | Fate::InFlight | Fate::Lost);
            let may_change = matches!(&*message.status, "pending" | "held" | "failed") || fates.iter().any(is_open);
            let status: Status =
                (message.status.clone(), consumers.iter().map(|one| one.title.clone()).zip(fates).collect());
            if may_change {
                self.followed.insert(message.position, (since, Some(status.clone())));
            }
            if shown.as_ref() != Some(&status) {
                let (payload, binary) = payloads.remove(&message.position).unwrap_or_default();
                lines.push(Line { payload, binary, consumers: status.1, message });
            }
        }
        Ok((lines, skipped))
    }
}
