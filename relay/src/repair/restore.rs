//! Accounts for what the stream has dropped from its head and its middle, and asks for copies of what had not expired.

use jetbox_runtime::internal::{Stream, StreamState};

use super::report::Tally;
use crate::interruption::Interruption;
use crate::store::{Found, QueueRow, Store};

/// The heartbeat waits for these. The next look goes on from there.
const BATCHES_IN_A_LOOK: usize = 10;
const HOLES_AT_ONCE: usize = 5000;
/// The broker lists all holes in one answer. More than this are reported, and left to an operator.
const MOST_HOLES: u64 = 1_000_000;

/// `row` was read before `state`. With nothing new to account for, it asks neither server anything.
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
            if tally.add(store.restore_head(gone_through, row.settings.too_young_to_expire(), tag).await?).is_none() {
                break;
            }
        }
    }
    let holes = state.holes().cast_signed();
    if holes != row.holes && state.holes() > MOST_HOLES {
        let unlisted = (holes - row.holes).max(0);
        store.note_holes(holes, unlisted).await?;
        tally.add(Found { past_saving: unlisted, ..Found::default() });
    } else if holes != row.holes {
        // A later one may be that of a message whose receipt is still to come.
        let recorded_through = row.anchor().map_or(0, |anchor| anchor.sequence);
        let mut holes: Vec<i64> = stream.holes().await?.into_iter().map(u64::cast_signed).collect();
        holes.retain(|hole| *hole <= recorded_through);
        for some in holes.chunks(HOLES_AT_ONCE) {
            tally.add(store.restore_holes(some, tag).await?);
        }
        store.note_holes(holes.len() as i64, 0).await?;
    }
    let is_repair = tally.to_resend > 0;
    if is_repair {
        store.count_restore().await?;
    }
    tally.report(&stream.queue, is_repair);
    Ok(())
}
