//! Turns what `status` has observed into findings: causes, and their effects. It does no I/O and reads no clock.
//!
//! `status`, `doctor`, `trace`, `audit`, the dashboard and its metrics all show these findings.

mod chain;
mod consumer;
mod handler;
mod message;
mod pressure;
mod queue;
mod tenants;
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
    status.verdict = Verdict::of(verdicts).or_not_checked(&status.not_checked);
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

/// Whether a relay or consumer is blamed for not reaching a broker that answers this command. The broker may only
/// just have restarted, so a second look can clear the program.
pub fn may_be_reconnecting(status: &QueueStatus) -> bool {
    let mut troubles = status.troubles.iter().chain(status.consumers.iter().flat_map(|consumer| &consumer.troubles));
    status.all_findings().any(|finding| finding.code == Code::CutOff && finding.verdict == Verdict::Problem)
        && (troubles.any(|one| one.trouble.cause == Cause::BrokerUnreachable) || status.queue.last_error.is_some())
}

/// Call this if an earlier sample has just seen the broker down. If it answers now, programs that still cannot reach it
/// are only reconnecting, so their trouble counts as over.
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

/// The finding for a database that could not be read. `stage` is the stage that the database belongs to.
pub fn of_unread_database(stage: Stage, cause: Cause, why: &str) -> Finding {
    let (code, usual) = trouble::advice(cause);
    let remedy = match cause {
        // This is a problem and not just a failed check, because the same lock stops the relay or consumer.
        Cause::DatabaseBlocked => return stage.problem(code, why, usual),
        Cause::RowSecurity => return stage.not_checked(code, why, usual),
        Cause::DatabaseUnreachable => "see that PostgreSQL runs, and that this machine can reach it",
        Cause::DatabaseLogin => "check the login in the URL",
        Cause::DatabaseConnections => usual,
        _ => "check the URL, the role's job and the server",
    };
    stage.not_checked(Code::DatabaseNotChecked, why, remedy)
}

/// Warns that a page or `status --watch` is out of date. It takes a sample every `interval`, and the latest is `age` old.
pub fn of_sample(age: Duration, interval: Duration) -> Option<Finding> {
    (age > interval + SAMPLE_PATIENCE).then(|| {
        let text = format!("a server has stopped answering; what is shown is {} old", span(age.as_secs_f64()));
        let remedy = "see whether PostgreSQL is frozen or overloaded; jetbox status names the server";
        Stage::Producer.not_checked(Code::StaleSample, text, remedy)
    })
}

/// The findings of a scheduled `reconcile`. `mismatches` is from its last complete run, and `error` from its latest.
pub fn of_results(mismatches: Option<u64>, error: Option<&str>) -> Vec<Finding> {
    let wrong = mismatches.filter(|count| *count > 0).map(|count| {
        let text = format!("the business result differs for {count} of its keys");
        Stage::Consumer.problem(Code::ResultsWrong, text, "jetbox reconcile")
    });
    let why = error.or(mismatches.is_none().then_some("the first comparison is still running"));
    let unchecked = why.map(|why| {
        let text = format!("the business result was not checked: {why}");
        Stage::Consumer.not_checked(Code::ResultsNotChecked, text, "try both queries with jetbox reconcile")
    });
    wrong.into_iter().chain(unchecked).collect()
}
