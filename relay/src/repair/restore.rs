//! Finds the messages that the stream has dropped from its start or its middle, and asks for copies of those that had
//! not expired.
//!
//! A loss at the start shows as a first sequence past `accounted_through`, up to which earlier calls have dealt with
//! every dropped message. A loss in the middle shows as a change in the number of *holes*: empty sequences between the
//! stream's first and last.

use jetbox_runtime::nats::{Stream, StreamState};
use jetbox_runtime::trouble::Interruption;

use crate::queue::Queue;
use crate::store::{Losses, QueueRow};

/// Bounds one call, because the heartbeat waits for it. The next call goes on from there.
const MOST_BATCHES: usize = 10;
const HOLES_AT_ONCE: usize = 5000;

/// `row` must have been read before `state`. If the stream has dropped nothing new, this asks neither server.
pub(crate) async fn restore(queue: &Queue, row: &QueueRow, state: &StreamState) -> Result<(), Interruption> {
    let Queue { store, stream, .. } = queue;
    // The tag is part of each copy's `Nats-Msg-Id`. It is new each time, or the broker would drop them as duplicates.
    let (mut losses, tag) = (Losses::default(), fastrand::i32(1..));
    let gone_through = state.first_seq.saturating_sub(1).cast_signed();
    if gone_through > row.accounted_through {
        for _ in 0..MOST_BATCHES {
            if losses.add(store.restore_head(gone_through, tag).await?).is_none() {
                break;
            }
        }
    }
    if state.holes().cast_signed() != row.holes && state.holes() <= Stream::MOST_HOLES_LISTED {
        let (state, holes) = stream.holes().await?;
        // A hole past the anchor waits for a later call, because its message may not have a receipt yet.
        let recorded_through = row.anchor().map_or(0, |anchor| anchor.sequence);
        let holes = holes.into_iter().filter(|hole| *hole <= state.last_seq).map(u64::cast_signed);
        let (mut due, later): (Vec<_>, Vec<_>) = holes.partition(|hole| *hole <= recorded_through);
        // The stream's first sequence can move back, so a message that was handled as dropped can reappear as a hole.
        due.retain(|hole| *hole > row.accounted_through);
        for some in due.chunks(HOLES_AT_ONCE) {
            losses.add(store.restore_holes(some, tag).await?);
        }
        store.note_holes(state.holes().saturating_sub(later.len() as u64).cast_signed()).await?;
    }
    if losses.to_resend > 0 {
        store.count_restore().await?;
        queue.report_repair(losses.to_resend);
    }
    queue.report_lost(losses.past_saving);
    Ok(())
}
