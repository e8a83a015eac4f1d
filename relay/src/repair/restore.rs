//! Accounts for what the stream has dropped from its head and its middle, and asks for copies of what had not expired.

use jetbox_runtime::nats::{Stream, StreamState};

use super::report::Tally;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};

/// The heartbeat waits for these. The next look goes on from there.
const BATCHES_IN_A_LOOK: usize = 10;
const HOLES_AT_ONCE: usize = 5000;

/// `row` was read before `state`. It asks the servers only about what is new.
pub(crate) async fn restore(
    store: &Store,
    stream: &Stream,
    row: &QueueRow,
    state: &StreamState,
) -> Result<(), Interruption> {
    // New each time, or the broker would drop the copies as duplicates.
    let (mut tally, tag) = (Tally::default(), fastrand::i32(1..));
    let gone_through = state.first_seq.saturating_sub(1).cast_signed();
    if gone_through > row.accounted_through {
        for _ in 0..BATCHES_IN_A_LOOK {
            if tally.add(store.restore_head(gone_through, tag).await?).is_none() {
                break;
            }
        }
    }
    if state.holes().cast_signed() != row.holes && state.holes() <= Stream::MOST_HOLES_LISTED {
        let (state, holes) = stream.holes().await?;
        // A later hole may be that of a message whose receipt is still to come.
        let recorded_through = row.anchor().map_or(0, |anchor| anchor.sequence);
        let holes = holes.into_iter().filter(|hole| *hole <= state.last_seq).map(u64::cast_signed);
        let (mut due, later): (Vec<_>, Vec<_>) = holes.partition(|hole| *hole <= recorded_through);
        // The stream's first sequence can go back over what has been accounted for as its head.
        due.retain(|hole| *hole > row.accounted_through);
        for some in due.chunks(HOLES_AT_ONCE) {
            tally.add(store.restore_holes(some, tag).await?);
        }
        store.note_holes(state.holes().saturating_sub(later.len() as u64).cast_signed()).await?;
    }
    let is_repair = tally.to_resend > 0;
    if is_repair {
        store.count_restore().await?;
    }
    tally.report(&stream.queue, is_repair);
    Ok(())
}
