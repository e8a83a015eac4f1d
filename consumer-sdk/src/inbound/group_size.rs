//! How many of a handler's messages may share a transaction now.
//!
//! The size starts at one and grows while groups succeed. It shrinks after a failure, which is mostly a wait for another
//! group's lock. It also shrinks after a slow run, because a slow handler gains nothing from a shared commit, and is
//! better spread over all of the workers.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The handlers of one group should take no longer than this.
const SLOW: Duration = Duration::from_millis(100);
const GROWTH: f64 = 0.25;
const SHRINKAGE: f64 = 0.7;

pub(crate) struct GroupSize {
    most: f64,
    state: Mutex<State>,
}

struct State {
    size: f64,
    /// When the slow group that last shrank the size ended.
    slowed_at: Option<Instant>,
}

impl GroupSize {
    pub fn up_to(most: usize) -> Self {
        Self { most: most as f64, state: Mutex::new(State { size: 1.0, slowed_at: None }) }
    }

    pub fn get(&self) -> usize {
        self.state.lock().unwrap().size as usize
    }

    pub fn failed(&self) {
        self.state.lock().unwrap().shrink();
    }

    /// Learns from the handlers of one transaction that has committed.
    pub fn succeeded(&self, began: Instant, took: Duration) {
        let mut state = self.state.lock().unwrap();
        if took < SLOW {
            state.size = (state.size + GROWTH).min(self.most);
        } else if state.slowed_at.is_none_or(|slowed_at| began >= slowed_at) {
            // One stall of the database slows every worker's group. It shrinks the size only once, or groups would be
            // smallest just when a backlog has built up.
            state.slowed_at = Some(began + took);
            state.shrink();
        }
    }
}

impl State {
    fn shrink(&mut self) {
        self.size = (self.size * SHRINKAGE).max(1.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest size in the later half of many transactions, in which a message takes `each`.
    fn settles_at(each: Duration, collides_from: usize) -> usize {
        let (size, mut now) = (GroupSize::up_to(32), Instant::now());
        let sizes = (0..1000).map(|_| {
            let took = each * size.get() as u32;
            if size.get() < collides_from {
                size.succeeded(now, took)
            } else {
                size.failed()
            }
            now += took;
            size.get()
        });
        sizes.skip(500).max().unwrap()
    }

    #[test]
    fn groups_that_were_slow_together_shrink_it_once() {
        let (size, began) = (GroupSize::up_to(32), Instant::now());
        (0..1000).for_each(|_| size.succeeded(began, Duration::ZERO));
        (0..8).for_each(|_| size.succeeded(began, SLOW));
        assert_eq!(size.get(), 22);
        size.succeeded(began + SLOW, SLOW);
        assert_eq!(size.get(), 15);
    }

    #[test]
    fn it_grows_until_it_is_at_the_limit_or_slow_or_collides() {
        assert_eq!(settles_at(Duration::from_micros(100), usize::MAX), 32);
        assert_eq!(settles_at(Duration::from_millis(10), usize::MAX), 10);
        assert_eq!(settles_at(Duration::from_secs(1), usize::MAX), 1);
        assert_eq!(settles_at(Duration::from_micros(100), 8), 8);
    }
}
