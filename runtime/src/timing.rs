//! Delays between retries and between searches, and the deadline of a shutdown.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

/// The wait after failure number `failures`. It doubles from `first` up to `longest`. Up to a quarter is taken off at
/// random, so that things which failed together do not retry together.
pub fn delay(first: Duration, longest: Duration, failures: u32) -> Duration {
    delay_with(first, longest, failures, fastrand::f64())
}

/// Like [`delay`], but the caller gives the random number, from 0 to 1.
pub fn delay_with(first: Duration, longest: Duration, failures: u32, jitter: f64) -> Duration {
    let doubled = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(longest);
    doubled - (doubled / 4).mul_f64(jitter)
}

/// Paces a loop that retries through an outage. The delay starts small again once the loop has run for a while without
/// failing.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
    resumed: Option<Instant>,
}

impl Backoff {
    const FIRST: Duration = Duration::from_millis(50);
    const LONGEST: Duration = Duration::from_secs(2);
    const HEALTHY_AFTER: Duration = Duration::from_secs(10);

    pub async fn wait(&mut self) {
        if self.resumed.is_some_and(|resumed| resumed.elapsed() > Self::HEALTHY_AFTER) {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(delay(Self::FIRST, Self::LONGEST, self.failures)).await;
        self.resumed = Some(Instant::now());
    }
}

/// Says when a repeated search should start over from the beginning of its index, rather than from where it has reached.
///
/// While an old transaction is open, the beginning fills with entries of deleted rows. So the longer that search takes, the
/// more rarely it is made.
#[derive(Debug)]
pub struct Rescan {
    next: Option<Instant>,
    shortest_pause: Duration,
}

impl Default for Rescan {
    fn default() -> Self {
        Self::at_most_every(Duration::from_secs(5))
    }
}

impl Rescan {
    const LONGEST_PAUSE: Duration = Duration::from_secs(300);

    /// The pause must not be over five minutes.
    pub fn at_most_every(shortest_pause: Duration) -> Self {
        Self { next: None, shortest_pause }
    }

    /// Runs the search, and tells it whether to start over.
    pub async fn run<F: Future>(&mut self, search: impl FnOnce(bool) -> F) -> F::Output {
        let began = Instant::now();
        let is_due = self.next.is_none_or(|next| began >= next);
        let found = search(is_due).await;
        if is_due {
            self.next = Some(Instant::now() + (began.elapsed() * 100).clamp(self.shortest_pause, Self::LONGEST_PAUSE));
        }
        found
    }
}

/// Runs `work` with a token that is cancelled once `shutdown` completes. Returns `None` if the work has not ended
/// `limit` after that.
pub async fn until_deadline<F: Future>(
    shutdown: impl Future<Output = ()>,
    limit: Duration,
    work: impl FnOnce(CancellationToken) -> F,
) -> Option<F::Output> {
    let stop = CancellationToken::new();
    let deadline = async {
        shutdown.await;
        stop.cancel();
        tokio::time::sleep(limit).await;
    };
    tokio::select! {
        result = work(stop.clone()) => Some(result),
        () = deadline => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_stays_positive_and_capped_at_any_attempt() {
        let (first, longest) = (Duration::from_secs(1), Duration::from_secs(300));
        for failures in (0..5000).chain([u32::MAX]) {
            let full = Duration::from_secs(1 << failures.saturating_sub(1).min(20)).min(longest);
            let waited = delay(first, longest, failures);
            assert!(waited >= full * 3 / 4 && waited <= full, "{waited:?} after {failures}");
        }
    }

    #[test]
    fn delays_are_spread() {
        let second = Duration::from_secs(1);
        assert_ne!(delay(second, second, 1), delay(second, second, 1));
    }
}
