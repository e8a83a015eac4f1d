use std::fmt::{Display, Write};
use std::time::Duration;

const LONGEST_ERROR: usize = 4000;

/// Why a handler did not succeed, and what should happen next. `?` on any ordinary error makes one that retries.
#[derive(Debug, Clone)]
pub struct Failure {
    pub(crate) error: String,
    pub(crate) next: Next,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Next {
    Retry,
    RetryAfter(Duration),
    Reject,
    /// The message never reached what handles it, so there was no attempt.
    Wait,
}

impl Failure {
    /// Try again after the usual back-off, until the attempts run out.
    pub fn retry(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Retry)
    }

    /// Like [`retry`](Self::retry), but after this delay, as an API's `Retry-After` asks. It counts as an attempt.
    pub fn retry_after(delay: Duration, why: impl Display) -> Self {
        Self::new(why.to_string(), Next::RetryAfter(delay))
    }

    /// The message can never succeed: make it a dead letter now.
    pub fn reject(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Reject)
    }

    /// For `jetbox-push`, and no public interface: its target cannot be reached. The message stays in its lane.
    #[doc(hidden)]
    pub fn unreachable(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Wait)
    }

    fn new(mut error: String, next: Next) -> Self {
        if error.len() > LONGEST_ERROR {
            let length = error.len();
            error.truncate(error.floor_char_boundary(LONGEST_ERROR));
            let _ = write!(error, "... (cut from {length} bytes)");
        }
        // PostgreSQL's text cannot hold a NUL, and a failure that cannot be recorded would be retried for ever.
        Self { error: error.replace('\0', "\u{fffd}"), next }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(jetbox_runtime::internal::describe(&*error.into()), Next::Retry)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.error)
    }
}
