//! Tells trouble of a handler as a whole, or of what it calls, from bad messages. Nothing here looks at a clock.
//!
//! | It sees | Then |
//! |---|---|
//! | Many different aggregates fail or are rejected in a row | An outage: see below |
//! | The target asks for a rest | No message goes to it for that long |
//! | The target answers with success several times in a row, and claims nothing | It gets only a rare probe |
//! | Nothing has worked for a while | The instance hands its partitions to one that works |
//!
//! In an outage every message still gets its first try, because only that finds a good one among bad ones. But failures no
//! longer count towards the attempt limit, and retries become probes, which go one at a time with a growing pause. One
//! success ends the outage, and what has died in it gets another try.
//!
//! A message that fails again after the handler has worked for another is itself the cause, so that always counts.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use jetbox_runtime::timing::delay;

const AGGREGATES_TO_OPEN: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A target that has not been tried for this long may be back.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);
/// Messages run side by side, so the first and last failures of an outage come among successes.
const OUTAGE_MARGIN: Duration = Duration::from_secs(3);
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);
/// A shorter rest is ordinary throttling, and nothing to report.
const NOTABLE_REST: Duration = Duration::from_secs(10);
const UNCLAIMED_TO_REST: u32 = 5;
/// Each of these probes that fails is a dead letter for an operator to look at.
const BETWEEN_RARE_PROBES: Duration = Duration::from_secs(20);
const FAILURES_TO_STEP_DOWN: u32 = 3;
/// An instance that has handed its partitions over takes some again after this long, to see whether it works.
const STEP_DOWN_FOR: Duration = Duration::from_secs(20);

/// One for each handler. They outlive a lost database session, as an outage does.
pub(crate) struct Breakers(Vec<Mutex<Breaker>>);

#[derive(Default)]
pub(crate) struct Breaker {
    /// For how long failures may go uncounted.
    outage_limit: Duration,
    /// When the latest attempt that succeeded began.
    worked_at: Option<Instant>,
    streak: Option<Streak>,
    /// The start and the end of the last streak that was an outage.
    past_outage: Option<(Instant, Instant)>,
    /// When a message last failed to get as far as the target of `jetbox-push`, and why.
    unreachable: Option<(Instant, String)>,
    rest: Option<Rest>,
}

/// The failures since the last success.
struct Streak {
    since: Instant,
    tried_at: Instant,
    failures: u32,
    /// The first few that have failed.
    aggregates: Vec<u64>,
    /// The one whose message has last asked to wait.
    waiting: Option<u64>,
    unclaimed: u32,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    /// The latest.
    error: String,
    failed_probes: u32,
    next_probe: Instant,
}

struct Rest {
    until: Instant,
    /// Set if it is worth reporting.
    error: Option<String>,
}

impl Breakers {
    pub fn new(handlers: usize, outage_limit: Duration) -> Self {
        let closed = || Mutex::new(Breaker { outage_limit, ..Breaker::default() });
        Self(std::iter::repeat_with(closed).take(handlers).collect())
    }

    pub fn of(&self, handler: usize) -> MutexGuard<'_, Breaker> {
        self.0[handler].lock().unwrap()
    }

    /// For how long a handler has been failing while none has worked. Another instance may have a target that does.
    pub fn broken_for(&self, now: Instant) -> Duration {
        let all = || self.0.iter().map(|breaker| breaker.lock().unwrap());
        let since = all().filter_map(|breaker| breaker.broken_since(now)).min();
        let worked_at = all().filter_map(|breaker| breaker.worked_at).max();
        since.map_or(Duration::ZERO, |since| now.saturating_duration_since(worked_at.map_or(since, |at| at.max(since))))
    }
}

impl Breaker {
    fn outage(&self, now: Instant) -> Option<&Outage> {
        self.streak.as_ref()?.outage.as_ref().filter(|outage| now - outage.since < self.outage_limit)
    }

    pub fn has_outage(&self, now: Instant) -> bool {
        self.outage(now).is_some()
    }

    pub fn worked_at(&self) -> Option<Instant> {
        self.worked_at
    }

    /// While it has an outage, and just after one: what has died since this time may have died of that.
    pub fn suspect_since(&self, now: Instant) -> Option<Instant> {
        let present = self.streak.as_ref().filter(|_| self.has_outage(now)).map(|streak| streak.since);
        let past = self.past_outage.filter(|(_, ended)| now - *ended < OUTAGE_MARGIN).map(|(since, _)| since);
        present.or(past).map(|since| since.checked_sub(OUTAGE_MARGIN).unwrap_or(since))
    }

    /// The error to report, while something is wrong with the handler as a whole.
    pub fn complaint(&self, now: Instant) -> Option<&str> {
        let unreachable = self.unreachable.as_ref().filter(|(tried_at, _)| now - *tried_at < UNREACHABLE_FOR);
        let rest = self.rest.as_ref().filter(|rest| now < rest.until || self.is_probing_rarely());
        let error = unreachable.map(|(_, error)| error).or(rest.and_then(|rest| rest.error.as_ref()));
        error.or(self.outage(now).map(|outage| &outage.error)).map(String::as_str)
    }

    fn broken_since(&self, now: Instant) -> Option<Instant> {
        let is_failing = |streak: &Streak| {
            streak.failures >= FAILURES_TO_STEP_DOWN && now.saturating_duration_since(streak.tried_at) < STEP_DOWN_FOR
        };
        self.streak
            .as_ref()
            .filter(|streak| is_failing(streak) || self.rests_until(now).is_some())
            .map(|streak| streak.since)
    }

    /// Counts a failure into the streak.
    fn streak(&mut self, now: Instant) -> &mut Streak {
        let new = || Streak {
            since: now,
            tried_at: now,
            failures: 0,
            aggregates: Vec::new(),
            waiting: None,
            unclaimed: 0,
            outage: None,
        };
        let streak = self.streak.get_or_insert_with(new);
        (streak.tried_at, streak.failures) = (now, streak.failures.saturating_add(1));
        streak
    }

    /// Returns whether that is news.
    pub fn could_not_reach(&mut self, error: &str, now: Instant) -> bool {
        self.streak(now);
        self.unreachable.replace((now, error.to_owned())).is_none()
    }

    /// The target has taken a request, whatever came of it. Returns whether that is news.
    pub fn reached(&mut self) -> bool {
        self.unreachable.take().is_some()
    }

    /// The target has asked for no message for this long. Returns whether that is worth reporting.
    pub fn rest(&mut self, length: Duration, error: &str, now: Instant) -> bool {
        self.streak(now);
        let (length, earlier) = (length.min(LONGEST_REST), self.rests_until(now));
        if earlier < Some(now + length) {
            let error =
                (length >= NOTABLE_REST).then(|| format!("it has asked for a rest of {} s: {error}", length.as_secs()));
            self.rest = Some(Rest { until: now + length, error });
        }
        earlier.is_none() && length >= NOTABLE_REST
    }

    pub fn rests_until(&self, now: Instant) -> Option<Instant> {
        self.rest.as_ref().map(|rest| rest.until).filter(|until| *until > now)
    }

    fn is_probing_rarely(&self) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.unclaimed >= UNCLAIMED_TO_REST)
    }

    /// The target has answered with success, and has committed no claim.
    pub fn unclaimed(&mut self, error: &str, now: Instant) {
        self.streak(now).unclaimed += 1;
        if self.is_probing_rarely() {
            self.rest = Some(Rest { until: now + BETWEEN_RARE_PROBES, error: Some(error.to_owned()) });
        }
    }

    /// Whether a message may go to the target now. Ask just before it does, for it may be the one probe.
    pub fn admits(&mut self, now: Instant) -> bool {
        let (is_free, is_probe) = (self.rests_until(now).is_none(), self.is_probing_rarely());
        if let Some(rest) = self.rest.as_mut().filter(|_| is_free && is_probe) {
            rest.until = now + BETWEEN_RARE_PROBES;
        }
        is_free
    }

    pub fn has_worked_since(&self, failed_at: Option<Instant>) -> bool {
        failed_at.is_some() && self.worked_at > failed_at
    }

    /// If the retry of a message that last failed at this time would be a probe, when that may begin.
    pub fn next_probe(&self, failed_at: Option<Instant>, now: Instant) -> Option<Instant> {
        let outage = self.outage(now).filter(|_| failed_at.is_some() && !self.has_worked_since(failed_at));
        outage.map(|outage| outage.next_probe)
    }

    /// Returns whether this has ended an outage. A rest that the target has asked for goes on.
    pub fn succeeded(&mut self, began: Instant, now: Instant) -> bool {
        self.worked_at = self.worked_at.max(Some(began));
        if self.is_probing_rarely() {
            self.rest = None;
        }
        let ended = self.streak.take().filter(|streak| streak.outage.is_some());
        self.past_outage = ended.as_ref().map(|streak| (streak.since, now)).or(self.past_outage);
        ended.is_some()
    }

    /// Returns whether the failure counts. `failed_at` is when the message last failed before.
    pub fn failed(&mut self, aggregate: u64, failed_at: Option<Instant>, error: &str, now: Instant) -> bool {
        if self.has_worked_since(failed_at) {
            return true;
        }
        let Streak { aggregates, outage, .. } = self.streak(now);
        match outage {
            Some(outage) => {
                error.clone_into(&mut outage.error);
                if failed_at.is_some() {
                    outage.failed_probes = outage.failed_probes.saturating_add(1);
                    outage.next_probe = now + delay(FIRST_PAUSE, LONGEST_PAUSE, outage.failed_probes);
                }
            }
            None if !aggregates.contains(&aggregate) => {
                aggregates.push(aggregate);
                let new = || Outage { since: now, error: error.to_owned(), failed_probes: 0, next_probe: now };
                *outage = (aggregates.len() >= AGGREGATES_TO_OPEN).then(new);
            }
            None => {}
        }
        !self.has_outage(now)
    }

    /// For a message that asks to wait by itself. Returns whether another aggregate's has just done so too, which shows
    /// that the cause is not theirs.
    pub fn waits_with_others(&mut self, aggregate: u64, now: Instant) -> bool {
        self.streak(now).waiting.replace(aggregate).is_some_and(|other| other != aggregate)
    }

    /// Whether a message that was first delivered this long ago has been spared for long enough.
    pub fn is_past_limit(&self, age: Duration) -> bool {
        age > self.outage_limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_few_bad_aggregates_never_open_it() {
        let (breakers, now) = (Breakers::new(1, HOUR), Instant::now());
        assert!((0..1000).all(|attempt| breakers.of(0).failed(attempt % 9, Some(now), "bad", now)));
        assert!(!breakers.of(0).has_outage(now));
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
        assert!(breaker.succeeded(now, now) && !breaker.has_outage(now));
        assert!(breaker.suspect_since(now + SECOND) < Some(now) && breaker.suspect_since(now + SECOND).is_some());
        assert_eq!(breaker.suspect_since(now + OUTAGE_MARGIN), None);
    }

    #[test]
    fn a_failure_counts_and_opens_nothing_if_the_handler_has_worked_since_the_messages_last_one() {
        let (breakers, before) = (Breakers::new(1, HOUR), Instant::now());
        let (mut breaker, now) = (breakers.of(0), before + SECOND);
        breaker.succeeded(now, now);
        assert!((0..100).all(|aggregate| breaker.failed(aggregate, Some(before), "bad", now)));
        assert!(!breaker.has_outage(now));
    }

    #[test]
    fn the_longest_rest_holds_even_if_a_request_that_was_under_way_succeeds() {
        let (breakers, now) = (Breakers::new(1, HOUR), Instant::now());
        let mut breaker = breakers.of(0);
        assert!(breaker.rest(HOUR, "503", now) && !breaker.rest(SECOND, "429", now));
        breaker.succeeded(now, now);
        assert!(!breaker.admits(now + HOUR - SECOND) && breaker.complaint(now).unwrap().ends_with("3600 s: 503"));
        assert!(breaker.admits(now + HOUR) && breaker.admits(now + HOUR));
    }

    #[test]
    fn a_target_that_claims_nothing_gets_one_probe_at_a_time_until_it_does() {
        let (breakers, now) = (Breakers::new(1, HOUR), Instant::now());
        let (mut breaker, later) = (breakers.of(0), now + BETWEEN_RARE_PROBES);
        let sent = (0..100).take_while(|_| (breaker.admits(now), breaker.unclaimed("no claim", now)).0).count();
        assert_eq!(sent, UNCLAIMED_TO_REST as usize);
        assert!(breaker.admits(later) && !breaker.admits(later));
        breaker.succeeded(later, later);
        assert!(breaker.admits(later) && breaker.admits(later) && breaker.complaint(later).is_none());
    }

    #[test]
    fn an_instance_is_broken_only_while_none_of_its_handlers_works_and_it_has_tried_lately() {
        let (breakers, now) = (Breakers::new(2, HOUR), Instant::now());
        (0..3).for_each(|second| _ = breakers.of(0).failed(7, None, "503", now + SECOND * second));
        assert_eq!(breakers.broken_for(now + SECOND * 9), SECOND * 9);
        assert_eq!(breakers.broken_for(now + SECOND * 2 + STEP_DOWN_FOR), Duration::ZERO);
        breakers.of(1).succeeded(now + SECOND * 8, now + SECOND * 8);
        assert_eq!(breakers.broken_for(now + SECOND * 9), SECOND);
    }
}
