//! Publishes what operators have asked for, which the reader will not find because it lies under the floor.
//!
//! It goes beside new messages, one short page at a time. The reader passes over an aggregate for as long as its
//! failure is on record, so nothing overtakes what was held.

use tokio::sync::{mpsc, oneshot};

use super::reader::Page;
use crate::interruption::Interruption;
use crate::repair::report_lost;
use crate::store::Store;
use crate::wire::{Outbound, Target};

/// Receipts of new messages wait for such a page, whose messages may go one to a round trip.
const PAGE_ROWS: usize = 250;
/// The next round goes on from there, and takes up newer requests too.
const MOST_IN_A_ROUND: usize = 100_000;

pub(crate) enum Requests {
    /// Failures that have been retried or discarded, and the first of the messages that they held.
    Held {
        failures: Vec<i64>,
        positions: Vec<i64>,
    },
    Replays,
}

impl Requests {
    pub async fn find(store: &Store, queue: &str, floor: i64) -> sqlx::Result<Self> {
        let failures = store.resolved_failures().await?;
        if failures.is_empty() {
            report_lost(queue, store.drop_stale_replays().await?);
            return Ok(Self::Replays);
        }
        Ok(Self::Held { positions: store.held_positions(&failures, floor, MOST_IN_A_ROUND).await?, failures })
    }

    /// Returns whether the broker has stored all of them.
    pub async fn send(&self, store: &Store, target: &Target, pages: mpsc::Sender<Page>) -> Result<bool, Interruption> {
        let is_stored = async |messages: Vec<Outbound>| {
            let (stored, answer) = oneshot::channel();
            pages.send(Page { messages, floor: None, stored: Some(stored) }).await.is_ok() && answer.await.is_ok()
        };
        match self {
            Self::Held { positions, .. } => {
                let mut left = &positions[..];
                while !left.is_empty() {
                    let asked = &left[..left.len().min(PAGE_ROWS)];
                    let page = store.read_at(asked, target).await?;
                    let through = page.last().map_or(asked[asked.len() - 1], |last| last.position);
                    left = &left[left.partition_point(|position| *position <= through)..];
                    if !is_stored(page).await {
                        return Ok(false);
                    }
                }
                Ok(positions.len() < MOST_IN_A_ROUND)
            }
            Self::Replays => {
                let mut after = 0;
                for _ in 0..MOST_IN_A_ROUND / PAGE_ROWS {
                    let page = store.read_replays(after, PAGE_ROWS, target).await?;
                    let Some(last) = page.last() else { break };
                    after = last.position;
                    if !is_stored(page).await {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
        }
    }

    /// After [`send`](Self::send) has finished and the pipeline has stopped. The reader takes the aggregates back, from
    /// the first message that it has passed over meanwhile.
    pub async fn conclude(&self, store: &Store) -> sqlx::Result<()> {
        let Self::Held { failures, .. } = self else { return Ok(()) };
        let passed_over = store.held_positions(failures, i64::MAX, 1).await?;
        store.forget_failures(failures, passed_over.first().map(|position| position - 1)).await
    }
}
