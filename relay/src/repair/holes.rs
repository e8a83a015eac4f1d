//! Accounts for the sequences between the stream's ends that have no message to read.
//!
//! The stream counts them and lists them. On NATS 2.9 either can fall short: see [`Search`] for the list. Once a file
//! has been cut short, the count misses a message that is stored where a deleted one was, and is hidden by its mark.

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

/// One look at the stream.
pub(super) struct Look<'a> {
    pub store: &'a Store,
    pub stream: &'a Stream,
    pub row: &'a QueueRow,
    /// For the copies that it asks for.
    pub tag: i32,
    pub tally: &'a mut Tally,
}

impl Holes {
    pub fn unseen() -> Self {
        Self { list_at: Some(0), search: None }
    }

    pub fn is_searching(&self) -> bool {
        self.search.is_some()
    }

    /// Asks for copies of the messages in new holes.
    pub(super) async fn restore(&mut self, mut look: Look<'_>, state: &StreamState) -> Result<(), Interruption> {
        let (row, recorded_through, earlier) = (look.row, look.recorded_through(), self.search.take());
        let is_changed = |state: &StreamState| state.holes().cast_signed() != row.holes;
        let is_due = earlier.is_some() || self.list_at.is_some_and(|at| at <= recorded_through);
        if !is_changed(state) && (!is_due || state.holes() > MOST_HOLES) {
            return Ok(());
        } else if state.holes() > MOST_HOLES {
            let holes = state.holes().cast_signed();
            return look.note(holes, row.unfound_holes + (holes - row.holes).max(0)).await;
        }

        let (state, mut holes) = look.stream.holes().await?;
        let (counted, is_miscounted) = (state.holes(), holes.len() as u64 != state.holes());
        let has_stale_marks = holes.len() as u64 > counted || holes.last() > Some(&state.last_seq);
        if has_stale_marks && self.list_at == Some(0) {
            let queue = &look.stream.queue;
            tracing::warn!(queue, "NATS has stale marks of deleted messages, which hide new ones; restart it");
        }
        self.list_at = holes.iter().copied().find(|hole| is_miscounted && *hole > recorded_through);
        if !is_changed(&state) && !is_miscounted && row.unfound_holes == 0 {
            return Ok(());
        }
        holes.retain(|hole| *hole <= state.last_seq);

        // Those that have been given up are not looked for, or counted as lost, again.
        let wanted = counted.saturating_sub(row.unfound_holes.unsigned_abs());
        if (holes.len() as u64) < wanted {
            let search = match earlier.filter(|search| search.counted == counted) {
                Some(search) => self.search.insert(search),
                None => {
                    look.ask_for_copies(&holes).await?;
                    self.search.insert(look.begin_search(&state).await?)
                }
            };
            if !look.go_on(search, &state, &mut holes, wanted).await? {
                return Ok(());
            }
            self.search = None;
        }
        look.ask_for_copies(&holes).await?;
        let for_later = holes.iter().filter(|hole| **hole > recorded_through).count() as u64;
        let unfound = counted.saturating_sub(holes.len() as u64);
        look.note(counted.saturating_sub(for_later).cast_signed(), unfound.cast_signed()).await
    }
}

impl Look<'_> {
    /// A later hole may be that of a message whose receipt is still to come.
    fn recorded_through(&self) -> u64 {
        self.row.anchor().map_or(0, |anchor| anchor.sequence.unsigned_abs())
    }

    async fn ask_for_copies(&mut self, holes: &[u64]) -> sqlx::Result<()> {
        // The stream's first sequence can go back over what has been accounted for as its head.
        let due = self.row.accounted_through + 1..=self.recorded_through().cast_signed();
        let holes: Vec<_> = holes.iter().map(|hole| hole.cast_signed()).filter(|hole| due.contains(hole)).collect();
        for some in holes.chunks(HOLES_AT_ONCE) {
            self.tally.add(self.store.restore_holes(some, self.tag).await?);
        }
        Ok(())
    }

    async fn begin_search(&self, state: &StreamState) -> sqlx::Result<Search> {
        let mut likely = self.store.known_holes(MOST_HOLES.cast_signed()).await?;
        likely.push(self.row.accounted_through);
        let likely = likely.into_iter().map(i64::unsigned_abs).collect();
        Ok(Search::new(state.first_seq..state.last_seq + 1, state.holes(), likely))
    }

    /// Whether the search has ended, and what it has added to `holes` can be trusted.
    async fn go_on(
        &self,
        search: &mut Search,
        state: &StreamState,
        holes: &mut Vec<u64>,
        wanted: u64,
    ) -> Result<bool, Interruption> {
        let next = async |from| Ok(self.stream.next_message(from, ">").await?.map(|message| message.sequence));
        let has_ended = search.go_on(holes, state.first_seq, wanted, next).await?;
        // What has expired or been purged meanwhile looks like a hole too.
        let is_same =
            |now: &StreamState| now.holes() == state.holes() && holes.first().is_none_or(|hole| *hole >= now.first_seq);
        Ok(has_ended && self.stream.info().await?.is_some_and(|now| is_same(&now.state)))
    }

    /// A rise in the `unfound` holes counts as past saving.
    async fn note(&mut self, holes: i64, unfound: i64) -> Result<(), Interruption> {
        let past_saving = (unfound - self.row.unfound_holes).max(0);
        self.store.note_holes(holes, unfound, past_saving).await?;
        self.tally.add(Found { past_saving, ..Found::default() });
        Ok(())
    }
}
