//! Looks for holes that a stream counts and does not list, as NATS 2.9 does with what is cut from the end of a file.

use std::ops::Range;
use std::time::{Duration, Instant};

use jetbox_runtime::BrokerError;

/// Each can make the broker read a file. Together they hit every run of holes that is a 4,096th of the stream or longer.
const MOST_PROBES: usize = 8192;
/// The heartbeat waits for this. The next look goes on from there.
const TIME_IN_A_LOOK: Duration = Duration::from_secs(1);

pub(super) struct Search {
    sequences: Range<u64>,
    probes: usize,
    runs: Vec<Range<u64>>,
}

impl Search {
    pub fn among(sequences: Range<u64>) -> Self {
        Self { sequences, probes: 0, runs: Vec::new() }
    }

    /// Adds what it finds to `holes`, which is in rising order, until there are `counted` from the sequence `first` on.
    /// `next` gives the sequence of the first message at or after another. Returns false if it needs more time.
    pub async fn go_on<F: Future<Output = Result<Option<u64>, BrokerError>>>(
        &mut self,
        holes: &mut Vec<u64>,
        first: u64,
        counted: u64,
        next: impl Fn(u64) -> F,
    ) -> Result<bool, BrokerError> {
        let began = Instant::now();
        add(holes, self.runs.iter().cloned().flatten(), first);
        for probe in probes(self.sequences.clone()).take(MOST_PROBES).skip(self.probes) {
            if holes.len() as u64 >= counted {
                break;
            } else if began.elapsed() > TIME_IN_A_LOOK {
                return Ok(false);
            }
            self.probes += 1;
            if probe < first || holes.binary_search(&probe).is_ok() {
                continue;
            }
            let end = next(probe).await?.unwrap_or(self.sequences.end);
            if end > probe {
                let mut start = first..probe;
                while !start.is_empty() {
                    let middle = u64::midpoint(start.start, start.end);
                    match next(middle).await? {
                        Some(message) if message < probe => start.start = message + 1,
                        _ => start.end = middle,
                    }
                }
                self.runs.push(start.start..end);
                add(holes, start.start..end, first);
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

/// Each sequence once, at ever smaller distances. The newest come first, for those are the ones that a crash takes.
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

    /// The holes that it knows in the end, and how often it asked.
    fn search(sequences: Range<u64>, runs: &[Range<u64>], listed: &[u64]) -> (Vec<u64>, usize) {
        let (counted, asked) = (runs.iter().map(|run| run.end - run.start).sum(), Cell::new(0));
        let next = |from: u64| {
            asked.set(asked.get() + 1);
            let next = runs.iter().fold(from, |at, run| if run.contains(&at) { run.end } else { at });
            std::future::ready(Ok(Some(next).filter(|next| *next < sequences.end)))
        };
        let mut search = Search::among(sequences.clone());
        loop {
            let mut holes = listed.to_vec();
            let look = search.go_on(&mut holes, sequences.start, counted, next);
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
            prop_assert_eq!(&search(7..90, &runs, &holes[..listed.min(holes.len())]).0, &holes);
        }

        #[test]
        fn in_a_long_stream_a_run_of_a_4096th_is_found(length in 4096..10_000_000u64, place in 0.0..1.0f64) {
            let size = length.div_ceil(4096);
            let start = 1 + ((length - size) as f64 * place) as u64;
            let run = start..start + size;
            prop_assert_eq!(search(1..length + 1, std::slice::from_ref(&run), &[]).0, Vec::from_iter(run));
        }
    }

    #[test]
    fn the_search_for_one_message_among_millions_is_given_up() {
        let run = 1_234_566..1_234_567;
        assert_eq!(search(1..10_000_001, &[run], &[]), (Vec::new(), MOST_PROBES));
    }
}
