//! Whether a lane may have a worker now. Nothing here does I/O, or looks at a clock.
//!
//! Work that is likely to fail is *doubtful*: its line failed last time, or its handler has an outage. It gets at most half
//! of the workers, one message to each, so that even handlers that hang until their timeout leave workers for other work.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jetbox_runtime::timing::delay;

use super::admission::Admission;
use super::breakers::Breakers;
use super::recent::Recent;
use super::shares::Shares;
use crate::inbound::TenantKey;

/// After a failure, a line of parked messages lets others go first for this many times as long as the failure took.
const YIELD_FACTOR: u32 = 9;
/// The back-off of a line whose turns keep being interrupted.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// A timer fires up to this late. The next call makes up for that, so that the rate of calls does not fall below the limit.
const TIMER_SLACK: Duration = Duration::from_millis(5);

/// Lanes wait in the line of their first job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Line {
    pub handler: Option<usize>,
    pub status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    tenant: TenantKey,
    line: Line,
    began: Instant,
    was_slow: bool,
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
    lines: Recent<(TenantKey, Line), LineState>,
    /// Set if the consumer has tenants.
    pub(super) shares: Option<Shares>,
    /// Whether turns begin before their handlers can, to make their tokens.
    looks_ahead: bool,
    breakers: Arc<Breakers>,
    /// For each handler, the time between two calls, if the rate limit applies to it. Those handlers share one limit.
    spacing: Vec<Option<Duration>>,
    next_call: Instant,
}

impl Turns {
    pub fn new(workers: usize, breakers: &Arc<Breakers>, spacing: Vec<Option<Duration>>, now: Instant) -> Self {
        let (breakers, lines) = (breakers.clone(), Recent::new(|state: &LineState| state.running > 0));
        Self {
            workers,
            running: 0,
            doubtful: 0,
            lines,
            shares: None,
            looks_ahead: false,
            breakers,
            spacing,
            next_call: now,
        }
    }

    /// Limits each tenant's share of the workers.
    pub fn with_tenants(self, looks_ahead: bool) -> Self {
        Self { shares: Some(Shares::new(self.workers)), looks_ahead, ..self }
    }

    fn is_doubtful(&self, tenant: TenantKey, line: Line, now: Instant) -> bool {
        let has_outage = |handler| self.breakers.of(handler).has_outage(tenant, now);
        let has_failed = self.lines.get(&state_key(tenant, line)).is_some_and(|state| state.failures > 0);
        has_failed || line.handler.is_some_and(has_outage)
    }

    fn spacing(&self, line: Line) -> Option<Duration> {
        self.spacing[line.handler?]
    }

    /// `failed_at` is when the line's first message last failed.
    pub(super) fn admission(
        &self,
        tenant: TenantKey,
        line: Line,
        failed_at: Option<Instant>,
        now: Instant,
    ) -> Admission {
        let share = self.shares.as_ref().map(|shares| shares.admission(tenant, self.running, self.looks_ahead, now));
        if let Some(wait @ (Admission::At(_) | Admission::Later)) = share {
            return wait;
        }
        let state = self.lines.get(&state_key(tenant, line));
        let probe_at = line.handler.and_then(|handler| self.breakers.of(handler).next_probe(tenant, failed_at, now));
        let is_probing = probe_at.is_some() && state.is_some_and(|state| state.running > 0);
        if is_probing || (self.doubtful >= (self.workers / 2).max(1) && self.is_doubtful(tenant, line, now)) {
            return Admission::Later;
        }
        let yields_until = state.and_then(|state| state.yields_until).filter(|until| *until > now);
        let pause = yields_until.filter(|_| line.status == Status::Interrupted);
        let back_off = line.handler.and_then(|handler| self.breakers.of(handler).throttled_until(tenant, now));
        // A back-off can end early, when a probe succeeds. No timer is needed for that: the end of that turn wakes a worker.
        match probe_at.max(pause).max(back_off).max(self.spacing(line).map(|_| self.next_call)) {
            Some(time) if time > now => Admission::At(time),
            _ if yields_until.is_some() => Admission::Last,
            _ => Admission::Now,
        }
    }

    /// Whether another tenant's messages may be in the batch of this turn. It counts as a turn of the first tenant only.
    pub(super) fn may_join(&self, turn: &Turn, tenant: TenantKey, failed_at: Option<Instant>) -> bool {
        let (line, now) = (turn.line, turn.began);
        self.shares.as_ref().is_some_and(|shares| shares.go_together(turn.tenant, tenant, now))
            && !self.is_doubtful(tenant, line, now)
            && self.admission(tenant, line, failed_at, now) == Admission::Now
    }

    /// Whether the line waits for a reason that is the tenant's own: it is slow, is throttled or has an outage.
    pub(super) fn is_held_back(&self, tenant: TenantKey, line: Line, now: Instant) -> bool {
        let is_tripped = |handler| {
            let breakers = self.breakers.of(handler);
            breakers.own(tenant).is_some_and(|own| own.has_outage(now) || own.throttled_until(now).is_some())
        };
        self.shares.as_ref().is_some_and(|shares| shares.is_slow(tenant, now)) || line.handler.is_some_and(is_tripped)
    }

    /// Whether no tenant's message can reach the line's handler for now.
    pub(super) fn is_stopped(&self, line: Line, now: Instant) -> bool {
        line.handler.is_some_and(|handler| self.breakers.of(handler).all.is_unreachable(now))
    }

    pub(super) fn has_no_idle_worker(&self) -> bool {
        self.running >= self.workers
    }

    pub(super) fn begin(&mut self, tenant: TenantKey, line: Line, now: Instant) -> Turn {
        let is_doubtful = self.is_doubtful(tenant, line, now);
        let was_slow = self.shares.as_mut().is_some_and(|shares| shares.begin(tenant, now));
        self.running += 1;
        self.doubtful += usize::from(is_doubtful);
        self.lines.change(state_key(tenant, line), LineState::default).running += 1;
        if let Some(spacing) = self.spacing(line) {
            self.next_call = (self.next_call + spacing).max(now + spacing - TIMER_SLACK);
        }
        Turn { tenant, line, began: now, was_slow, is_doubtful }
    }

    pub(super) fn end(&mut self, turn: Turn, ending: Ending, now: Instant) {
        let Turn { tenant, line, began, was_slow, is_doubtful } = turn;
        if let Some(shares) = &mut self.shares {
            let has_run = !matches!(ending, Ending::NothingRan | Ending::Interrupted);
            shares.end(tenant, was_slow, has_run.then(|| now - began), ending == Ending::Resolved, now);
        }
        self.running -= 1;
        self.doubtful -= usize::from(is_doubtful);
        if let Some(spacing) = self.spacing(line).filter(|_| ending == Ending::NothingRan) {
            self.next_call -= spacing;
        }
        let state = self.lines.get_mut(&state_key(tenant, line)).expect("a line with a turn is not forgotten");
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
            self.spacing[handler].is_some()
                || breaker.has_general_outage(now)
                || breaker.all.throttled_until(now).is_some()
        };
        let throttled: Vec<usize> = (0..self.spacing.len()).filter(is_throttled).collect();
        if self.running < self.workers && throttled.len() < self.spacing.len() { throttled } else { Vec::new() }
    }
}

/// An interruption is no tenant's fault, so all tenants' interrupted lines back off together.
fn state_key(tenant: TenantKey, line: Line) -> (TenantKey, Line) {
    (if line.status == Status::Interrupted { TenantKey::default() } else { tenant }, line)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const ONE: TenantKey = TenantKey(0);

    fn line(handler: usize, status: Status) -> Line {
        Line { handler: Some(handler), status }
    }

    /// Four workers and two handlers. The second makes one call a second.
    fn turns() -> (Turns, Instant) {
        let now = Instant::now();
        (Turns::new(4, &Arc::new(Breakers::new(2, SECOND * 3600, false)), vec![None, Some(SECOND)], now), now)
    }

    #[test]
    fn failing_retries_yield_and_get_half_of_the_workers_until_one_succeeds() {
        let ((mut turns, began), retried) = (turns(), line(0, Status::Retried));
        let (failed, now) = (turns.begin(ONE, retried, began), began + SECOND);
        turns.end(failed, Ending::Failed, now);
        assert_eq!(turns.admission(ONE, retried, Some(now), now + SECOND * 8), Admission::Last);
        assert_eq!(turns.admission(ONE, retried, Some(now), now + SECOND * 9), Admission::Now);

        let [first, _second] = [(); 2].map(|()| turns.begin(ONE, retried, now));
        assert_eq!(turns.admission(ONE, retried, Some(now), now), Admission::Later);
        assert_eq!(turns.admission(ONE, line(0, Status::Fresh), None, now), Admission::Now);
        turns.end(first, Ending::Resolved, now);
        assert_eq!(turns.admission(ONE, retried, Some(now), now), Admission::Now);
    }

    #[test]
    fn an_open_breaker_lets_first_tries_through_and_one_probe_at_a_time() {
        let ((mut turns, now), retried) = (turns(), line(0, Status::Retried));
        (0..10).for_each(|aggregate| _ = turns.breakers.of(0).failed(ONE, aggregate, None, "down", now));
        let _probe = turns.begin(ONE, retried, now);
        assert_eq!(turns.admission(ONE, retried, Some(now), now), Admission::Later);
        assert_eq!(turns.admission(ONE, line(0, Status::Fresh), None, now), Admission::Now);
    }

    #[test]
    fn the_rate_limit_delays_only_calls_and_a_turn_with_no_call_is_given_back() {
        let ((mut turns, now), calls) = (turns(), line(1, Status::Fresh));
        let duplicate = turns.begin(ONE, calls, now);
        assert_eq!(turns.admission(ONE, calls, None, now), Admission::At(now + SECOND));
        assert_eq!(turns.admission(ONE, line(0, Status::Fresh), None, now), Admission::Now);
        assert_eq!(turns.throttled_handlers(now), [1]);
        turns.end(duplicate, Ending::NothingRan, now);
        assert_eq!(turns.admission(ONE, calls, None, now), Admission::Now);
    }
}
