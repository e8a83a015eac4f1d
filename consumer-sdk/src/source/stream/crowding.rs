//! Which tenants' messages to park, so that a partition's reader gets to what lies behind them on the stream. Nothing
//! here does I/O, or looks at a clock.
//!
//! A parked message costs the database about as much again as a quick handler does. So a consumer that is getting on
//! well parks only a tenant that has nearly all of the window, and even traffic is never parked. A slow consumer has
//! time to spare, and parks every tenant that has a notable part of it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::inbound::TenantKey;
use crate::schedule::{LaneKey, LaneLoad, PASSING_FOR};

/// A message that has been in the window for this long is not about to run.
const LONG_WAIT: Duration = Duration::from_secs(2);
/// A consumer that finishes fewer messages than this in a second is slow.
const SLOW_RATE: f64 = 500.0;
const BETWEEN_SAMPLES: Duration = Duration::from_secs(1);
/// A tenant with one in this many of the window's messages has a notable part.
const NOTABLE_PART: usize = 32;
/// Among fewer messages than this, one tenant often has most by chance.
const FEWEST_TO_DOMINATE: usize = 8;

/// What a reader sees when it asks.
pub(super) struct Sight {
    pub is_full: bool,
    /// How many messages the window has, and how many more the stream has for it.
    pub fetched: usize,
    pub unfetched: u64,
    /// How many messages the consumer's workers have finished so far.
    pub finished: u64,
}

#[derive(Default)]
pub(super) struct Crowding {
    /// A time since which the window has kept filling up, and the count of finished messages then.
    sample: Option<(Instant, u64)>,
    full_at: Option<Instant>,
    is_slow: bool,
    parked_at: Option<Instant>,
}

impl Crowding {
    /// Returns the lanes to park.
    pub fn choose(&mut self, lanes: &[LaneLoad], sight: &Sight, now: Instant) -> Vec<LaneKey> {
        if sight.is_full {
            self.measure(sight.finished, now);
        }
        let mut tenants: HashMap<TenantKey, (usize, Duration)> = HashMap::new();
        for lane in lanes {
            let (messages, waited) = tenants.entry(lane.tenant).or_default();
            (*messages, *waited) = (*messages + lane.messages, lane.waited.max(*waited));
        }
        // A short backlog is soon worked off. But a reader that has begun to go past one goes on to its end.
        let is_passing = self.parked_at.is_some_and(|time| now - time < PASSING_FOR);
        let is_behind = sight.unfetched > if is_passing { 0 } else { sight.fetched as u64 };
        let is_in_the_way = |lane: &&LaneLoad| {
            let (messages, waited) = tenants[&lane.tenant];
            if !sight.is_full {
                // It is in nobody's way yet, but reports know the tenants of parked messages only.
                return lane.is_held_back && waited > LONG_WAIT;
            }
            lane.is_held_back
                || (is_behind && messages >= FEWEST_TO_DOMINATE && messages * 3 > sight.fetched * 2)
                || ((self.is_slow || waited > LONG_WAIT) && messages * NOTABLE_PART >= sight.fetched)
        };
        let chosen = Vec::from_iter(lanes.iter().filter(is_in_the_way).map(|lane| lane.key));
        if !chosen.is_empty() {
            self.parked_at = Some(now);
        }
        chosen
    }

    /// The rate says something only while there is enough to do, so it is measured only while the window keeps filling.
    fn measure(&mut self, finished: u64, now: Instant) {
        if self.full_at.replace(now).is_none_or(|time| now - time > BETWEEN_SAMPLES) {
            (self.sample, self.is_slow) = (None, false);
        }
        let (since, before) = *self.sample.get_or_insert((now, finished));
        if now - since >= BETWEEN_SAMPLES {
            self.is_slow = ((finished - before) as f64) < SLOW_RATE * (now - since).as_secs_f64();
            self.sample = Some((now, finished));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A full window of 120 lanes is looked at for 2 s. Returns how many of them are parked at the end.
    fn parked(tenant_of: fn(u64) -> u64, unfetched: u64, per_second: u64, held_back: Option<u64>) -> usize {
        let lane = |aggregate| LaneLoad {
            key: LaneKey { partition: 0, aggregate },
            tenant: TenantKey(tenant_of(aggregate)),
            messages: 1,
            waited: Duration::ZERO,
            is_held_back: held_back == Some(tenant_of(aggregate)),
        };
        let (lanes, mut crowding, began) = (Vec::from_iter((0..120).map(lane)), Crowding::default(), Instant::now());
        let counts = Vec::from_iter((0..20).map(|tenth| {
            let sight = Sight { is_full: true, fetched: 120, unfetched, finished: per_second * tenth / 10 };
            crowding.choose(&lanes, &sight, began + Duration::from_millis(tenth * 100)).len()
        }));
        counts[19]
    }

    #[test]
    fn a_quick_consumer_parks_only_a_tenant_that_is_held_back_or_fills_the_window_of_a_long_backlog() {
        assert_eq!(parked(|lane| lane.max(99), 10_000, 5000, None), 100);
        assert_eq!(parked(|lane| lane.max(99), 50, 5000, None), 0);
        assert_eq!(parked(|lane| lane % 2, 10_000, 5000, None), 0);
        assert_eq!(parked(|lane| lane % 60, 0, 5000, Some(7)), 2);
    }

    #[test]
    fn a_slow_consumer_parks_several_large_tenants_but_not_many_small_ones() {
        assert_eq!(parked(|lane| if lane < 100 { lane % 5 } else { lane }, 0, 100, None), 100);
        assert_eq!(parked(|lane| lane, 10_000, 100, None), 0);
    }
}
