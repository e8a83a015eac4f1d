//! After the broker has lost its last messages, takes back their receipts. The normal path then publishes them again.
//!
//! Every step can be repeated, and the mark stays until the last one, so a crash anywhere only restarts the repair.

use jetbox_runtime::nats::{Stream, StreamInfo, StreamState};
use jetbox_runtime::recovery::Pulse;

use super::generation::next_label;
use super::report::Tally;
use super::settings;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store, Survivors};
use crate::wire::Anchor;

/// Also makes a queue's first stream, which is a repair with nothing to take back.
pub(super) async fn run(
    store: &Store,
    stream: &Stream,
    pulse: &Pulse,
    row: &QueueRow,
    current: Option<&StreamInfo>,
) -> Result<(), Interruption> {
    let mut survivors = Survivors::default();
    if let Some(StreamInfo { state, .. }) = current {
        let (first_sequence, last_sequence) = (state.first_seq.cast_signed(), state.last_seq.cast_signed());
        survivors = Survivors { last: last_survivor(store, stream, row, state).await?, first_sequence, last_sequence };
    }
    let label = next_label(stream, row, current, survivors.kept_through().unsigned_abs()).await?;
    store.begin_repair(label.generation, &stream.jetstream.namespace).await?;
    settings::apply(stream, &row.settings, &label, current).await?;

    let (mut tally, mut next) = (Tally::default(), Some(i64::MAX));
    while let Some(from) = next {
        pulse.beat();
        next = tally.add(store.take_back(&survivors, from).await?);
    }
    while tally.add(store.give_up_pruned(&survivors).await?).is_some() {
        pulse.beat();
    }
    store.finish_repair(&survivors).await?;
    tally.report(&stream.queue, row.anchor().is_some());
    Ok(())
}

/// Gives up on some of the messages that have passed their retention since they were taken back.
pub(super) async fn give_up_overdue(store: &Store, queue: &str) -> sqlx::Result<()> {
    let mut tally = Tally::default();
    tally.add(store.give_up_overdue().await?);
    tally.report(queue, false);
    Ok(())
}

/// The stream's history is the receipts' up to a message that is where its receipt says. This looks ever further back
/// from the end, and then bisects, so the cost follows the loss. A hole can only make it go back further than it must.
async fn last_survivor(
    store: &Store,
    stream: &Stream,
    row: &QueueRow,
    state: &StreamState,
) -> Result<Option<Anchor>, Interruption> {
    if let Some(anchor) = row.anchor()
        && anchor.is_present(stream).await? == Some(true)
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
        match store.first_receipt_in(from..unknown.end).await? {
            Some(receipt) if receipt.is_present(stream).await? == Some(true) => {
                (unknown.start, survivor) = (receipt.sequence + 1, Some(receipt));
            }
            _ => unknown.end = from,
        }
    }
    Ok(survivor)
}
