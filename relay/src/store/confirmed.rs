use crate::wire::Anchor;

/// The broker's answers to one or more pages.
#[derive(Default)]
pub(crate) struct Confirmed {
    pub receipts: Receipts,
    /// Of messages that had one already.
    pub replays: Receipts,
    pub failures: Vec<Refused>,
    /// Confirmed messages that `anchor` does not vouch for.
    pub to_verify: Vec<Anchor>,
    pub anchor: Option<Anchor>,
    pub floor: Option<i64>,
    /// Whether all of a page was stored.
    pub has_whole_page: bool,
}

/// The three lists run in step.
#[derive(Default)]
pub(crate) struct Receipts {
    pub positions: Vec<i64>,
    pub sequences: Vec<i64>,
    pub tags: Vec<i32>,
}

/// A message that the broker can never take.
pub(crate) struct Refused {
    pub position: i64,
    pub is_replay: bool,
    pub reason: String,
}

impl Receipts {
    pub fn push(&mut self, position: i64, sequence: i64, tag: i32) {
        self.positions.push(position);
        self.sequences.push(sequence);
        self.tags.push(tag);
    }

    fn absorb(&mut self, later: Self) {
        self.positions.extend(later.positions);
        self.sequences.extend(later.sequences);
        self.tags.extend(later.tags);
    }
}

impl Confirmed {
    pub fn absorb(&mut self, later: Self) {
        self.receipts.absorb(later.receipts);
        self.replays.absorb(later.replays);
        self.failures.extend(later.failures);
        self.to_verify.extend(later.to_verify);
        self.anchor = later.anchor;
        self.floor = later.floor.or(self.floor);
        self.has_whole_page |= later.has_whole_page;
    }
}
