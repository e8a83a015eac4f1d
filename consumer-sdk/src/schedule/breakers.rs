//! Each handler's [`Breaker`] and, if the consumer has tenants, one more for each tenant that has failed lately.
//!
//! The handler's own breaker sees every result, so a failure that would cost no attempt without tenants costs none with
//! them. But its outage slows everyone down, and is reported, only if it is *general*: several tenants have begun to fail
//! since the last success. A back-off that the target asks for is the tenant's.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::breaker::Breaker;
use super::recent::Recent;
use crate::inbound::TenantKey;

/// This many tenants make an outage general. Two are enough for a handler that has seen no more.
const TENANTS_OF_AN_OUTAGE: usize = 3;
/// If this many tenants in a row ask for a back-off, they probably share one limit. All then wait, but only briefly.
const TENANTS_OF_A_BACK_OFF: usize = 10;
const GENERAL_BACK_OFF: Duration = Duration::from_secs(1);

/// They outlive a lost database session, because a handler's outage does too.
pub(crate) struct Breakers(Vec<Mutex<HandlerBreakers>>);

pub(crate) struct HandlerBreakers {
    pub all: Breaker,
    /// `None` if the consumer has no tenants. A forgotten tenant's breaker opens again with its next failures.
    tenants: Option<Recent<TenantKey, Breaker>>,
    /// The first few tenants that the handler has run for.
    seen: Vec<TenantKey>,
    /// How many tenants have begun to fail since the handler's last success.
    newly_failing: usize,
    /// Whether the last outage that has ended was general.
    was_general: bool,
}

impl Breakers {
    pub fn new(handlers: usize, outage_limit: Duration, has_tenants: bool) -> Self {
        let closed = || HandlerBreakers {
            all: Breaker::new(outage_limit),
            tenants: has_tenants.then(|| Recent::new(|_| false)),
            seen: Vec::new(),
            newly_failing: 0,
            was_general: false,
        };
        Self(std::iter::repeat_with(closed).map(Mutex::new).take(handlers).collect())
    }

    pub fn of(&self, handler: usize) -> MutexGuard<'_, HandlerBreakers> {
        self.0[handler].lock().unwrap()
    }

    /// For how long a handler has been failing while none has worked. Another instance may have a target that does.
    pub fn broken_for(&self, now: Instant) -> Duration {
        let all = || self.0.iter().map(|breakers| breakers.lock().unwrap());
        let may_be_ours = |one: &HandlerBreakers| one.is_general() || one.seen.len() < 2 || one.all.is_unreachable(now);
        let since = all().filter(|one| may_be_ours(one)).filter_map(|one| one.all.broken_since(now)).min();
        let worked_at = all().filter_map(|one| one.all.worked_at).max();
        since.map_or(Duration::ZERO, |since| now.saturating_duration_since(worked_at.map_or(since, |at| at.max(since))))
    }
}

impl HandlerBreakers {
    pub fn has_tenants(&self) -> bool {
        self.tenants.is_some()
    }

    /// The tenant's own breaker, if it has failed lately.
    pub fn own(&self, tenant: TenantKey) -> Option<&Breaker> {
        self.tenants.as_ref()?.get(&tenant)
    }

    fn is_general(&self) -> bool {
        !self.has_tenants() || self.newly_failing >= self.seen.len().clamp(2, TENANTS_OF_AN_OUTAGE)
    }

    fn see(&mut self, tenant: TenantKey) {
        if self.seen.len() < TENANTS_OF_AN_OUTAGE && !self.seen.contains(&tenant) {
            self.seen.push(tenant);
        }
    }

    /// Tells the tenant's breaker of a failure. `None` if the consumer has no tenants.
    fn tell_own<T>(&mut self, tenant: TenantKey, tell: impl FnOnce(&mut Breaker) -> T) -> Option<T> {
        let own = self.tenants.as_mut()?.change(tenant, || Breaker::new(self.all.outage_limit));
        let (was_failing, result) = (own.is_failing(), tell(own));
        self.newly_failing += usize::from(!was_failing && own.is_failing());
        self.see(tenant);
        Some(result)
    }

    pub fn has_general_outage(&self, now: Instant) -> bool {
        self.all.has_outage(now) && self.is_general()
    }

    pub fn has_outage(&self, tenant: TenantKey, now: Instant) -> bool {
        self.has_general_outage(now) || self.own(tenant).is_some_and(|own| own.has_outage(now))
    }

    /// During a general outage and just after one, the time from which dead letters may be due to it.
    pub fn suspect_since(&self, now: Instant) -> Option<Instant> {
        let is_general = if self.all.has_outage(now) { self.is_general() } else { self.was_general };
        self.all.suspect_since(now).filter(|_| is_general)
    }

    /// The tenants that have an outage of their own, or have just had one.
    pub fn suspect_tenants(&self, now: Instant) -> impl Iterator<Item = TenantKey> {
        let tenants = self.tenants.iter().flat_map(Recent::iter);
        tenants.filter(move |(_, own)| own.suspect_since(now).is_some()).map(|(tenant, _)| *tenant)
    }

    /// The error to report, while something is wrong with the handler as a whole.
    pub fn complaint(&self, now: Instant) -> Option<&str> {
        self.all.complaint(now).filter(|_| self.is_general() || self.all.is_unreachable(now))
    }

    pub fn throttled_until(&self, tenant: TenantKey, now: Instant) -> Option<Instant> {
        self.all.throttled_until(now).max(self.own(tenant).and_then(|own| own.throttled_until(now)))
    }

    /// See [`Breaker::next_probe`].
    pub fn next_probe(&self, tenant: TenantKey, failed_at: Option<Instant>, now: Instant) -> Option<Instant> {
        let general = self.all.next_probe(failed_at, now).filter(|_| self.is_general());
        general.max(self.own(tenant).and_then(|own| own.next_probe(failed_at, now)))
    }

    /// See [`Breaker::admits`].
    pub fn admits(&mut self, tenant: TenantKey, now: Instant) -> bool {
        let own = self.tenants.as_mut().and_then(|tenants| tenants.get_mut(&tenant));
        own.is_none_or(|own| own.admits(now)) && self.all.admits(now)
    }

    /// See [`Breaker::back_off`].
    pub fn back_off(&mut self, tenant: TenantKey, length: Duration, error: &str, now: Instant) -> bool {
        let Some(is_notable) = self.tell_own(tenant, |own| own.back_off(length, error, now)) else {
            return self.all.back_off(length, error, now);
        };
        if self.newly_failing >= TENANTS_OF_A_BACK_OFF {
            self.all.back_off(length.min(GENERAL_BACK_OFF), error, now);
        }
        is_notable
    }

    /// See [`Breaker::unclaimed`].
    pub fn unclaimed(&mut self, tenant: TenantKey, error: &str, now: Instant) {
        self.tell_own(tenant, |own| own.unclaimed(error, now));
        if self.is_general() {
            self.all.unclaimed(error, now);
        }
    }

    /// See [`Breaker::waits_with_others`].
    pub fn waits_with_others(&mut self, tenant: TenantKey, aggregate: u64, now: Instant) -> bool {
        let own = self.tell_own(tenant, |own| own.waits_with_others(aggregate, now));
        self.all.waits_with_others(aggregate, now) || own == Some(true)
    }

    /// See [`Breaker::failed`].
    pub fn failed(
        &mut self,
        tenant: TenantKey,
        aggregate: u64,
        failed_at: Option<Instant>,
        error: &str,
        now: Instant,
    ) -> bool {
        let own = self.tell_own(tenant, |own| own.failed(aggregate, failed_at, error, now));
        self.all.failed(aggregate, failed_at, error, now) && own != Some(false)
    }

    /// See [`Breaker::succeeded`]. The success of a retry is kept even for a tenant that has no breaker, as after a
    /// restart, because its dead letters may wait for one.
    pub fn succeeded(&mut self, tenant: TenantKey, is_retry: bool, began: Instant, now: Instant) -> bool {
        let (is_general, limit) = (self.is_general(), self.all.outage_limit);
        let own = self.tenants.as_mut().and_then(|tenants| match is_retry {
            true => Some(tenants.change(tenant, || Breaker::new(limit))),
            false => tenants.get_mut(&tenant),
        });
        let (own_has_ended, has_ended) =
            (own.is_some_and(|own| own.succeeded(began, now)), self.all.succeeded(began, now));
        if has_ended {
            self.was_general = is_general;
        }
        self.newly_failing = 0;
        self.see(tenant);
        own_has_ended || (has_ended && is_general)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const HOUR: Duration = Duration::from_secs(3600);
    const DOWN: TenantKey = TenantKey(1);
    const WELL: TenantKey = TenantKey(2);

    #[test]
    fn one_tenants_outage_and_back_off_are_its_own_and_outlast_the_others_successes() {
        let (breakers, now) = (Breakers::new(1, HOUR, true), Instant::now());
        breakers.of(0).succeeded(WELL, false, now, now);
        (0..100).for_each(|aggregate| _ = breakers.of(0).failed(DOWN, aggregate, None, "down", now));
        breakers.of(0).back_off(DOWN, HOUR, "429", now);
        assert_eq!(breakers.broken_for(now + SECOND), Duration::ZERO);
        let (mut handler, later) = (breakers.of(0), now + SECOND);
        assert_eq!((handler.complaint(now), handler.suspect_since(now)), (None, None));
        assert!(!handler.has_outage(WELL, now) && handler.admits(WELL, now));
        assert_eq!(handler.next_probe(WELL, Some(now), now), None);

        handler.succeeded(WELL, false, later, later);
        assert!(!handler.failed(DOWN, 0, Some(now), "down", later) && !handler.admits(DOWN, later));
        assert_eq!(Vec::from_iter(handler.suspect_tenants(later)), [DOWN]);
    }

    #[test]
    fn many_tenants_that_fail_once_each_are_a_general_outage_and_a_short_general_back_off() {
        let (breakers, now) = (Breakers::new(1, HOUR, true), Instant::now());
        let mut handler = breakers.of(0);
        assert_eq!((10..50_000).filter(|one| handler.failed(TenantKey(*one), *one, None, "down", now)).count(), 9);
        assert!(handler.has_outage(WELL, now) && handler.complaint(now) == Some("down"));
        handler.back_off(DOWN, HOUR, "429", now);
        assert_eq!(handler.throttled_until(WELL, now), Some(now + GENERAL_BACK_OFF));
        assert!(handler.succeeded(WELL, false, now, now) && handler.suspect_since(now).is_some());
    }

    #[test]
    fn an_instance_is_broken_only_while_none_of_its_handlers_works_and_it_has_tried_lately() {
        let (breakers, now) = (Breakers::new(2, HOUR, false), Instant::now());
        (0..3).for_each(|second| _ = breakers.of(0).all.failed(7, None, "503", now + SECOND * second));
        assert_eq!(breakers.broken_for(now + SECOND * 9), SECOND * 9);
        assert_eq!(breakers.broken_for(now + SECOND * 2 + crate::schedule::breaker::STEP_DOWN_FOR), Duration::ZERO);
        breakers.of(1).all.succeeded(now + SECOND * 8, now + SECOND * 8);
        assert_eq!(breakers.broken_for(now + SECOND * 9), SECOND);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_failure_that_costs_nothing_without_tenants_costs_nothing_with_them(
            results in prop::collection::vec((0..30u8, 0..5u64, 0..40u64, prop::option::of(0..50u32)), 0..300),
        ) {
            let ([plain, with], mut now) = ([false, true].map(|it| Breakers::new(1, HOUR, it)), Instant::now() + HOUR);
            for (result, tenant, aggregate, failed_ago) in results {
                now += SECOND;
                let (tenant, failed_at) = (TenantKey(tenant), failed_ago.map(|seconds| now - SECOND * seconds));
                let [plain, with] = [&plain, &with].map(|breakers| match result {
                    0 => breakers.of(0).succeeded(tenant, failed_at.is_some(), now, now),
                    _ => breakers.of(0).failed(tenant, aggregate, failed_at, "down", now),
                });
                prop_assert!(result == 0 || plain || !with);
            }
        }
    }
}
