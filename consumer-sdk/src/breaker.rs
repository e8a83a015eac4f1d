//! Tells a broken dependency from a bad message: only the first makes many different aggregates fail in a row.
//!
//! While the breaker is open, its handler takes one message at a time, with a growing pause, and failures do not count
//! towards the attempt limit. One success closes it.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::MutexGuard;

const AGGREGATES_TO_OPEN: usize = 10;
/// The pause grows this slowly because only the messages further on can show whether a long run of bad ones is over.
const PAUSE_PER_FAILURE: Duration = Duration::from_micros(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Breaker {
    streak: Mutex<Streak>,
    probe: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Streak {
    aggregates: Vec<u64>,
    failures: u32,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.pause().is_some()
    }

    fn pause(&self) -> Option<Duration> {
        let streak = self.streak.lock().unwrap();
        let pause = PAUSE_PER_FAILURE.saturating_mul(streak.failures).min(LONGEST_PAUSE);
        (streak.aggregates.len() >= AGGREGATES_TO_OPEN).then_some(pause)
    }

    /// Returns whether this closed it.
    pub fn succeeded(&self) -> bool {
        std::mem::take(&mut *self.streak.lock().unwrap()).aggregates.len() >= AGGREGATES_TO_OPEN
    }

    /// Returns whether this opened it.
    pub fn failed(&self, aggregate: u64) -> bool {
        let mut streak = self.streak.lock().unwrap();
        streak.failures = streak.failures.saturating_add(1);
        let is_new = streak.aggregates.len() < AGGREGATES_TO_OPEN && !streak.aggregates.contains(&aggregate);
        if is_new {
            streak.aggregates.push(aggregate);
        }
        is_new && streak.aggregates.len() == AGGREGATES_TO_OPEN
    }

    /// Waits for the turn to probe, which lasts as long as the guard. `None` if the breaker has closed meanwhile.
    pub async fn turn(&self) -> Option<MutexGuard<'_, ()>> {
        let turn = self.probe.lock().await;
        tokio::time::sleep(self.pause()?).await;
        Some(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_bad_aggregates_never_open_it() {
        let breaker = Breaker::default();
        assert!((0..1000).all(|attempt| !breaker.failed(attempt % 9)));
        assert!(!breaker.is_open());
    }

    #[test]
    fn many_aggregates_in_a_row_open_it_until_one_succeeds() {
        let breaker = Breaker::default();
        assert_eq!((0..100_000).filter(|aggregate| breaker.failed(*aggregate)).collect::<Vec<_>>(), [9]);
        assert_eq!(breaker.pause(), Some(LONGEST_PAUSE));
        assert!(breaker.succeeded());
        assert!(!breaker.is_open());
    }
}
