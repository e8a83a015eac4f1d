//! Publishes replays, and the messages behind a failure that an operator has resolved. The reader does not find these,
//! because they lie under the floor.
//!
//! They are sent between new messages, one short page at a time. The reader skips an aggregate for as long as its
//! failure is on record, so no new message overtakes the held ones.

use jetbox_runtime::trouble::Interruption;
use tokio::sync::{mpsc, oneshot};

use super::reader::Page;
use crate::queue::Queue;
use crate::store::Store;
use crate::wire::{Outbound, Target};

/// Pages are short because the receipts of new messages wait for them, and the messages of one aggregate take a round
/// trip each.
const PAGE_ROWS: usize = 250;
/// After this many the round ends. The next one continues, and takes up newer requests too.
const MOST_IN_A_ROUND: usize = 100_000;

pub(crate) enum Requests {
    /// The ids of failures that have been retried or discarded, and the first positions that they held back.
    Held {
        failures: Vec<i64>,
        positions: Vec<i64>,
    },
    Replays,
}

impl Requests {
    pub async fn find(queue: &Queue, floor: i64) -> sqlx::Result<Self> {
        let store = &queue.store;
        let failures = store.resolved_failures().await?;
        if failures.is_empty() {
            queue.report_lost(store.drop_stale_replays().await?);
            return Ok(Self::Replays);
        }
        Ok(Self::Held { positions: store.held_positions(&failures, floor, MOST_IN_A_ROUND).await?, failures })
    }

    /// Returns true if the requests are finished, so that [`conclude`](Self::conclude) may be called.
    pub async fn send(
        &self,
        store: &Store,
        target: &Target<'_>,
        pages: mpsc::Sender<Page>,
    ) -> Result<bool, Interruption> {
        let is_stored = async |messages: Vec<Outbound>| {
            let (stored, answer) = oneshot::channel();
            pages.send(Page { messages, floor: None, stored: Some(stored) }).await.is_ok() && answer.await.is_ok()
        };
        match self {
            Self::Held { positions, .. } => {
                let mut remaining = &positions[..];
                while !remaining.is_empty() {
                    let asked = &remaining[..remaining.len().min(PAGE_ROWS)];
                    let page = store.read_at(asked, target).await?;
                    let through = page.last().map_or(asked[asked.len() - 1], |last| last.position);
                    remaining = &remaining[remaining.partition_point(|position| *position <= through)..];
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

    /// Gives the aggregates back to the reader: deletes their failures, and lowers the floor to the first message that
    /// the reader has skipped meanwhile. The pipeline must have stopped.
    pub async fn conclude(&self, store: &Store) -> sqlx::Result<()> {
        let Self::Held { failures, .. } = self else { return Ok(()) };
        let passed_over = store.held_positions(failures, i64::MAX, 1).await?;
        store.lower_floor(passed_over.first().map(|position| position - 1), failures).await
    }
}
