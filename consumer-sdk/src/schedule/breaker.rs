//! A circuit breaker for a handler. It tells a fault of the handler as a whole, or of the target that it calls, from
//! bad messages. The caller passes the time in, so nothing here looks at a clock.
//!
//! | It sees | Then |
//! |---|---|
//! | Many different aggregates fail or are rejected in a row | The handler has an *outage*: see below |
//! | The target asks for a back-off, as with `Retry-After` | No message goes to it for that long |
//! | The target answers with success several times in a row, and claims nothing | It gets only a rare probe |
//! | No handler has worked for a while | The instance hands its partitions over to the other instances |
//!
//! In an outage every message still gets its first try, because only that finds a good one among bad ones. But failures no
//! longer count towards the attempt limit, and retries become *probes*, which go one at a time with a growing pause. One
//! success ends the outage, and the messages that became dead letters during it get another try.
//!
//! If a message fails again after the handler has worked for another one, the fault is the message's. That always counts.

use std::time::{Duration, Instant};

use jetbox_runtime::timing::delay;

const AGGREGATES_TO_OPEN: usize = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// An unreachable target is reported for this long after the last try. After that it may be back, for all we know.
const UNREACHABLE_FOR: Duration = Duration::from_secs(10);
/// Failures this close to an outage are put down to it. Messages run side by side, so an outage's first and last failures
/// come among successes.
const OUTAGE_MARGIN: Duration = Duration::from_secs(3);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(24 * 3600);
/// A shorter back-off is ordinary throttling, and is not reported.
const NOTABLE_BACK_OFF: Duration = Duration::from_secs(10);
/// After this many successes with no claim, the target gets only rare probes.
const UNCLAIMED_TO_BACK_OFF: u32 = 5;
/// Long, because each of these probes that fails makes a dead letter for an operator to look at.
const BETWEEN_RARE_PROBES: Duration = Duration::from_secs(20);
const FAILURES_TO_STEP_DOWN: u32 = 3;
/// An instance that has handed its partitions over takes some again after this long, to see whether it works.
pub(super) const STEP_DOWN_FOR: Duration = Duration::from_secs(20);

#[derive(Default)]
pub(crate) struct Breaker {
    /// For how long failures may go uncounted.
    pub(super) outage_limit: Duration,
    /// When the latest attempt that succeeded began.
    pub worked_at: Option<Instant>,
    streak: Option<Streak>,
    /// The start and the end of the last streak that was an outage.
    past_outage: Option<(Instant, Instant)>,
    /// When `jetbox-push` last failed to reach its target, and why.
    unreachable: Option<(Instant, String)>,
    back_off: Option<BackOff>,
}

/// The failures since the last success.
struct Streak {
    since: Instant,
    tried_at: Instant,
    failures: u32,
    /// The different aggregates that have failed, until they are enough for an outage.
    aggregates: Vec<u64>,
    /// The aggregate whose handler has last asked for a retry after a given delay.
    waiting: Option<u64>,
    /// How many requests the target has answered with success, without committing a claim.
    unclaimed: u32,
    outage: Option<Outage>,
}

struct Outage {
    since: Instant,
    /// The latest failure's error.
    error: String,
    failed_probes: u32,
    next_probe: Instant,
}

struct BackOff {
    until: Instant,
    /// Set if the back-off is worth reporting.
    error: Option<String>,
}

impl Breaker {
    pub(super) fn new(outage_limit: Duration) -> Self {
        Self { outage_limit, ..Self::default() }
    }

    /// Whether anything has failed since the last success.
    pub(super) fn is_failing(&self) -> bool {
        self.streak.is_some()
    }

    pub(super) fn is_unreachable(&self, now: Instant) -> bool {
        self.unreachable.as_ref().is_some_and(|(tried_at, _)| now - *tried_at < UNREACHABLE_FOR)
    }

    fn outage(&self, now: Instant) -> Option<&Outage> {
        self.streak.as_ref()?.outage.as_ref().filter(|outage| now - outage.since < self.outage_limit)
    }

    pub fn has_outage(&self, now: Instant) -> bool {
        self.outage(now).is_some()
    }

    /// During an outage and just after one, the time from which dead letters may be due to it.
    pub fn suspect_since(&self, now: Instant) -> Option<Instant> {
        let present = self.streak.as_ref().filter(|_| self.has_outage(now)).map(|streak| streak.since);
        let past = self.past_outage.filter(|(_, ended)| now - *ended < OUTAGE_MARGIN).map(|(since, _)| since);
        present.or(past).map(|since| since.checked_sub(OUTAGE_MARGIN).unwrap_or(since))
    }

    /// The error to report, while something is wrong with the handler as a whole.
    pub fn complaint(&self, now: Instant) -> Option<&str> {
        let unreachable = self.unreachable.as_ref().filter(|_| self.is_unreachable(now));
        let back_off = self.back_off.as_ref().filter(|back_off| now < back_off.until || self.is_probing_rarely());
        let error = unreachable.map(|(_, error)| error).or(back_off.and_then(|back_off| back_off.error.as_ref()));
        error.or(self.outage(now).map(|outage| &outage.error)).map(String::as_str)
    }

    /// Since when the handler has been failing, if that is a reason to hand the partitions over.
    pub(super) fn broken_since(&self, now: Instant) -> Option<Instant> {
        let is_failing = |streak: &Streak| {
            streak.failures >= FAILURES_TO_STEP_DOWN && now.saturating_duration_since(streak.tried_at) < STEP_DOWN_FOR
        };
        self.streak
            .as_ref()
            .filter(|streak| is_failing(streak) || self.throttled_until(now).is_some())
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

    /// Notes that the target could not be reached. Returns whether it could be until now.
    pub fn could_not_reach(&mut self, error: &str, now: Instant) -> bool {
        self.streak(now);
        self.unreachable.replace((now, error.to_owned())).is_none()
    }

    /// Notes that the target has taken a request, whatever came of it. Returns whether it was unreachable until now.
    pub fn reached(&mut self) -> bool {
        self.unreachable.take().is_some()
    }

    /// Notes that the target has asked for no messages for this long. Returns whether that is worth reporting.
    pub fn back_off(&mut self, length: Duration, error: &str, now: Instant) -> bool {
        self.streak(now);
        let (length, earlier) = (length.min(LONGEST_BACK_OFF), self.throttled_until(now));
        if earlier < Some(now + length) {
            let error = format!("it has asked for a back-off of {} s: {error}", length.as_secs());
            self.back_off = Some(BackOff { until: now + length, error: (length >= NOTABLE_BACK_OFF).then_some(error) });
        }
        earlier.is_none() && length >= NOTABLE_BACK_OFF
    }

    pub fn throttled_until(&self, now: Instant) -> Option<Instant> {
        self.back_off.as_ref().map(|back_off| back_off.until).filter(|until| *until > now)
    }

    fn is_probing_rarely(&self) -> bool {
        self.streak.as_ref().is_some_and(|streak| streak.unclaimed >= UNCLAIMED_TO_BACK_OFF)
    }

    /// Notes that the target has answered with success, but has committed no claim.
    pub fn unclaimed(&mut self, error: &str, now: Instant) {
        self.streak(now).unclaimed += 1;
        if self.is_probing_rarely() {
            self.back_off = Some(BackOff { until: now + BETWEEN_RARE_PROBES, error: Some(error.to_owned()) });
        }
    }

    /// Whether a message may go to the target now. Ask just before sending it, because a yes may use up the one probe.
    pub fn admits(&mut self, now: Instant) -> bool {
        let (is_free, is_probe) = (self.throttled_until(now).is_none(), self.is_probing_rarely());
        if let Some(back_off) = self.back_off.as_mut().filter(|_| is_free && is_probe) {
            back_off.until = now + BETWEEN_RARE_PROBES;
        }
        is_free
    }

    /// Whether the handler has succeeded in an attempt that began after a message's last failure.
    pub fn has_worked_since(&self, failed_at: Option<Instant>) -> bool {
        failed_at.is_some() && self.worked_at > failed_at
    }

    /// When a message that last failed at `failed_at` may be tried again, if that retry would be a probe.
    pub fn next_probe(&self, failed_at: Option<Instant>, now: Instant) -> Option<Instant> {
        let outage = self.outage(now).filter(|_| failed_at.is_some() && !self.has_worked_since(failed_at));
        outage.map(|outage| outage.next_probe)
    }

    /// Notes a success, and returns whether it has ended an outage. A back-off that the target has asked for goes on.
    pub fn succeeded(&mut self, began: Instant, now: Instant) -> bool {
        self.worked_at = self.worked_at.max(Some(began));
        if self.is_probing_rarely() {
            self.back_off = None;
        }
        let ended = self.streak.take().filter(|streak| streak.outage.is_some());
        self.past_outage = ended.as_ref().map(|streak| (streak.since, now)).or(self.past_outage);
        ended.is_some()
    }

    /// Notes a failure, and returns whether it counts towards the attempt limit. `failed_at` is the message's failure before.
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

    /// Notes that the handler has asked for this aggregate's message to be retried after a delay. Returns whether it has
    /// just asked that for another aggregate too, which shows that the fault is not the messages'.
    pub fn waits_with_others(&mut self, aggregate: u64, now: Instant) -> bool {
        self.streak(now).waiting.replace(aggregate).is_some_and(|other| other != aggregate)
    }

    /// Whether a message that was first delivered `age` ago is past the outage limit, so that its failures count again.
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
        let (mut breaker, now) = (Breaker::new(HOUR), Instant::now());
        assert!((0..1000).all(|attempt| breaker.failed(attempt % 9, Some(now), "bad", now)));
        assert!(!breaker.has_outage(now));
    }

    #[test]
    fn many_aggregates_in_a_row_open_it_until_one_succeeds_or_the_limit_has_passed() {
        let (mut breaker, now) = (Breaker::new(HOUR), Instant::now());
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
        let (mut breaker, before) = (Breaker::new(HOUR), Instant::now());
        let now = before + SECOND;
        breaker.succeeded(now, now);
        assert!((0..100).all(|aggregate| breaker.failed(aggregate, Some(before), "bad", now)));
        assert!(!breaker.has_outage(now));
    }

    #[test]
    fn the_longest_back_off_holds_even_if_a_request_that_was_under_way_succeeds() {
        let (mut breaker, now) = (Breaker::new(HOUR), Instant::now());
        assert!(breaker.back_off(HOUR, "503", now) && !breaker.back_off(SECOND, "429", now));
        breaker.succeeded(now, now);
        assert!(!breaker.admits(now + HOUR - SECOND) && breaker.complaint(now).unwrap().ends_with("3600 s: 503"));
        assert!(breaker.admits(now + HOUR) && breaker.admits(now + HOUR));
    }

    #[test]
    fn a_target_that_claims_nothing_gets_one_probe_at_a_time_until_it_does() {
        let (mut breaker, now) = (Breaker::new(HOUR), Instant::now());
        let later = now + BETWEEN_RARE_PROBES;
        let sent = (0..100).take_while(|_| (breaker.admits(now), breaker.unclaimed("no claim", now)).0).count();
        assert_eq!(sent, UNCLAIMED_TO_BACK_OFF as usize);
        assert!(breaker.admits(later) && !breaker.admits(later));
        breaker.succeeded(later, later);
        assert!(breaker.admits(later) && breaker.admits(later) && breaker.complaint(later).is_none());
    }
}
