//! Decides whether an unfinished message is stuck. `trace` and `audit` both judge by this.

use super::chain::CLOCK_TOLERANCE_SECONDS;
use crate::query::finding::{Code, Finding};
use crate::query::observed::{ConsumerStatus, QueueStatus};

/// A stuck message, with the finding that explains it if there is one.
pub struct Stuck<'a>(pub Option<&'a Finding>);

/// Judges a message that waits for `consumer`, or that waits to be published if that is `None`. `age` is in seconds, by
/// this machine's clock.
pub fn of_message<'a>(queue: &'a QueueStatus, consumer: Option<&'a ConsumerStatus>, age: f64) -> Option<Stuck<'a>> {
    let upstream = queue.cause.as_ref().filter(|cause| consumer.is_none() || cause.code == Code::BrokerDown);
    let cause = consumer.and_then(|consumer| consumer.cause.as_ref()).or(upstream);
    let late_after = consumer.map_or_else(|| queue.late_after(), ConsumerStatus::late_after);
    let age = age + queue.database.clock_ahead_seconds;
    // A message from the future was enqueued before a clock was set back, so its real age is unknown.
    let is_stopped = cause.is_some_and(|cause| stops_every_message(cause.code) || age < -CLOCK_TOLERANCE_SECONDS);
    (is_stopped || age > late_after).then_some(Stuck(cause))
}

/// False for the causes that only make some messages late, or stop only some partitions.
fn stops_every_message(code: Code) -> bool {
    use Code::*;
    !matches!(code, CatchingUp | ClockSkew | ExpiredUnread | Late | OldMessages | Resending | WaitsForRelay)
}
