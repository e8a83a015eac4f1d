//! Repairs a stream that has lost its last messages, by taking back their receipts. The pipeline then finds the
//! messages pending, and publishes them again.
//!
//! Every step can be repeated, and `repairing` stays set until the last one. So a crash only restarts the repair.

use jetbox_runtime::nats::{StreamInfo, StreamState};
use jetbox_runtime::trouble::Interruption;

use super::generation::next_label;
use super::settings;
use crate::queue::Queue;
use crate::store::{Losses, QueueRow, Survivors};
use crate::wire::Anchor;

/// This also creates a queue's first stream, which is a repair with nothing to take back.
pub(super) async fn run(queue: &Queue, row: &QueueRow, current: Option<&StreamInfo>) -> Result<(), Interruption> {
    let Queue { store, stream, pulse, .. } = queue;
    let mut survivors = Survivors::default();
    if let Some(StreamInfo { state, .. }) = current {
        let (first_sequence, last_sequence) = (state.first_seq.cast_signed(), state.last_seq.cast_signed());
        survivors = Survivors { last: last_survivor(queue, row, state).await?, first_sequence, last_sequence };
    }
    let label = next_label(stream, row, current, survivors.kept_through().unsigned_abs()).await?;
    store.begin_repair(label.generation, &stream.jetstream.namespace).await?;
    settings::apply(stream, row, &label, current).await?;

    let (mut losses, mut next) = (Losses::default(), Some(i64::MAX));
    while let Some(from) = next {
        pulse.beat();
        next = losses.add(store.take_back(&survivors, from).await?);
    }
    while losses.add(store.give_up_pruned(&survivors).await?).is_some() {
        pulse.beat();
    }
    store.finish_repair(&survivors).await?;
    if row.anchor().is_some() {
        queue.report_repair(losses.to_resend);
    }
    queue.report_lost(losses.past_saving);
    Ok(())
}

/// Finds the last message that is still at the sequence in its receipt. Up to there, the stream agrees with the
/// receipts.
///
/// The search steps back from the end, doubling each step, and then bisects. So its cost grows with the loss, and not
/// with the stream. A hole can make it go back further than it must, which only sends more messages again.
async fn last_survivor(queue: &Queue, row: &QueueRow, state: &StreamState) -> Result<Option<Anchor>, Interruption> {
    if let Some(anchor) = row.anchor()
        && anchor.is_present(&queue.stream).await? == Some(true)
    {
        return Ok(Some(anchor));
    }
    let mut unknown = state.first_seq.max(1).cast_signed()..state.last_seq.cast_signed() + 1;
    let (mut survivor, mut step) = (None, 1);
    while !unknown.is_empty() {
        let from = match survivor {
            Some(_) => i64::midpoint(unknown.start, unknown.end),
            None => (unknown.end - step).max(unknown.start),
        };
        step = step.saturating_mul(2);
        match queue.store.first_receipt_in(from..unknown.end).await? {
            Some(receipt) if receipt.is_present(&queue.stream).await? == Some(true) => {
                (unknown.start, survivor) = (receipt.sequence + 1, Some(receipt));
            }
            _ => unknown.end = from,
        }
    }
    Ok(survivor)
}
