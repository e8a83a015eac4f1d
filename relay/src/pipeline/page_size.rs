//! Decides how many rows and bytes one read may bring.
//!
//! Summing the sizes in SQL would make every read slower. So each row gets an equal share of the page's bytes instead.
//! A payload that is over its share ends the page, and the next page has fewer rows with larger shares.

use std::sync::atomic::{AtomicUsize, Ordering};

const MOST_ROWS: usize = 1000;
const MOST_BYTES: usize = 1 << 20;
/// The first page is short, so that queues which start together learn of each other before any has taken much memory.
const FIRST_ROWS: usize = 16;

/// The page size of one reader. `busy` counts the relay's readers that have a backlog, and they divide the limits among
/// them.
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

    /// A page of one row has no limit, so even the largest message is read in the end.
    pub fn largest_payload(&self) -> usize {
        if self.rows == 1 { usize::MAX } else { self.bytes / self.rows }
    }

    /// Sets the size of the next page from the last read. `largest` is its largest payload, including one that ended
    /// the page. `complete` says that it read all there was.
    pub fn observe(&mut self, largest: usize, complete: bool) {
        self.set_busy(!complete);
        let sharers = self.busy.load(Ordering::Relaxed).max(1);
        // A queue with no backlog keeps its pages short. Otherwise all queues could come out of an outage with full
        // pages at once.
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
