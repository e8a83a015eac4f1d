//! How many workers a tenant may have. The caller passes the time in, so nothing here looks at a clock.
//!
//! Taking turns is not enough, because a turn cannot be taken back: a tenant whose calls hang would soon have every worker.
//!
//! | A tenant that | Gets at most |
//! |---|---|
//! | Has not finished a turn yet | A quarter of the workers, and only one unless most are idle |
//! | Is slow, while another has just been quick | A quarter. All slow tenants together get three quarters. |
//! | Is any other | All but an eighth, so that a tenant that comes later finds a worker |

use std::time::{Duration, Instant};

use super::admission::Admission;
use super::recent::Recent;
use crate::inbound::TenantKey;

const QUICK: Duration = Duration::from_millis(500);
const SLOW: Duration = Duration::from_secs(2);
/// For how long a quick turn limits each slow tenant, and for how long it limits all of them together.
const LIMITS_EACH_FOR: Duration = Duration::from_secs(5);
const LIMITS_ALL_FOR: Duration = Duration::from_secs(600);
/// While a reader goes past a tenant's backlog, the tenant runs one message for this many that are parked. Running them at
/// full speed would take the database's time from the reader, and other tenants' messages may lie behind that backlog.
const PARKED_FOR_ONE_RUN: isize = 12;
/// A reader counts as going past a backlog for this long after it has parked some of it.
pub(crate) const PASSING_FOR: Duration = Duration::from_millis(500);

pub(super) struct Shares {
    workers: usize,
    tenants: Recent<TenantKey, Pace>,
    /// How many running turns began while their tenant was slow.
    slow_turns: usize,
    /// The two tenants that have last had a quick success, the latest first, and when.
    quick: [Option<(TenantKey, Instant)>; 2],
}

struct Pace {
    running: usize,
    /// How long its last turn took.
    took: Option<Duration>,
    /// When it last finished a turn, or began one while it had none.
    moved_at: Instant,
    /// While a reader goes past its backlog: until when, and how many parked messages are not used up by runs.
    passing: Option<(Instant, isize)>,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { running: 0, took: None, moved_at: now, passing: None }
    }

    /// How long a turn takes, as far as is known. Turns that hang show in this before they end.
    fn turn_time(&self, now: Instant) -> Duration {
        let stalled = if self.running > 0 { now.saturating_duration_since(self.moved_at) } else { Duration::ZERO };
        stalled.max(self.took.unwrap_or_default())
    }
}

/// The most handlers that one tenant may have running.
pub(crate) fn largest_share(workers: usize) -> usize {
    (workers - workers.div_ceil(8)).max(1)
}

impl Shares {
    pub fn new(workers: usize) -> Self {
        Self { workers, tenants: Recent::new(|pace| pace.running > 0), slow_turns: 0, quick: [None; 2] }
    }

    fn another_was_quick(&self, tenant: TenantKey, within: Duration, now: Instant) -> bool {
        self.quick.iter().flatten().any(|(other, at)| *other != tenant && now.saturating_duration_since(*at) < within)
    }

    fn takes_long(&self, tenant: TenantKey, now: Instant) -> bool {
        self.tenants.get(&tenant).is_some_and(|pace| pace.turn_time(now) > SLOW)
    }

    /// If every tenant's turns take long, that is the handler's nature, and none of them is slow.
    pub fn is_slow(&self, tenant: TenantKey, now: Instant) -> bool {
        self.takes_long(tenant, now) && self.another_was_quick(tenant, LIMITS_ALL_FOR, now)
    }

    /// Whether two tenants' messages may be in one batch. A slow tenant would slow the other down.
    pub fn go_together(&self, first: TenantKey, other: TenantKey, now: Instant) -> bool {
        self.takes_long(first, now) == self.takes_long(other, now) && !self.is_slow(first, now)
    }

    /// `busy` is how many turns are running in all. With `looks_ahead`, a turn may begin before its handler can, so a quick
    /// tenant needs more turns than there are workers. Its [`largest_share`] is then kept where the handler begins.
    pub fn admission(&self, tenant: TenantKey, busy: usize, looks_ahead: bool, now: Instant) -> Admission {
        let Some(pace) = self.tenants.get(&tenant) else { return Admission::Now };
        let (quarter, is_slow) = ((self.workers / 4).max(1), self.is_slow(tenant, now));
        let most = match pace.took {
            _ if is_slow && self.slow_turns >= (self.workers - quarter).max(1) => 0,
            _ if is_slow && self.another_was_quick(tenant, LIMITS_EACH_FOR, now) => quarter,
            None if busy * 2 >= self.workers => 1,
            None => quarter,
            Some(_) if looks_ahead && pace.turn_time(now) < QUICK => usize::MAX,
            Some(_) => largest_share(self.workers),
        };
        match pace.passing {
            _ if pace.running >= most => Admission::Later,
            Some((until, parked)) if until > now && parked <= 0 => Admission::At(until),
            _ => Admission::Now,
        }
    }

    /// Returns whether the tenant is slow, which [`end`](Self::end) must be told.
    pub fn begin(&mut self, tenant: TenantKey, now: Instant) -> bool {
        let is_slow = self.is_slow(tenant, now);
        self.slow_turns += usize::from(is_slow);
        let pace = self.tenants.change(tenant, || Pace::new(now));
        if pace.running == 0 {
            pace.moved_at = now;
        }
        pace.running += 1;
        is_slow
    }

    /// `took` is `None` if no handler ran.
    pub fn end(&mut self, tenant: TenantKey, was_slow: bool, took: Option<Duration>, has_worked: bool, now: Instant) {
        self.slow_turns -= usize::from(was_slow);
        let pace = self.tenants.get_mut(&tenant).expect("a tenant with a turn is not forgotten");
        pace.running -= 1;
        let Some(took) = took else { return };
        (pace.took, pace.moved_at) = (Some(took), now);
        if has_worked && took < QUICK {
            let other = self.quick.into_iter().flatten().find(|(other, _)| *other != tenant);
            self.quick = [Some((tenant, now)), other];
        }
    }

    /// Notes that a reader, which has more to read, has parked this many of the tenant's messages.
    pub fn passed(&mut self, tenant: TenantKey, messages: usize, now: Instant) {
        let pace = self.tenants.change(tenant, || Pace::new(now));
        let earlier = pace.passing.filter(|(until, _)| *until > now).map_or(0, |(_, parked)| parked);
        pace.passing = Some((now + PASSING_FOR, earlier + messages.cast_signed()));
    }

    /// Notes that one of the tenant's messages is in a turn.
    pub fn count_run(&mut self, tenant: TenantKey) {
        if let Some((_, parked)) = self.tenants.get_mut(&tenant).and_then(|pace| pace.passing.as_mut()) {
            *parked -= PARKED_FOR_ONE_RUN;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MILLI: Duration = Duration::from_millis(1);
    const LONG: Duration = Duration::from_secs(20);

    /// Begins as many of the tenant's turns as it may have, beside `busy` others.
    fn fill(shares: &mut Shares, tenant: u64, busy: usize, now: Instant) -> Vec<bool> {
        let mut turns = Vec::new();
        while busy + turns.len() < shares.workers
            && shares.admission(TenantKey(tenant), busy + turns.len(), false, now) == Admission::Now
        {
            turns.push(shares.begin(TenantKey(tenant), now));
        }
        turns
    }

    /// Runs as many of the tenant's turns at once as it may have, and returns how many.
    fn round(shares: &mut Shares, tenant: u64, took: Duration, now: Instant) -> usize {
        let turns = fill(shares, tenant, 0, now);
        turns.iter().for_each(|was_slow| shares.end(TenantKey(tenant), *was_slow, Some(took), true, now));
        turns.len()
    }

    #[test]
    fn a_lone_tenant_gets_all_workers_but_one_after_its_first_turn_however_long_it_takes() {
        let (mut shares, now) = (Shares::new(8), Instant::now());
        assert_eq!([MILLI, LONG, LONG, MILLI].map(|took| round(&mut shares, 1, took, now)), [2, 7, 7, 7]);
    }

    #[test]
    fn slow_tenants_get_a_quarter_each_and_leave_a_quarter_while_another_is_quick() {
        let (mut shares, now) = (Shares::new(8), Instant::now());
        (1..=4).for_each(|tenant| _ = round(&mut shares, tenant, LONG, now));
        round(&mut shares, 9, MILLI, now);
        assert_eq!(round(&mut shares, 1, LONG, now + LIMITS_EACH_FOR), 6);
        assert_eq!([1, 2, 3, 4].map(|tenant| fill(&mut shares, tenant, 0, now).len()), [2, 2, 2, 0]);
        assert!(!shares.go_together(TenantKey(9), TenantKey(1), now));
        assert!(shares.go_together(TenantKey(9), TenantKey(10), now));
    }

    #[test]
    fn a_tenant_whose_backlog_is_being_passed_runs_a_small_part_of_it() {
        let (mut shares, now, tenant) = (Shares::new(8), Instant::now(), TenantKey(1));
        shares.passed(tenant, 1200, now);
        let may_run =
            |_: &usize| (shares.admission(tenant, 0, false, now), shares.count_run(tenant)).0 == Admission::Now;
        assert_eq!((0..1200).take_while(may_run).count(), 100);
        assert_eq!(shares.admission(tenant, 0, false, now + PASSING_FOR), Admission::Now);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_tenant_has_every_worker_and_none_waits_while_all_are_idle(
            workers in 1..20usize,
            steps in prop::collection::vec((any::<bool>(), 0..4u64, 0..1500u64), 0..200),
        ) {
            let (mut shares, mut now, mut running) = (Shares::new(workers), Instant::now(), Vec::new());
            for (begins, tenant, millis) in steps {
                now += Duration::from_millis(millis);
                if begins {
                    let turns = fill(&mut shares, tenant, running.len(), now);
                    running.extend(turns.into_iter().map(|was_slow| (tenant, was_slow, now)));
                    prop_assert!(!running.is_empty());
                    prop_assert!(running.iter().filter(|turn| turn.0 == tenant).count() < workers.max(2));
                } else if let Some((tenant, was_slow, began)) = running.pop() {
                    shares.end(TenantKey(tenant), was_slow, Some(now - began), true, now);
                }
            }
        }
    }
}
