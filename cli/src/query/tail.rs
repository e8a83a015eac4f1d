//! A queue's new messages, and each step that they take, as it happens.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde::Serialize;

use super::content::{self, Content};
use super::fate::{self, Fate};
use super::queues::Queue;
use super::scan::{self, Kept};
use super::{Deployment, consumers};

/// Of more new messages than this in one look, only the latest are shown.
const MOST_NEW: i64 = 500;
/// Past this many positions that have not come to an end, the oldest are no longer followed.
const MOST_FOLLOWED: usize = 2000;
/// How long a position with no message is taken for that of an open transaction.
const GAP_PATIENCE: Duration = Duration::from_secs(300);

pub struct Tail<'a> {
    deployment: &'a Deployment,
    queue: &'a Queue,
    consumer: Option<&'a str>,
    has_payloads: bool,
    after: i64,
    /// By position: when it was first seen, and what was last shown of it.
    followed: BTreeMap<i64, (Instant, Option<Standing>)>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Standing {
    pub outbox_status: String,
    pub consumers: BTreeMap<String, Fate>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Line {
    pub message_id: String,
    pub event_type: String,
    pub aggregate_type: String,
    pub aggregate_id: String,
    pub enqueued_at: DateTime<Utc>,
    #[serde(flatten)]
    pub standing: Standing,
    /// Its first 4,000 characters, on the message's first line, if they were asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<String>,
}

impl<'a> Tail<'a> {
    /// It begins with the `last` few messages.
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
        let query = sqlx::query("select coalesce(outbox.position_from_end($1, $2), $3)");
        let query = query.bind(queue.id).bind(i32::from(last)).bind(queue.floor_position);
        let (after,) = deployment.outbox()?.sql.one(query).await?;
        Ok(Self { deployment, queue, consumer, has_payloads, after, followed: BTreeMap::new() })
    }

    /// What has changed since the last look, and about how many messages were passed over to keep up.
    pub async fn look(&mut self) -> anyhow::Result<(Vec<Line>, i64)> {
        let (outbox, queue) = (self.deployment.outbox()?, self.queue);
        let last = sqlx::query("select greatest(outbox.position_from_end($1, 0), $2)");
        let (last,): (i64,) = outbox.sql.one(last.bind(queue.id).bind(self.after)).await?;
        let passed_over = (last - self.after - MOST_NEW).max(0);
        self.followed.extend((self.after + passed_over + 1..=last).map(|position| (position, (Instant::now(), None))));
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
        let (wanted, mut payloads) =
            (Vec::from_iter(page.iter().map(|kept| kept.position).filter(is_wanted)), BTreeMap::new());
        while payloads.len() < wanted.len() {
            let start = |one: Content| (one.position, one.payload.map(|text| text.chars().take(4000).collect()));
            payloads.extend(content::at(outbox, queue, &wanted[payloads.len()..]).await?.into_iter().map(start));
        }

        let mut lines = Vec::new();
        for (kept, fates) in page.into_iter().zip(fates) {
            let fates = consumers.iter().map(|consumer| consumer.title.clone()).zip(fates);
            let standing = Standing { consumers: fates.collect(), outbox_status: kept.status };
            let Some((since, shown)) = self.followed.remove(&kept.position) else { continue };
            if standing.may_change() {
                self.followed.insert(kept.position, (since, Some(standing.clone())));
            }
            if shown.as_ref() != Some(&standing) {
                let Kept { message_id, event_type, aggregate_type, aggregate_id, enqueued_at, position, .. } = kept;
                let payload = payloads.remove(&position).flatten();
                lines.push(Line {
                    message_id,
                    event_type,
                    aggregate_type,
                    aggregate_id,
                    enqueued_at,
                    standing,
                    payload,
                });
            }
        }
        Ok((lines, passed_over))
    }
}

impl Standing {
    fn may_change(&self) -> bool {
        let is_open =
            |fate: &Fate| matches!(fate, Fate::Retrying | Fate::Held | Fate::Dead | Fate::InFlight | Fate::Lost);
        matches!(&*self.outbox_status, "pending" | "held" | "failed") || self.consumers.values().any(is_open)
    }
}
