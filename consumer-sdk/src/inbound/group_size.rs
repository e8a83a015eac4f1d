//! How many of a handler's messages may share a transaction now.
//!
//! It starts at one and grows while all goes well. It shrinks after a failure, which is mostly a wait for another
//! group's lock, and after a slow run: a slow handler gains nothing from a shared commit, and needs all of the workers.

use std::sync::Mutex;
use std::time::Duration;

/// The handlers of one group should take no longer than this.
const SLOW: Duration = Duration::from_millis(100);
const GROWTH: f64 = 0.25;
const SHRINKAGE: f64 = 0.7;

pub(crate) struct GroupSize {
    most: f64,
    now: Mutex<f64>,
}

impl GroupSize {
    pub fn up_to(most: usize) -> Self {
        Self { most: most as f64, now: Mutex::new(1.0) }
    }

    pub fn get(&self) -> usize {
        *self.now.lock().unwrap() as usize
    }

    /// Learns from the handlers of one transaction.
    pub fn observe(&self, succeeded: bool, took: Duration) {
        let mut now = self.now.lock().unwrap();
        *now = if succeeded && took < SLOW { *now + GROWTH } else { *now * SHRINKAGE }.clamp(1.0, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The largest size in the later half of many transactions, in which a message takes `each`.
    fn settles_at(each: Duration, collides_from: usize) -> usize {
        let size = GroupSize::up_to(32);
        let sizes = (0..1000).map(|_| {
            size.observe(size.get() < collides_from, each * size.get() as u32);
            size.get()
        });
        sizes.skip(500).max().unwrap()
    }

    #[test]
    fn it_grows_until_it_is_at_the_limit_or_slow_or_collides() {
        assert_eq!(settles_at(Duration::from_micros(100), usize::MAX), 32);
        assert_eq!(settles_at(Duration::from_millis(10), usize::MAX), 10);
        assert_eq!(settles_at(Duration::from_secs(1), usize::MAX), 1);
        assert_eq!(settles_at(Duration::from_micros(100), 8), 8);
    }
}
