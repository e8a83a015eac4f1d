//! Why producers are asked to slow down.

use super::chain::{Chain, clock_step};
use crate::query::Verdict;
use crate::query::finding::{Code, Finding, Stage};
use crate::query::observed::{ConsumerStatus, QueueStatus};
use crate::query::queues::Queue;

/// Call this after the consumers have been diagnosed, since back-pressure is often an effect of their findings.
pub(super) fn add(status: &QueueStatus, upstream: &mut Chain) {
    let Some(reason) = &status.backlog.slow_down else { return };
    // The reason ends with the age of the oldest message: `for 12 s`.
    let oldest = reason.rsplit(' ').nth(1).and_then(|seconds| seconds.parse().ok());
    upstream.explain(oldest.and_then(|oldest| clock_step(&status.database, oldest)));

    let name = reason.strip_prefix("consumer ").and_then(|rest| rest.split(' ').next());
    let behind = status.consumers.iter().find(|one| Some(&*one.name) == name);
    let text = format!("producers are asked to slow down: {reason}");
    let stage = name.map_or(Stage::Relay, |_| Stage::Consumer);
    let finding = stage.problem(Code::BackPressure, &text, "speed up or scale out the stage that is behind");
    let of_consumer = behind.into_iter().flat_map(|one| &one.findings);
    let cause = of_consumer.filter(|finding| finding.verdict == Verdict::Problem).chain(upstream.cause.as_ref()).next();
    let finding = match cause {
        Some(cause) => Finding { stage: Stage::Producer, ..finding }.effect_of(cause),
        None if behind.is_some_and(|one| has_caught_up(&status.queue, one)) => {
            let remedy = "wait; it has caught up since the relay last measured it";
            Stage::Producer.advice(Code::BackPressure, text, remedy)
        }
        None => finding,
    };
    upstream.beside(finding);
}

/// Whether the consumer is now within the queue's limits for back-pressure. A limit of 0 means that there is none.
fn has_caught_up(queue: &Queue, consumer: &ConsumerStatus) -> bool {
    let (Some(lag), Some(inbox)) = (consumer.lag, &consumer.inbox) else { return false };
    let is_few = queue.max_backlog == 0 || (lag <= queue.max_backlog.unsigned_abs() && !consumer.lag_is_at_least);
    is_few && (queue.max_age_seconds == 0.0 || inbox.oldest_unprocessed_seconds <= Some(queue.max_age_seconds))
}
