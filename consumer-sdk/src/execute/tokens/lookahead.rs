//! How many turns get their tokens before a slot is free for them.
//!
//! Making and checking tokens is cheap only if many of them share a statement. So a consumer with tokens has more
//! workers than slots. The extra workers are active only while the handler is so fast that no turn waits long for a slot.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

/// How many extra workers there are, beyond the consumer's concurrency.
pub(crate) const MOST_AHEAD: usize = 256;
/// The extra workers hold at most as many turns as the handler gets through in this time.
const SPAN: Duration = Duration::from_millis(100);

pub(crate) struct Lookahead {
    concurrency: usize,
    /// A moving average of how long the handler takes for a turn.
    mean_run: Mutex<Duration>,
    /// How many of the extra workers are active.
    ahead: watch::Sender<usize>,
    /// How many turns have their tokens, and are waiting for a slot.
    ready: AtomicUsize,
}

/// Counts a turn as ready until it is dropped.
pub(crate) struct Ready<'a>(&'a AtomicUsize);

impl Drop for Ready<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Lookahead {
    pub(super) fn new(concurrency: usize) -> Self {
        Self { concurrency, mean_run: Mutex::new(SPAN * 10), ahead: watch::Sender::new(0), ready: AtomicUsize::new(0) }
    }

    /// Completes when the worker with this number should take a turn.
    pub async fn wants(&self, worker: usize) {
        let is_wanted = |ahead: &usize| worker < self.concurrency + ahead;
        if !is_wanted(&self.ahead.borrow()) {
            let _ = self.ahead.subscribe().wait_for(is_wanted).await;
        }
    }

    /// Learns how long a turn took, for a handler whose turns may have this many `messages`. `None` says that the
    /// handler has stopped answering or cannot be reached, and stops the extra workers.
    pub fn observe(&self, took: Option<Duration>, messages: usize) {
        let mut mean = self.mean_run.lock().unwrap();
        *mean = took.map_or(SPAN * 10, |took| (*mean * 15 + took) / 16);
        let fit = (SPAN.div_duration_f64(*mean) * self.concurrency as f64) as usize;
        // A turn of several messages fills a statement by itself. Many workers would only split the waiting messages
        // into smaller groups.
        let most = if messages > 1 { (self.concurrency * 2).min(MOST_AHEAD) } else { MOST_AHEAD };
        let fit = if fit < self.concurrency { 0 } else { fit.min(most) };
        self.ahead.send_if_modified(|ahead| {
            // Small changes are left out, because each change wakes every waiting worker.
            let is_far = fit.abs_diff(*ahead) > *ahead / 4;
            if is_far {
                *ahead = fit;
            }
            is_far
        });
    }

    pub fn ready(&self) -> Ready<'_> {
        self.ready.fetch_add(1, Ordering::Relaxed);
        Ready(&self.ready)
    }

    /// Whether enough turns are ready to keep the slots busy while the batcher waits for more requests.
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
            (0..200).for_each(|_| lookahead.observe(Some(Duration::from_millis(millis)), 1));
            workers()
        };
        assert_eq!((workers(), after(200)), (8, 8));
        assert!((8 + 30..=8 + 50).contains(&after(20)));
        assert!((200..=8 + MOST_AHEAD).contains(&after(0)));
        lookahead.observe(None, 1);
        assert_eq!((workers(), after(200)), (8, 8));
    }
}
