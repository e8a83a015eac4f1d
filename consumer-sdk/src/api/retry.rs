use std::time::Duration;

/// How often, and how soon, a failed message is tried again.
///
/// The default is 10 attempts, with waits that double from 1 s up to 5 minutes: about 8 minutes in all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    pub(crate) first: Duration,
    longest: Duration,
}

impl Default for Retry {
    fn default() -> Self {
        Self { attempts: 10, first: Duration::from_secs(1), longest: Duration::from_secs(300) }
    }
}

impl Retry {
    /// After this many failed attempts, the first included, the message is a dead letter.
    pub fn attempts(limit: u32) -> Self {
        Self { attempts: limit, ..Self::default() }
    }

    /// Waits `first` after the first failure, and twice as long after each further one, up to `longest`.
    /// Each wait is shortened by up to a quarter at random, so that messages that failed together spread out.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest: longest.max(first), ..self }
    }

    /// `jitter` is a random number from 0 to 1.
    pub(crate) fn delay(&self, failures: u32, jitter: f64) -> Duration {
        jetbox_runtime::timing::delay_with(self.first, self.longest, failures, jitter)
    }
}
