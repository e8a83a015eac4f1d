//! Accounts for the sequences between the stream's ends that have no message to read.
//!
//! The stream counts them and lists them. After NATS 2.9 has lost part of a file, either can fall short: see [`Search`]
//! for the list. The count misses a message that is stored where a deleted one was, and is hidden by that one's mark.

use jetbox_runtime::internal::{Stream, StreamState};

use super::report::Tally;
use super::search::Search;
use crate::interruption::Interruption;
use crate::store::{Found, QueueRow, Store};

const HOLES_AT_ONCE: usize = 5000;
/// The broker lists all holes in one answer. More than this are reported, and left to an operator.
const MOST_HOLES: u64 = 1_000_000;

/// What one round knows of them.
pub(crate) struct Holes {
    /// The list is due once the receipts reach this sequence, even if the count has not changed.
    list_at: Option<u64>,
    search: Option<Search>,
}

impl Holes {
    pub fn unseen() -> Self {
        Self { list_at: Some(0), search: None }
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Asks for copies of the messages in new holes, under `tag`.
    pub(super) async fn restore(
        &mut self,
        store: &Store,
        stream: &Stream,
        row: &QueueRow,
        state: &StreamState,
        tag: i32,
        tally: &mut Tally,
    ) -> Result<(), Interruption> {
        // A later one may be that of a message whose receipt is still to come.
        let recorded_through = row.anchor().map_or(0, |anchor| anchor.sequence.unsigned_abs());
        let is_changed = |state: &StreamState| state.holes().cast_signed() != row.holes;
        if !is_changed(state) && (state.holes() > MOST_HOLES || self.list_at.is_none_or(|at| at > recorded_through)) {
            self.search = None;
            return Ok(());
        } else if state.holes() > MOST_HOLES {
            return note(store, row, state.holes(), state.holes(), tally).await;
        }

        let (state, mut holes) = stream.holes().await?;
        let (counted, is_miscounted) = (state.holes(), holes.len() as u64 != state.holes());
        let has_stale_marks = holes.len() as u64 > counted || holes.last() > Some(&state.last_seq);
        if has_stale_marks && self.list_at == Some(0) {
            tracing::warn!(
                queue = stream.queue,
                "NATS has stale marks of deleted messages, and is slow until it restarts"
            );
        }
        self.list_at = holes.iter().copied().find(|hole| is_miscounted && *hole > recorded_through);
        if !is_changed(&state) && !is_miscounted {
            self.search = None;
            return Ok(());
        }
        holes.retain(|hole| *hole <= state.last_seq);
        if is_changed(&state) && (holes.len() as u64) < counted {
            let search = self.search.get_or_insert_with(|| Search::among(state.first_seq..state.last_seq + 1));
            let next = async |from| Ok(stream.next_message(from, ">").await?.map(|message| message.sequence));
            if !search.go_on(&mut holes, state.first_seq, counted, next).await? {
                return Ok(());
            }
        }
        self.search = None;

        let not_found = counted.saturating_sub(holes.len() as u64);
        let for_later = holes.iter().filter(|hole| **hole > recorded_through).count() as u64;
        let due = holes.into_iter().filter(|hole| *hole <= recorded_through).map(u64::cast_signed);
        // The stream's first sequence can go back over what has been accounted for as its head.
        let due: Vec<_> = due.filter(|hole| *hole > row.accounted_through).collect();
        for some in due.chunks(HOLES_AT_ONCE) {
            tally.add(store.restore_holes(some, tag).await?);
        }
        note(store, row, counted.saturating_sub(for_later), not_found, tally).await
    }
}

/// Those of the new holes that were not found count as past saving.
async fn note(
    store: &Store,
    row: &QueueRow,
    holes: u64,
    not_found: u64,
    tally: &mut Tally,
) -> Result<(), Interruption> {
    let past_saving = (holes.cast_signed() - row.holes).clamp(0, not_found.cast_signed());
    store.note_holes(holes.cast_signed(), past_saving).await?;
    tally.add(Found { past_saving, ..Found::default() });
    Ok(())
}
