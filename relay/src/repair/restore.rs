//! Accounts for what the stream has dropped from its head and its middle, and asks for copies of what had not expired.

use jetbox_runtime::internal::{Stream, StreamState};

use super::holes::{Holes, Look};
use super::report::Tally;
use crate::interruption::Interruption;
use crate::store::{QueueRow, Store};

/// The heartbeat waits for these. The next look goes on from there.
const BATCHES_IN_A_LOOK: usize = 10;

/// `row` was read before `state`. After a round's first look, it asks the servers only about what is new.
pub(crate) async fn restore(
    store: &Store,
    stream: &Stream,
    row: &QueueRow,
    state: &StreamState,
    holes: &mut Holes,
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
    holes.restore(Look { store, stream, row, tag, tally: &mut tally }, state).await?;
    let is_repair = tally.to_resend > 0;
    if is_repair {
        store.count_restore().await?;
    }
    tally.report(&stream.queue, is_repair);
    Ok(())
}
