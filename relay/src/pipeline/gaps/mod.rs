//! Tracks which positions may still turn out to hold a message.
//!
//! Transactions commit out of position order, so a hole under the highest position seen is either a rollback or a
//! commit that is yet to come. Time cannot tell which; only the end of every transaction that could fill it can.
//!
//! One old transaction therefore keeps the gap of every later rollback open, and reading them all again and again would
//! be slow. But a gap that was found empty stays empty until a transaction that could fill it ends. So such gaps become
//! *dormant*: reads skip them, and watch those transactions instead.

use crate::store::Snapshot;

#[derive(Debug, Clone, Copy)]
struct Gap {
    first: i64,
    last: i64,
    /// A transaction id taken after the gap was noticed. Whoever drew these positions has a lower one.
    marker: Option<i64>,
}

#[derive(Debug, Clone, Copy)]
struct Limits {
    /// Gaps become dormant only if at least this many are open. Fewer cost a read too little to matter.
    fewest_dormant: usize,
    /// Waking a gap wastes a read, so gaps become dormant only after this many reads that were not wasted.
    reads_before_dormant: u32,
    gaps_in_a_read: usize,
}

const LIMITS: Limits = Limits { fewest_dormant: 32, reads_before_dormant: 8, gaps_in_a_read: 10_000 };

/// Positions and markers both rise through `dormant`, and go on rising through `open`.
#[derive(Debug)]
pub(crate) struct Gaps {
    highest: i64,
    dormant: Vec<Gap>,
    /// Every transaction that could fill a dormant gap, in rising order.
    watched: Vec<i64>,
    open: Vec<Gap>,
    reads: u32,
    limits: Limits,
}

/// What one statement saw of [`Gaps::ranges`].
pub(crate) struct Found<'a> {
    /// In rising order.
    pub positions: &'a [i64],
    /// False if the page filled up, in which case nothing past its last position was looked at.
    pub complete: bool,
    pub snapshot: &'a Snapshot,
}

#[derive(Debug, PartialEq)]
#[must_use]
pub(crate) enum Verdict {
    /// A dormant gap may have been filled, so this read must be thrown away. Publishing its messages could reorder an
    /// aggregate.
    Void,
    MoreToRead,
    CaughtUp,
}

impl Gaps {
    pub fn above(floor: i64) -> Self {
        Self { highest: floor, dormant: Vec::new(), watched: Vec::new(), open: Vec::new(), reads: 0, limits: LIMITS }
    }

    /// The first and last position of every range that a read must cover. Leaving one out can reorder an aggregate.
    pub fn ranges(&self) -> (Vec<i64>, Vec<i64>) {
        let all = self.open.iter().map(|gap| (gap.first, gap.last)).chain([(self.highest + 1, i64::MAX)]);
        all.take(self.limits.gaps_in_a_read).unzip()
    }

    pub fn has_none(&self) -> bool {
        self.dormant.is_empty() && self.open.is_empty()
    }

    /// Whether the next read must take a transaction id, as the marker of the newest gaps.
    pub fn wants_marker(&self) -> bool {
        self.open.last().is_some_and(|gap| gap.marker.is_none())
    }

    /// Every message up to here has been read.
    pub fn floor(&self) -> i64 {
        self.dormant.first().or(self.open.first()).map_or(self.highest, |gap| gap.first - 1)
    }

    /// Updates the gaps with the result of a read.
    pub fn observe(&mut self, seen: &Found) -> Verdict {
        let snapshot = seen.snapshot;
        if let Some(&ended) = self.watched.iter().find(|id| snapshot.running.binary_search(id).is_err()) {
            self.wake(ended, snapshot);
            return Verdict::Void;
        }
        let end_of_ranges = self.open.get(self.limits.gaps_in_a_read - 1).map_or(i64::MAX, |gap| gap.last);
        let covered = if seen.complete { end_of_ranges } else { seen.positions.last().copied().unwrap_or(0) };
        self.fill_and_close(seen, covered);
        self.reads = self.reads.saturating_add(1);
        let is_due = self.reads >= self.limits.reads_before_dormant && self.open.len() >= self.limits.fewest_dormant;
        if is_due || end_of_ranges < i64::MAX {
            self.make_dormant(covered, snapshot);
        }
        if covered == i64::MAX { Verdict::CaughtUp } else { Verdict::MoreToRead }
    }

    /// Removes the positions that were found from the gaps, closes the gaps that are proven empty, and adds new ones.
    /// The read looked at positions up to `covered`.
    fn fill_and_close(&mut self, seen: &Found, covered: i64) {
        let mut found = seen.positions.iter().copied().peekable();
        let mut open = Vec::with_capacity(self.open.len());
        for gap in &self.open {
            let marker = gap.marker.or(seen.snapshot.marker);
            let proven = marker.is_some_and(|marker| seen.snapshot.all_ended_below(marker));
            let mut keep = |first, last| {
                if first <= last && !(proven && last <= covered) {
                    open.push(Gap { first, last, marker });
                }
            };
            let mut first = gap.first;
            while let Some(position) = found.next_if(|position| *position <= gap.last) {
                keep(first, position - 1);
                first = position + 1;
            }
            keep(first, gap.last);
        }
        for position in found {
            if position > self.highest + 1 {
                open.push(Gap { first: self.highest + 1, last: position - 1, marker: None });
            }
            self.highest = position;
        }
        self.open = open;
    }

    /// A gap becomes dormant if this read found it empty, and its snapshot lists every transaction that could fill it.
    fn make_dormant(&mut self, covered: i64, snapshot: &Snapshot) {
        let qualifies = |gap: &Gap| gap.last <= covered && gap.marker.is_some_and(|marker| marker <= snapshot.horizon);
        self.dormant.extend(self.open.drain(..self.open.partition_point(qualifies)));
        self.watch(snapshot);
    }

    /// Makes reads cover again the dormant gaps that the transaction `ended` could have filled.
    fn wake(&mut self, ended: i64, snapshot: &Snapshot) {
        let woken = self.dormant.split_off(self.dormant.partition_point(|gap| gap.marker <= Some(ended)));
        self.open.splice(..0, woken);
        self.watch(snapshot);
    }

    fn watch(&mut self, snapshot: &Snapshot) {
        let marker = self.dormant.last().and_then(|gap| gap.marker);
        self.watched = snapshot.running.iter().copied().take_while(|id| Some(*id) < marker).collect();
        self.reads = 0;
    }
}

#[cfg(test)]
mod tests;
