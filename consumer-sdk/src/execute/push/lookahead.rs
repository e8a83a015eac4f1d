//! How many messages get their tokens before a request slot is free for them.
//!
//! Making and checking tokens is cheap only if many share a statement. So a push consumer has more workers than
//! requests at once. The further ones work only while the application answers so fast that none waits long for a slot.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

/// The workers beyond the consumer's concurrency.
pub(crate) const MOST_AHEAD: usize = 256;
/// They hold at most as many messages as the application takes in this time.
const SPAN: Duration = Duration::from_millis(100);

pub(crate) struct Lookahead {
    concurrency: usize,
    /// A moving mean of how long a request takes.
    request: Mutex<Duration>,
    ahead: watch::Sender<usize>,
    /// How many messages have a token, and wait for a slot.
    ready: AtomicUsize,
}

/// Counts a message as ready until it is dropped.
pub(super) struct Ready<'a>(&'a AtomicUsize);

impl Drop for Ready<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Lookahead {
    pub(super) fn new(concurrency: usize) -> Self {
        Self { concurrency, request: Mutex::new(SPAN * 10), ahead: watch::Sender::new(0), ready: AtomicUsize::new(0) }
    }

    /// Completes when the worker with this number should take a turn.
    pub async fn wants(&self, worker: usize) {
        let is_wanted = |ahead: &usize| worker < self.concurrency + ahead;
        if !is_wanted(&self.ahead.borrow()) {
            let _ = self.ahead.subscribe().wait_for(is_wanted).await;
        }
    }

    pub(super) fn observe(&self, took: Duration) {
        let mut request = self.request.lock().unwrap();
        *request = (*request * 15 + took) / 16;
        let fit = (SPAN.div_duration_f64(*request) * self.concurrency as f64) as usize;
        // Only in large steps, because each wakes every waiting worker.
        let fit = if fit < self.concurrency { 0 } else { fit.min(MOST_AHEAD) };
        self.ahead.send_if_modified(|ahead| {
            let is_far = fit.abs_diff(*ahead) > *ahead / 4;
            if is_far {
                *ahead = fit;
            }
            is_far
        });
    }

    /// The application has stopped answering, or cannot be reached.
    pub(super) fn reset(&self) {
        *self.request.lock().unwrap() = SPAN * 10;
        self.ahead.send_if_modified(|ahead| std::mem::take(ahead) > 0);
    }

    pub(super) fn ready(&self) -> Ready<'_> {
        self.ready.fetch_add(1, Ordering::Relaxed);
        Ready(&self.ready)
    }

    /// Whether enough messages are ready to keep the slots full while more are gathered for a statement.
    pub(super) fn is_stocked(&self) -> bool {
        self.ready.load(Ordering::Relaxed) > (*self.ahead.borrow() / 3).max(self.concurrency)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn further_workers_run_only_while_the_application_is_quick() {
        let lookahead = Lookahead::new(8);
        let workers = || (0..1000).take_while(|worker| lookahead.wants(*worker).now_or_never().is_some()).count();
        let after = |millis| {
            (0..200).for_each(|_| lookahead.observe(Duration::from_millis(millis)));
            workers()
        };
        assert_eq!((workers(), after(200)), (8, 8));
        assert!((8 + 30..=8 + 50).contains(&after(20)));
        assert!((200..=8 + MOST_AHEAD).contains(&after(0)));
        lookahead.reset();
        assert_eq!((workers(), after(200)), (8, 8));
    }
}
