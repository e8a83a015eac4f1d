//! Looks for holes that a stream counts and does not list.
//!
//! NATS 2.9 lists only those within one of its files. It leaves out a file's first message once that is deleted, and
//! whatever is cut from a file's end.

use std::ops::Range;
use std::time::{Duration, Instant};

use jetbox_runtime::BrokerError;

/// Each can make the broker read a file. Together they hit every run of holes that is a 4,096th of the stream or longer.
const MOST_PROBES: usize = 8192;
/// The heartbeat waits for this. The next look goes on from there.
const TIME_IN_A_LOOK: Duration = Duration::from_secs(1);

pub(super) struct Search {
    /// How many holes the stream has.
    pub counted: u64,
    end: u64,
    untried: std::vec::IntoIter<u64>,
    runs: Vec<Range<u64>>,
}

impl Search {
    /// It tries the `likely` sequences first.
    pub fn new(sequences: Range<u64>, counted: u64, mut likely: Vec<u64>) -> Self {
        likely.retain(|sequence| sequences.contains(sequence));
        likely.extend(probes(sequences.clone()).take(MOST_PROBES));
        Self { counted, end: sequences.end, untried: likely.into_iter(), runs: Vec::new() }
    }

    /// Adds what it finds from the sequence `first` on to `holes`, which is in rising order, until there are `wanted`.
    /// `next` gives the sequence of the first message at or after another. Returns false if it needs more time.
    pub async fn go_on<F: Future<Output = Result<Option<u64>, BrokerError>>>(
        &mut self,
        holes: &mut Vec<u64>,
        first: u64,
        wanted: u64,
        next: impl Fn(u64) -> F,
    ) -> Result<bool, BrokerError> {
        let began = Instant::now();
        add(holes, self.runs.iter().cloned().flatten(), first);
        while (holes.len() as u64) < wanted {
            let is_open = |probe: &u64| *probe >= first && holes.binary_search(probe).is_err();
            let Some(probe) = self.untried.find(is_open) else { break };
            let end = next(probe).await?.unwrap_or(self.end);
            if end > probe {
                let mut start = first..probe;
                while !start.is_empty() {
                    let middle = u64::midpoint(start.start, start.end);
                    match next(middle).await? {
                        Some(message) if message < probe => start.start = message + 1,
                        _ => start.end = middle,
                    }
                }
                // A longer one is the stream's head, which has gone since the count.
                if end - start.start <= self.counted {
                    self.runs.push(start.start..end);
                    add(holes, start.start..end, first);
                }
            }
            if began.elapsed() > TIME_IN_A_LOOK {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn add(holes: &mut Vec<u64>, more: impl Iterator<Item = u64>, first: u64) {
    holes.extend(more.filter(|hole| *hole >= first));
    holes.sort();
    holes.dedup();
}

/// Each sequence once, at ever smaller distances.
fn probes(sequences: Range<u64>) -> impl Iterator<Item = u64> {
    let Range { start, end } = sequences;
    let strides = (0..u64::BITS - (end - start).leading_zeros()).rev().map(|power| 1 << power);
    strides.flat_map(move |stride| (stride..=end - start).step_by(2 * stride as usize).map(move |back| end - back))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::prelude::*;

    use super::*;

    const MILLIONS: Range<u64> = 1..10_000_001;

    /// Runs it on a stream that lacks these runs. Returns the holes that it knows in the end, and how often it asked.
    fn finish(mut search: Search, first: u64, lacking: &[Range<u64>], listed: &[u64]) -> (Vec<u64>, usize) {
        let (end, wanted, asked) = (search.end, search.counted, Cell::new(0));
        let next = |from: u64| {
            asked.set(asked.get() + 1);
            let next = lacking.iter().fold(from, |at, run| if run.contains(&at) { run.end } else { at });
            std::future::ready(Ok(Some(next).filter(|next| *next < end)))
        };
        loop {
            let mut holes = listed.to_vec();
            let look = search.go_on(&mut holes, first, wanted, next);
            if futures_util::FutureExt::now_or_never(look).unwrap().unwrap() {
                return (holes, asked.get());
            }
        }
    }

    proptest! {
        #[test]
        fn in_a_short_stream_every_hole_is_found(
            holes in prop::collection::btree_set(7..90u64, 0..80),
            listed in 0..5usize,
        ) {
            let holes = Vec::from_iter(holes);
            let runs = Vec::from_iter(holes.iter().map(|hole| *hole..hole + 1));
            let search = Search::new(7..90, holes.len() as u64, Vec::new());
            prop_assert_eq!(&finish(search, 7, &runs, &holes[..listed.min(holes.len())]).0, &holes);
        }

        #[test]
        fn in_a_long_stream_a_run_of_a_4096th_is_found(length in 4096..10_000_000u64, place in 0.0..1.0f64) {
            let size = length.div_ceil(4096);
            let start = 1 + ((length - size) as f64 * place) as u64;
            let (run, search) = (start..start + size, Search::new(1..length + 1, size, Vec::new()));
            prop_assert_eq!(finish(search, 1, std::slice::from_ref(&run), &[]).0, Vec::from_iter(run));
        }
    }

    #[test]
    fn one_hole_among_millions_is_given_up_unless_it_is_among_the_likely() {
        let hole = 1_234_566..1_234_567;
        let lacking = std::slice::from_ref(&hole);
        assert_eq!(finish(Search::new(MILLIONS, 1, Vec::new()), 1, lacking, &[]), (Vec::new(), MOST_PROBES));
        let (holes, asked) = finish(Search::new(MILLIONS, 1, vec![0, 77, hole.start]), 1, lacking, &[]);
        assert!(holes == [hole.start] && asked < 30, "{holes:?}, after {asked} lookups");
    }

    #[test]
    fn a_stream_that_is_purged_meanwhile_is_not_taken_for_holes() {
        assert_eq!(finish(Search::new(MILLIONS, 5, Vec::new()), 1, &[MILLIONS], &[]).0, [0; 0]);
    }
}
