//! From what was observed to causes and their effects. It asks no server and no clock.
//!
//! `status`, `doctor`, `trace`, `audit`, the dashboard and its metrics all show these findings.

mod chain;
mod consumer;
mod handler;
mod message;
mod pressure;
mod queue;
#[cfg(test)]
mod tests;
mod trouble;

use std::time::Duration;

use jetbox_runtime::trouble::Cause;

pub use self::message::{Stuck, of_message};
use super::Verdict;
use super::finding::{Code, Finding, Stage};
use super::observed::{QueueStatus, Status};
use crate::output::span;

/// A sample is out of date once the next one is this late.
const SAMPLE_PATIENCE: Duration = Duration::from_secs(4);

/// Fills in the findings and the verdict.
pub fn diagnose(status: &mut Status) {
    status.queues.iter_mut().for_each(of_queue);
    let verdicts = status.all_findings().map(|finding| finding.verdict);
    status.verdict = Verdict::of(verdicts).max(Verdict::NotChecked.when(!status.not_checked.is_empty()));
}

fn of_queue(status: &mut QueueStatus) {
    let mut upstream = queue::diagnose(status);
    let of_consumers: Vec<_> = status.consumers.iter().map(|one| consumer::diagnose(status, &upstream, one)).collect();
    for (consumer, chain) in status.consumers.iter_mut().zip(of_consumers) {
        (consumer.findings, consumer.cause) = (chain.findings, chain.cause);
    }
    pressure::add(status, &mut upstream);
    (status.findings, status.cause) = (upstream.findings, upstream.cause);
}

/// Whether a program is blamed for not reaching a broker that answers.
pub fn may_be_reconnecting(status: &QueueStatus) -> bool {
    let mut troubles = status.troubles.iter().chain(status.consumers.iter().flat_map(|consumer| &consumer.troubles));
    status.all_findings().any(|finding| finding.code == Code::CutOff && finding.verdict == Verdict::Problem)
        && (troubles.any(|one| one.trouble.cause == Cause::BrokerUnreachable) || status.queue.last_error.is_some())
}

/// For when the broker has just been seen down. If it answers now, a program's trouble with it counts as over.
pub fn allow_for_reconnecting(status: &mut QueueStatus) {
    if status.broker_unread.is_none() {
        let of_consumers = status.consumers.iter_mut().flat_map(|consumer| &mut consumer.troubles);
        for one in
            status.troubles.iter_mut().chain(of_consumers).filter(|one| one.trouble.cause == Cause::BrokerUnreachable)
        {
            one.trouble.ended_seconds_ago.get_or_insert(0.0);
        }
        status.queue.last_error.take_if(|error| error.starts_with(queue::UNREACHABLE));
    }
}

/// For a database that could not be read. `stage` is whose it is.
pub fn of_unread_database(stage: Stage, cause: Cause, why: &str) -> Finding {
    match cause {
        // The relay or consumer meets the same lock.
        Cause::DatabaseBlocked => stage.problem(Code::DatabaseBlocked, why, trouble::advice(cause).1),
        Cause::RowSecurity => stage.finding(Verdict::NotChecked, Code::RowSecurity, why, trouble::advice(cause).1),
        _ => {
            let remedy = match cause {
                Cause::DatabaseUnreachable => "see that PostgreSQL runs, and that this machine can reach it",
                Cause::DatabaseLogin => "check the login in the URL",
                Cause::DatabaseConnections => trouble::advice(cause).1,
                _ => "check the URL, the role's job and the server",
            };
            stage.finding(Verdict::NotChecked, Code::DatabaseNotChecked, why, remedy)
        }
    }
}

/// For a view that takes a sample every `interval`, and whose latest is `age` old.
pub fn of_sample(age: Duration, interval: Duration) -> Option<Finding> {
    (age > interval + SAMPLE_PATIENCE).then(|| {
        let text = format!("a server has stopped answering; what is shown is {} old", span(age.as_secs_f64()));
        let remedy = "see whether PostgreSQL is frozen or overloaded; jetbox status names the server";
        Stage::Producer.finding(Verdict::NotChecked, Code::StaleSample, text, remedy)
    })
}

/// For a scheduled `reconcile`: how many keys its last result had wrong, and why its latest run has none.
pub fn of_results(mismatches: Option<u64>, error: Option<&str>) -> Vec<Finding> {
    let wrong = mismatches.filter(|count| *count > 0).map(|count| {
        Stage::Consumer.problem(
            Code::ResultsWrong,
            format!("the business result differs for {count} of its keys"),
            "jetbox reconcile",
        )
    });
    let why = error.or(mismatches.is_none().then_some("the first comparison is still running"));
    let unchecked = why.map(|why| {
        let text = format!("the business result was not checked: {why}");
        Stage::Consumer.finding(
            Verdict::NotChecked,
            Code::ResultsNotChecked,
            text,
            "try both queries with jetbox reconcile",
        )
    });
    wrong.into_iter().chain(unchecked).collect()
}
