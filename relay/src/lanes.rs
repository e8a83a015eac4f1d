//! The order within a page: one message per aggregate in flight, because the broker can refuse one and store the next.

use std::collections::HashMap;

pub(crate) struct Lanes {
    /// The first message of each aggregate, as indexes into the page.
    pub heads: Vec<usize>,
    next: Vec<Option<usize>>,
}

impl Lanes {
    pub fn new(aggregates: impl ExactSizeIterator<Item = u64>) -> Self {
        let mut lanes = Self { heads: Vec::new(), next: vec![None; aggregates.len()] };
        let mut latest = HashMap::with_capacity(aggregates.len());
        for (index, aggregate) in aggregates.enumerate() {
            match latest.insert(aggregate, index) {
                Some(previous) => lanes.next[previous] = Some(index),
                None => lanes.heads.push(index),
            }
        }
        lanes
    }

    /// The message that may go once `index` is stored.
    pub fn after(&self, index: usize) -> Option<usize> {
        self.next[index]
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn each_lane_is_one_whole_aggregate_in_page_order(page in prop::collection::vec(0..6u64, 0..60)) {
            let lanes = Lanes::new(page.iter().copied());
            let mut seen = 0;
            for &head in &lanes.heads {
                let lane: Vec<_> = std::iter::successors(Some(head), |index| lanes.after(*index)).collect();
                prop_assert_eq!(&lane, &(0..page.len()).filter(|index| page[*index] == page[head]).collect::<Vec<_>>());
                seen += lane.len();
            }
            prop_assert_eq!(seen, page.len());
        }
    }
}
