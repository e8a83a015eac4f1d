use std::fmt::{Display, Write};
use std::time::Duration;

const LONGEST_ERROR: usize = 4000;

/// Why a handler did not succeed, and what should happen next. `?` on any ordinary error makes one that retries.
#[derive(Debug, Clone)]
pub struct Failure {
    pub(crate) error: String,
    pub(crate) next: Next,
    /// Whether an [`Executor`](crate::Executor)'s target answered with this error, as opposed to not answering.
    pub(crate) is_answer: bool,
    /// In a group, which of the messages failed, if that is known.
    pub(crate) index: Option<usize>,
}

/// What should happen after a failure. The variants after `Reject` are only for `jetbox-push`. It is not public API.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Next {
    Retry,
    RetryAfter(Duration),
    Reject,
    /// The message never reached its handler, so there was no attempt. It stays in its lane.
    Wait,
    /// The handler lost its connection or its claim. That costs no attempt, unless it keeps happening to one message.
    Lost,
    /// Like `Retry`, but the target says that the fault is its own.
    Unavailable,
    /// The target does not know this kind of message yet. It is retried for as long as that takes.
    NotYet,
    /// The target is gone for good, so the consumer pauses itself. With tenants, only that tenant waits.
    Gone,
    /// The target answered with success, but committed no claim. It may have done the work all the same.
    Unclaimed,
}

impl Failure {
    /// Try again after the usual back-off, until the attempts run out.
    pub fn retry(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Retry)
    }

    /// Try again after this delay, as an API's `Retry-After` asks.
    ///
    /// A handler that calls an outside service then gets no message at all until the delay has passed, for up to a day,
    /// and no attempt is counted. In a handler with a transaction only this message waits, and the attempt counts unless
    /// the message before it has asked to wait too. With a [tenant header](crate::Consumer::tenant_header), other tenants
    /// do not wait.
    pub fn retry_after(delay: Duration, why: impl Display) -> Self {
        Self::new(why.to_string(), Next::RetryAfter(delay))
    }

    /// The message can never succeed: make it a dead letter now. If the handler rejects many in a row, that is taken for a
    /// bad deploy, and they get another try once it works again.
    pub fn reject(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Reject)
    }

    /// Not public API: an executor's target cannot be reached.
    #[doc(hidden)]
    pub fn unreachable(why: impl Display) -> Self {
        Self::new(why.to_string(), Next::Wait)
    }

    /// Not public API: an executor's target has answered with an error.
    #[doc(hidden)]
    pub fn answered(next: Next, why: impl Display) -> Self {
        Self { is_answer: true, ..Self::new(why.to_string(), next) }
    }

    /// Not public API: says which message of a group has failed.
    #[doc(hidden)]
    #[must_use]
    pub fn at(self, index: Option<usize>) -> Self {
        Self { index, ..self }
    }

    /// Not public API.
    #[doc(hidden)]
    pub fn new(mut error: String, next: Next) -> Self {
        if error.len() > LONGEST_ERROR {
            let length = error.len();
            error.truncate(error.floor_char_boundary(LONGEST_ERROR));
            let _ = write!(error, "... (cut from {length} bytes)");
        }
        // PostgreSQL's text cannot hold a NUL, and a failure that cannot be recorded would be retried for ever.
        Self { error: error.replace('\0', "\u{fffd}"), next, is_answer: false, index: None }
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(jetbox_runtime::trouble::describe(&*error.into()), Next::Retry)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.error)
    }
}
