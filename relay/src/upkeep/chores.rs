//! Retries a failed statement that publishing does not depend on. Ending the round for it would leave publishing
//! only the moments between one failure and the next.

use std::collections::BTreeMap;
use std::sync::Mutex;

use jetbox_runtime::postgres::is_connection_lost;
use jetbox_runtime::timing::Backoff;
use metrics::{Counter, counter};

/// One leader's.
pub(crate) struct Chores {
    queue: String,
    errors: Counter,
    failing: Mutex<BTreeMap<&'static str, String>>,
}

impl Chores {
    pub fn new(queue: &str) -> Self {
        let errors = counter!("jetbox_relay_background_errors_total", "queue" => queue.to_owned());
        Self { queue: queue.to_owned(), errors, failing: Mutex::default() }
    }

    /// Repeats `step` until it succeeds. Fails only if the connection is lost.
    pub async fn insist<T, F>(&self, chore: &'static str, step: impl Fn() -> F) -> sqlx::Result<T>
    where
        F: Future<Output = sqlx::Result<T>>,
    {
        let mut backoff = Backoff::default();
        loop {
            match step().await {
                Err(error) if !is_connection_lost(&error) => {
                    tracing::warn!(queue = self.queue, %error, "cannot {chore}; publishing goes on");
                    self.errors.increment(1);
                    self.failing.lock().unwrap().insert(chore, format!("cannot {chore}: {error}"));
                }
                result => {
                    self.failing.lock().unwrap().remove(chore);
                    return result;
                }
            }
            backoff.wait().await;
        }
    }

    pub fn error(&self) -> Option<String> {
        self.failing.lock().unwrap().values().next().cloned()
    }
}
