//! Tells a broken dependency from a bad message: only the first makes many different aggregates fail in a row.
//!
//! While a handler's breaker is open, it gets one message at a time, as a probe, with a growing pause between them, and
//! failures do not count towards the attempt limit. One success closes it. Only the messages further on can show that
//! a long run of bad ones is over, so those that find no probe free are parked untried, up to a limit.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use jetbox_runtime::internal::delay;

const AGGREGATES_TO_OPEN: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Past this many, the rest of an outage waits on the stream and not in the database.
const LOOK_AHEAD: u32 = 20_000;

#[derive(Default)]
pub(crate) struct Breaker(Mutex<Streak>);

#[derive(Default)]
struct Streak {
    aggregates: Vec<u64>,
    failed_probes: u32,
    probing: bool,
    next_probe: Option<Instant>,
    passed_over: u32,
}

impl Streak {
    fn is_open(&self) -> bool {
        self.aggregates.len() >= AGGREGATES_TO_OPEN
    }

    fn wants_probe(&self) -> bool {
        !self.probing && self.next_probe.is_none_or(|time| time <= Instant::now())
    }
}

/// Lets one message through. If it is a probe, no other goes until it is dropped.
pub(crate) struct Pass<'a>(Option<&'a Breaker>);

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if let Some(breaker) = self.0 {
            breaker.0.lock().unwrap().probing = false;
        }
    }
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.0.lock().unwrap().is_open()
    }

    pub fn wants_probe(&self) -> bool {
        let streak = self.0.lock().unwrap();
        streak.is_open() && streak.wants_probe()
    }

    pub fn admit(&self) -> Option<Pass<'_>> {
        let mut streak = self.0.lock().unwrap();
        if !streak.is_open() {
            return Some(Pass(None));
        }
        streak.wants_probe().then(|| {
            streak.probing = true;
            Pass(Some(self))
        })
    }

    /// Whether one more message may be parked untried.
    pub fn may_pass_over(&self) -> bool {
        let mut streak = self.0.lock().unwrap();
        streak.passed_over = streak.passed_over.saturating_add(1);
        streak.passed_over <= LOOK_AHEAD
    }

    /// Returns whether this closed it.
    pub fn succeeded(&self) -> bool {
        std::mem::take(&mut *self.0.lock().unwrap()).is_open()
    }

    /// Returns whether this opened it.
    pub fn failed(&self, aggregate: u64) -> bool {
        let mut streak = self.0.lock().unwrap();
        if streak.is_open() {
            streak.failed_probes = streak.failed_probes.saturating_add(1);
            streak.next_probe = Some(Instant::now() + delay(FIRST_PAUSE, LONGEST_PAUSE, streak.failed_probes));
            return false;
        }
        if !streak.aggregates.contains(&aggregate) {
            streak.aggregates.push(aggregate);
        }
        streak.is_open()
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
    fn many_aggregates_in_a_row_open_it_to_one_probe_at_a_time_until_one_succeeds() {
        let breaker = Breaker::default();
        assert_eq!((0..10).filter(|aggregate| breaker.failed(*aggregate)).collect::<Vec<_>>(), [9]);
        let probe = breaker.admit();
        assert!(probe.is_some() && breaker.admit().is_none());
        drop(probe);
        assert!(breaker.wants_probe());
        assert_eq!((0..30_000).filter(|_| breaker.may_pass_over()).count(), 20_000);
        assert!(breaker.succeeded());
        assert!(!breaker.is_open() && breaker.may_pass_over());
    }
}
