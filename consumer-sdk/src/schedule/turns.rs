//! Whether a lane may have a worker now. Nothing here does I/O, or looks at a clock.
//!
//! Work that is likely to fail is *doubtful*: its line failed last time, or its handler has an outage. It gets at most half
//! of the workers, one message to each, so that even handlers that hang until their timeout leave workers for other work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::timing::delay;

use super::breaker::Breakers;

/// After a failure, a line of parked messages lets others go first for this many times as long as the failure took.
const YIELD_FACTOR: u32 = 9;
/// The back-off of a line whose turns keep being interrupted.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A timer fires up to this late. The next call makes up for that, so that the rate of calls does not fall below the limit.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// Lanes wait in the line of their first job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Line {
    pub handler: Option<usize>,
    pub status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    /// Straight from the broker.
    Fresh,
    /// Parked, and not tried yet.
    Untried,
    /// Parked, after a failure.
    Retried,
    /// Its last turn was ended by a database error, or by a target that could not be reached.
    Interrupted,
}

/// When a line may have its next turn.
#[derive(Debug, PartialEq)]
pub(super) enum Admission {
    Now,
    /// Only if no other line may go.
    Last,
    At(Instant),
    /// Not before another turn has ended.
    Later,
}

/// How a turn ended.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    /// The handler succeeded, or rejected the message, so it will not come again.
    Resolved,
    /// One message failed, and is charged with it.
    Failed,
    /// Its messages go on in smaller batches.
    BatchFailed,
    NothingRan,
    Interrupted,
}

pub(crate) struct Turn {
    line: Line,
    began: Instant,
    pub(super) is_doubtful: bool,
}

#[derive(Default)]
struct LineState {
    running: usize,
    /// How many of its turns have failed in a row.
    failures: u32,
    /// Until then an interrupted line waits, and any other lets the other lines go first.
    yields_until: Option<Instant>,
}

pub(crate) struct Turns {
    workers: usize,
    running: usize,
    doubtful: usize,
    lines: BTreeMap<Line, LineState>,
    breakers: Arc<Breakers>,
    /// For each handler, the time between two calls, if the rate limit applies to it. Those handlers share one limit.
    spacing: Vec<Option<Duration>>,
    next_call: Instant,
}

impl Turns {
    pub fn new(workers: usize, breakers: &Arc<Breakers>, spacing: Vec<Option<Duration>>, now: Instant) -> Self {
        let breakers = breakers.clone();
        Self { workers, running: 0, doubtful: 0, lines: BTreeMap::new(), breakers, spacing, next_call: now }
    }

    fn is_doubtful(&self, line: Line, now: Instant) -> bool {
        let has_outage = |handler| self.breakers.of(handler).has_outage(now);
        self.lines.get(&line).is_some_and(|state| state.failures > 0) || line.handler.is_some_and(has_outage)
    }

    fn spacing(&self, line: Line) -> Option<Duration> {
        self.spacing[line.handler?]
    }

    /// `failed_at` is when the line's first message last failed.
    pub(super) fn admission(&self, line: Line, failed_at: Option<Instant>, now: Instant) -> Admission {
        let state = self.lines.get(&line);
        let probe_at = line.handler.and_then(|handler| self.breakers.of(handler).next_probe(failed_at, now));
        let is_probing = probe_at.is_some() && state.is_some_and(|state| state.running > 0);
        if is_probing || (self.doubtful >= (self.workers / 2).max(1) && self.is_doubtful(line, now)) {
            return Admission::Later;
        }
        let yields_until = state.and_then(|state| state.yields_until).filter(|until| *until > now);
        let pause = yields_until.filter(|_| line.status == Status::Interrupted);
        let back_off = line.handler.and_then(|handler| self.breakers.of(handler).throttled_until(now));
        // A back-off can end early, when a probe succeeds. No timer is needed for that: the end of that turn wakes a worker.
        match probe_at.max(pause).max(back_off).max(self.spacing(line).map(|_| self.next_call)) {
            Some(time) if time > now => Admission::At(time),
            _ if yields_until.is_some() => Admission::Last,
            _ => Admission::Now,
        }
    }

    pub(super) fn has_no_idle_worker(&self) -> bool {
        self.running >= self.workers
    }

    pub(super) fn begin(&mut self, line: Line, now: Instant) -> Turn {
        let is_doubtful = self.is_doubtful(line, now);
        self.running += 1;
        self.doubtful += usize::from(is_doubtful);
        self.lines.entry(line).or_default().running += 1;
        if let Some(spacing) = self.spacing(line) {
            self.next_call = (self.next_call + spacing).max(now + spacing - TIMER_SLACK);
        }
        Turn { line, began: now, is_doubtful }
    }

    pub(super) fn end(&mut self, Turn { line, began, is_doubtful }: Turn, ending: Ending, now: Instant) {
        self.running -= 1;
        self.doubtful -= usize::from(is_doubtful);
        if let Some(spacing) = self.spacing(line).filter(|_| ending == Ending::NothingRan) {
            self.next_call -= spacing;
        }
        let state = self.lines.entry(line).or_default();
        state.running -= 1;
        let failures = state.failures.saturating_add(1);
        (state.failures, state.yields_until) = match (line.status, ending) {
            (Status::Interrupted, Ending::Interrupted) => {
                (failures, Some(now + delay(FIRST_PAUSE, LONGEST_PAUSE, failures)))
            }
            (Status::Untried | Status::Retried, Ending::Failed) => (failures, Some(now + (now - began) * YIELD_FACTOR)),
            (Status::Interrupted, _) | (_, Ending::Resolved) => (0, None),
            _ => return,
        };
    }

    /// The handlers whose messages wait while a worker is idle, and another handler could use it.
    pub(super) fn throttled_handlers(&self, now: Instant) -> Vec<usize> {
        let is_throttled = |&handler: &usize| {
            let breaker = self.breakers.of(handler);
            self.spacing[handler].is_some() || breaker.has_outage(now) || breaker.throttled_until(now).is_some()
        };
        let throttled: Vec<usize> = (0..self.spacing.len()).filter(is_throttled).collect();
        if self.running < self.workers && throttled.len() < self.spacing.len() { throttled } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn line(handler: usize, status: Status) -> Line {
        Line { handler: Some(handler), status }
    }

    /// Four workers and two handlers. The second makes one call a second.
    fn turns() -> (Turns, Instant) {
        let now = Instant::now();
        (Turns::new(4, &Arc::new(Breakers::new(2, SECOND * 3600)), vec![None, Some(SECOND)], now), now)
    }

    #[test]
    fn failing_retries_yield_and_get_half_of_the_workers_until_one_succeeds() {
        let ((mut turns, began), retried) = (turns(), line(0, Status::Retried));
        let (failed, now) = (turns.begin(retried, began), began + SECOND);
        turns.end(failed, Ending::Failed, now);
        assert_eq!(turns.admission(retried, Some(now), now + SECOND * 8), Admission::Last);
        assert_eq!(turns.admission(retried, Some(now), now + SECOND * 9), Admission::Now);

        let [first, _second] = [(); 2].map(|()| turns.begin(retried, now));
        assert_eq!(turns.admission(retried, Some(now), now), Admission::Later);
        assert_eq!(turns.admission(line(0, Status::Fresh), None, now), Admission::Now);
        turns.end(first, Ending::Resolved, now);
        assert_eq!(turns.admission(retried, Some(now), now), Admission::Now);
    }

    #[test]
    fn an_open_breaker_lets_first_tries_through_and_one_probe_at_a_time() {
        let ((mut turns, now), retried) = (turns(), line(0, Status::Retried));
        (0..10).for_each(|aggregate| _ = turns.breakers.of(0).failed(aggregate, None, "down", now));
        let _probe = turns.begin(retried, now);
        assert_eq!(turns.admission(retried, Some(now), now), Admission::Later);
        assert_eq!(turns.admission(line(0, Status::Fresh), None, now), Admission::Now);
    }

    #[test]
    fn the_rate_limit_delays_only_calls_and_a_turn_with_no_call_is_given_back() {
        let ((mut turns, now), calls) = (turns(), line(1, Status::Fresh));
        let duplicate = turns.begin(calls, now);
        assert_eq!(turns.admission(calls, None, now), Admission::At(now + SECOND));
        assert_eq!(turns.admission(line(0, Status::Fresh), None, now), Admission::Now);
        assert_eq!(turns.throttled_handlers(now), [1]);
        turns.end(duplicate, Ending::NothingRan, now);
        assert_eq!(turns.admission(calls, None, now), Admission::Now);
    }
}
