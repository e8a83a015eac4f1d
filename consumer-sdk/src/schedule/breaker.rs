//! Tells an outage of something that a handler needs from bad messages.
//!
//! When a handler fails for many different aggregates in a row, its breaker opens. Every message still gets its first
//! try, because only that finds a good one among bad ones. But failures no longer count towards the attempt limit, and
//! retries become probes, which go one at a time with a growing pause. One success closes the breaker.
//!
//! A message that fails again after the handler has worked for another is itself the cause, so that always counts.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jetbox_runtime::internal::delay;

const AGGREGATES_TO_OPEN: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A target that has not been tried for this long may be back.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);

/// One for each handler. They outlive a lost database session, as an outage does.
pub(crate) struct Breakers(Vec<Mutex<Breaker>>);

pub(crate) struct Breaker {
    /// For how long failures may go uncounted.
    outage_limit: Duration,
    /// When the latest attempt that succeeded began.
    worked_at: Option<Instant>,
    /// The aggregates that have failed since.
    failed: Vec<u64>,
    outage: Option<Outage>,
    unreachable: Option<Unreachable>,
}

/// No message has got as far as the target of `jetbox-push`, from the first of these times to the second.
pub(crate) struct Unreachable {
    pub since: Instant,
    tried_at: Instant,
    pub error: String,
}

pub(crate) struct Outage {
    pub since: Instant,
    /// The failure that opened the breaker.
    pub error: String,
    failed_probes: u32,
    next_probe: Instant,
}

impl Breakers {
    pub fn new(handlers: usize, outage_limit: Duration) -> Self {
        let closed = || {
            Mutex::new(Breaker { outage_limit, worked_at: None, failed: Vec::new(), outage: None, unreachable: None })
        };
        Self(std::iter::repeat_with(closed).take(handlers).collect())
    }

    pub fn of(&self, handler: usize) -> MutexGuard<'_, Breaker> {
        self.0[handler].lock().unwrap()
    }
}

impl Breaker {
    /// `Some` while it is open.
    pub fn outage(&self, now: Instant) -> Option<&Outage> {
        self.outage.as_ref().filter(|outage| now - outage.since < self.outage_limit)
    }

    pub fn unreachable(&self, now: Instant) -> Option<&Unreachable> {
        self.unreachable.as_ref().filter(|unreachable| now - unreachable.tried_at < UNREACHABLE_FOR)
    }

    /// Returns whether that is news.
    pub fn could_not_reach(&mut self, error: &str, now: Instant) -> bool {
        let since = self.unreachable.as_ref().map_or(now, |earlier| earlier.since);
        self.unreachable.replace(Unreachable { since, tried_at: now, error: error.to_owned() }).is_none()
    }

    /// The target has taken a request, whatever came of it. Returns whether that is news.
    pub fn reached(&mut self) -> bool {
        self.unreachable.take().is_some()
    }

    fn has_worked_since(&self, failed_at: Option<Instant>) -> bool {
        failed_at.is_some() && self.worked_at > failed_at
    }

    /// If the retry of a message that last failed at this time would be a probe, when that may begin.
    pub fn next_probe(&self, failed_at: Option<Instant>, now: Instant) -> Option<Instant> {
        let outage = self.outage(now).filter(|_| failed_at.is_some() && !self.has_worked_since(failed_at));
        outage.map(|outage| outage.next_probe)
    }

    /// Returns whether this closed it.
    pub fn succeeded(&mut self, began: Instant) -> bool {
        self.worked_at = self.worked_at.max(Some(began));
        self.failed.clear();
        self.outage.take().is_some()
    }

    /// Returns whether the failure counts. `failed_at` is when the message last failed before.
    pub fn failed(&mut self, aggregate: u64, failed_at: Option<Instant>, error: &str, now: Instant) -> bool {
        if self.has_worked_since(failed_at) {
            return true;
        }
        match &mut self.outage {
            Some(outage) if failed_at.is_some() => {
                outage.failed_probes = outage.failed_probes.saturating_add(1);
                outage.next_probe = now + delay(FIRST_PAUSE, LONGEST_PAUSE, outage.failed_probes);
            }
            None if !self.failed.contains(&aggregate) => {
                self.failed.push(aggregate);
                let outage = || Outage { since: now, error: error.to_owned(), failed_probes: 0, next_probe: now };
                self.outage = (self.failed.len() >= AGGREGATES_TO_OPEN).then(outage);
            }
            _ => {}
        }
        self.outage(now).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_few_bad_aggregates_never_open_it() {
        let (breakers, now) = (Breakers::new(1, HOUR), Instant::now());
        assert!((0..1000).all(|attempt| breakers.of(0).failed(attempt % 9, Some(now), "bad", now)));
        assert!(breakers.of(0).outage(now).is_none());
    }

    #[test]
    fn many_aggregates_in_a_row_open_it_until_one_succeeds_or_the_limit_has_passed() {
        let (breakers, now) = (Breakers::new(1, HOUR), Instant::now());
        let mut breaker = breakers.of(0);
        assert_eq!((0..100).filter(|aggregate| breaker.failed(*aggregate, None, "down", now)).count(), 9);
        assert_eq!(breaker.next_probe(None, now), None, "a first try is no probe");
        assert!(!breaker.failed(0, Some(now), "down", now));
        assert!(breaker.next_probe(Some(now), now) > Some(now));

        assert!(breaker.failed(0, Some(now), "down", now + HOUR));
        assert_eq!(breaker.next_probe(Some(now), now + HOUR), None);
        assert!(breaker.succeeded(now) && breaker.outage(now).is_none());
    }

    #[test]
    fn a_failure_counts_and_opens_nothing_if_the_handler_has_worked_since_the_messages_last_one() {
        let (breakers, before) = (Breakers::new(1, HOUR), Instant::now());
        let (mut breaker, now) = (breakers.of(0), before + Duration::from_secs(1));
        breaker.succeeded(now);
        assert!((0..100).all(|aggregate| breaker.failed(aggregate, Some(before), "bad", now)));
        assert!(breaker.outage(now).is_none());
    }
}
