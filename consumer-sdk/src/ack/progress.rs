//! How far a partition is settled, while its messages finish in any order.

use std::collections::BTreeMap;

use crate::inbound::Mark;

#[derive(Debug)]
pub(crate) struct Progress {
    read: Mark,
    /// For each unsettled message's sequence, the mark that had been read just before it.
    unsettled: BTreeMap<u64, Mark>,
}

impl Progress {
    pub fn after(start: Mark) -> Self {
        Self { read: start, unsettled: BTreeMap::new() }
    }

    /// Every message of the partition up to this mark has been delivered.
    pub fn read(&self) -> Mark {
        self.read
    }

    /// Every message of the partition up to this mark is settled.
    pub fn settled(&self) -> Mark {
        self.unsettled.first_key_value().map_or(self.read, |(_, before)| *before)
    }

    /// The mark that had been read just before this unsettled message.
    pub fn before(&self, sequence: u64) -> Mark {
        self.unsettled[&sequence]
    }

    /// Counts a delivery. Returns false, and changes nothing, if its sequence is not above the last one.
    #[must_use]
    pub fn deliver(&mut self, mark: Mark) -> bool {
        let rises = mark.sequence > self.read.sequence;
        if rises {
            self.unsettled.insert(mark.sequence, std::mem::replace(&mut self.read, mark));
        }
        rises
    }

    /// Returns false if the message was settled already.
    pub fn settle(&mut self, sequence: u64) -> bool {
        self.unsettled.remove(&sequence).is_some()
    }

    /// Moves on to `to`, where the caller knows that no message after `from` is this partition's. It does nothing if
    /// a delivery has come since the caller read `from`.
    pub fn skip(&mut self, from: Mark, to: Mark) {
        if self.read == from && to.sequence > from.sequence {
            self.read = to;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mark(sequence: u64) -> Mark {
        Mark { sequence, stored_at_nanos: Some(sequence.cast_signed()) }
    }

    proptest! {
        #[test]
        fn the_settled_mark_never_passes_an_unsettled_message(order in Just(Vec::from_iter(1..40u64)).prop_shuffle()) {
            let mut progress = Progress::after(mark(0));
            (1..40).for_each(|number| assert!(progress.deliver(mark(number * 3))));
            for (done, number) in order.iter().enumerate() {
                let lowest = order[done..].iter().min().unwrap();
                prop_assert_eq!(progress.settled(), mark((lowest - 1) * 3));
                progress.settle(number * 3);
            }
            prop_assert_eq!(progress.settled(), mark(39 * 3));
        }
    }

    #[test]
    fn a_sequence_that_does_not_rise_is_refused() {
        let mut progress = Progress::after(mark(0));
        progress.skip(mark(0), mark(9));
        assert!(!progress.deliver(mark(9)));
        assert!(progress.deliver(mark(10)));
    }
}
