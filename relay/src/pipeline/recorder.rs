//! Writes receipts for what the broker has confirmed, after checking that it still has what it confirmed before.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::try_join_all;
use jetbox_runtime::trouble::Interruption;
use metrics::counter;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::reader::Pace;
use crate::queue::Queue;
use crate::repair::anchor_holds;
use crate::store::{Confirmed, QueueRow, Refused};
use crate::wire::{Anchor, Presence};

/// How long confirmations are gathered, so that many share one statement and one check of the anchor. That delays no
/// message, because the stream has them already.
const GATHER: Duration = Duration::from_millis(50);
/// The queues that have a backlog divide this among them, because their batches all wait for one connection. But each
/// may gather enough to be worth a commit.
const MOST_RECEIPTS: usize = 5000;
const WORTH_A_COMMIT: usize = 250;
/// Each message that must be verified costs a request to the broker, and the batch's receipts wait for all of them.
const MOST_CHECKS: usize = 500;
const CHECKS_AT_ONCE: usize = 64;
/// How often the anchor is checked while no confirmation comes.
const QUIET_CHECK: Duration = Duration::from_secs(2);

/// Records until `confirmations` closes. `row` is the queue's row from the start of the round.
pub(crate) async fn record(
    queue: &Queue,
    row: &QueueRow,
    pace: &Pace,
    mut confirmations: mpsc::Receiver<Confirmed>,
) -> Result<(), Interruption> {
    let (mut anchor, mut verified_state) = (row.anchor(), None);
    loop {
        let next = tokio::select! {
            biased;
            next = confirmations.recv() => next,
            () = queue.activity.pause(QUIET_CHECK) => {
                // The anchor may be a large message, so it is fetched again only if the stream has changed.
                let state = queue.stream.info().await?.map(|info| info.state);
                if state.is_none() || state != verified_state {
                    verify(queue, anchor.as_ref(), &[]).await?;
                }
                verified_state = state;
                continue;
            }
        };
        let Some(mut batch) = next else { return Ok(()) };
        let deadline = Instant::now() + GATHER;
        let most_receipts = (MOST_RECEIPTS / pace.busy.load(Ordering::Relaxed).max(1)).max(WORTH_A_COMMIT);
        while batch.receipts.len() < most_receipts
            && batch.chain.to_verify.len() < MOST_CHECKS
            && let Ok(Some(later)) = timeout_at(deadline, confirmations.recv()).await
        {
            batch.absorb(later);
        }
        verify(queue, anchor.as_ref(), &batch.chain.to_verify).await?;
        queue.store.record(&batch, row.is_resend_overdue.is_some()).await?;
        counter!("jetbox_relay_published_total", &queue.labels).increment(batch.receipts.len() as u64);
        anchor = batch.chain.highest;
        queue.lead.set_heads(batch.heads);
        if batch.has_whole_page {
            queue.work.succeeded();
        }
        record_failures(queue, &batch.failures).await?;
    }
}

async fn record_failures(queue: &Queue, failures: &[Refused]) -> Result<(), Interruption> {
    if !failures.is_empty() && queue.stream.jetstream.reconnect_if_limit_has_risen().await {
        return Err(Interruption::unavailable("its max_payload has risen; connecting again"));
    }
    for Refused { position, is_replay, reason: error } in failures {
        if *is_replay {
            // This message was published before, so it must not hold back the later ones of its aggregate.
            queue.report_lost(queue.store.drop_replay(*position, error).await?);
            tracing::error!(queue = queue.name, position, error, "a message could not be replayed");
        } else {
            let message_id = queue.store.fail(*position, error).await?;
            tracing::error!(queue = queue.name, message_id, error, "the broker can never take this message");
        }
    }
    Ok(())
}

/// Checks that the stream still has the recorded anchor, and the `doubtful` messages of the next batch.
///
/// Moving the anchor without this would hide a loss for good, because later messages take the lost sequences.
async fn verify(queue: &Queue, anchor: Option<&Anchor>, doubtful: &[Anchor]) -> Result<(), Interruption> {
    for some in doubtful.chunks(CHECKS_AT_ONCE) {
        let found = try_join_all(some.iter().map(|message| message.find(&queue.stream))).await?;
        if let Some(index) = found.iter().position(|presence| *presence == Presence::Lost) {
            return ask_for_repair(queue, &some[index]).await;
        }
    }
    match anchor {
        Some(anchor) if !anchor_holds(queue, anchor).await? => ask_for_repair(queue, anchor).await,
        _ => Ok(()),
    }
}

/// Forces the next round to repair, even if the recorded anchor is still there. Consumers may have read the lost
/// messages, and only a new generation tells them to go back.
async fn ask_for_repair(queue: &Queue, lost: &Anchor) -> Result<(), Interruption> {
    queue.store.ask_for_repair().await?;
    Err(Interruption::Lost(lost.sequence))
}
