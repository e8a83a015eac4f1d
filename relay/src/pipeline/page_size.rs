//! How much one read may bring. Summing sizes in SQL would cost every row a sort, so each row gets an equal part of
//! the bytes instead, and a payload over its part ends the page and makes the next one shorter.

use std::sync::atomic::{AtomicUsize, Ordering};

const MOST_ROWS: usize = 1000;
const MOST_BYTES: usize = 1 << 20;
/// Short, so that queues that start together learn of each other before any has taken much.
const FIRST_ROWS: usize = 16;

/// One reader's. While it has a backlog it counts itself in `busy`, and the busy ones divide the limits among them.
pub(crate) struct PageSize<'a> {
    rows: usize,
    bytes: usize,
    busy: &'a AtomicUsize,
    is_busy: bool,
}

impl<'a> PageSize<'a> {
    pub fn new(busy: &'a AtomicUsize) -> Self {
        Self { rows: FIRST_ROWS, bytes: FIRST_ROWS * (MOST_BYTES / MOST_ROWS), busy, is_busy: false }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// A single row has no limit, so every message is read in the end.
    pub fn largest_payload(&self) -> usize {
        if self.rows == 1 { usize::MAX } else { self.bytes / self.rows }
    }

    /// `largest` counts the payload that ended the page, if one did.
    pub fn observe(&mut self, largest: usize, complete: bool) {
        self.set_busy(!complete);
        let sharers = self.busy.load(Ordering::Relaxed).max(1);
        // A quiet queue has short pages, or all queues could come back from an outage with full ones.
        let wanted = if complete { self.rows.min(FIRST_ROWS * 8) } else { self.rows * 2 };
        self.bytes = MOST_BYTES / sharers;
        self.rows = wanted.min(MOST_ROWS / sharers).min(self.bytes / largest.max(1)).max(1);
    }

    fn set_busy(&mut self, is_busy: bool) {
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => drop(self.busy.fetch_add(1, Ordering::Relaxed)),
            (true, false) => drop(self.busy.fetch_sub(1, Ordering::Relaxed)),
            _ => {}
        }
    }
}

impl Drop for PageSize<'_> {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_payload_that_ended_a_page_fits_the_next_and_no_page_passes_its_share(
            reads in prop::collection::vec((0..27u32, 0..1000usize, any::<bool>()), 1..50),
            others in 0..2000usize,
        ) {
            let busy = AtomicUsize::new(others);
            let mut size = PageSize::new(&busy);
            for (magnitude, more, complete) in reads {
                let largest = (1 << magnitude) + more;
                size.observe(largest, complete);
                prop_assert!(size.largest_payload() >= largest);
                prop_assert!(size.rows() == 1 || size.rows() * size.largest_payload() <= MOST_BYTES / others.max(1));
            }
            drop(size);
            prop_assert_eq!(busy.into_inner(), others);
        }
    }

    #[test]
    fn a_backlog_of_small_messages_soon_gets_full_pages_again() {
        let busy = AtomicUsize::new(0);
        let mut size = PageSize::new(&busy);
        size.observe(MOST_BYTES, false);
        (0..10).for_each(|_| size.observe(400, false));
        assert_eq!(size.rows(), MOST_ROWS);
    }
}
