use jetbox_runtime::log::Heads;

use crate::wire::{Anchor, Outbound};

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
    /// Once this is recorded.
    pub heads: Heads,
    /// Whether all of a page was stored.
    pub has_whole_page: bool,
}

/// The lists run in step, in the order of the numbers.
#[derive(Clone, Default)]
pub(crate) struct Receipts {
    pub positions: Vec<i64>,
    pub sequences: Vec<i64>,
    pub tags: Vec<i32>,
    pub numbers: Vec<i64>,
    pub hashes: Vec<i64>,
}

/// A message that the broker can never take.
pub(crate) struct Refused {
    pub position: i64,
    pub is_replay: bool,
    pub reason: String,
}

impl Receipts {
    pub fn push(&mut self, message: &Outbound, number: i64, sequence: i64) {
        self.positions.push(message.position);
        self.sequences.push(sequence);
        self.tags.push(message.tag);
        self.numbers.push(number);
        self.hashes.push(message.hash.into());
    }

    /// Those at the indexes that are `wanted`.
    pub fn only(&self, wanted: impl Fn(usize) -> bool) -> Self {
        let indexes = Vec::from_iter((0..self.positions.len()).filter(|index| wanted(*index)));
        let of = |list: &[i64]| indexes.iter().map(|index| list[*index]).collect();
        let tags = indexes.iter().map(|index| self.tags[*index]).collect();
        Self {
            positions: of(&self.positions),
            sequences: of(&self.sequences),
            tags,
            numbers: of(&self.numbers),
            hashes: of(&self.hashes),
        }
    }

    fn absorb(&mut self, later: Self) {
        self.positions.extend(later.positions);
        self.sequences.extend(later.sequences);
        self.tags.extend(later.tags);
        self.numbers.extend(later.numbers);
        self.hashes.extend(later.hashes);
    }
}

impl Confirmed {
    pub fn absorb(&mut self, later: Self) {
        self.receipts.absorb(later.receipts);
        self.replays.absorb(later.replays);
        self.failures.extend(later.failures);
        self.to_verify.extend(later.to_verify);
        self.anchor = later.anchor;
        self.heads = later.heads;
        self.floor = later.floor.or(self.floor);
        self.has_whole_page |= later.has_whole_page;
    }
}
