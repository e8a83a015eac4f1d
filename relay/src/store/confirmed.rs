use crate::wire::Anchor;

/// The broker's answers to one or more pages. The first three lists run in step.
#[derive(Default)]
pub(crate) struct Confirmed {
    pub positions: Vec<i64>,
    pub sequences: Vec<i64>,
    pub tags: Vec<i32>,
    /// The position and the reason of each message that the broker can never take.
    pub failures: Vec<(i64, String)>,
    /// Confirmed messages that `anchor` does not vouch for.
    pub to_verify: Vec<Anchor>,
    pub anchor: Option<Anchor>,
    pub floor: Option<i64>,
}

impl Confirmed {
    pub fn push(&mut self, position: i64, sequence: i64, tag: i32) {
        self.positions.push(position);
        self.sequences.push(sequence);
        self.tags.push(tag);
    }

    pub fn absorb(&mut self, later: Self) {
        self.positions.extend(later.positions);
        self.sequences.extend(later.sequences);
        self.tags.extend(later.tags);
        self.failures.extend(later.failures);
        self.to_verify.extend(later.to_verify);
        self.anchor = later.anchor;
        self.floor = later.floor.or(self.floor);
    }
}
