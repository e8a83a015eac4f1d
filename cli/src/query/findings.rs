//! What in a queue's status needs attention, and what to do about it.

use serde::Serialize;

use super::consumers::{Inbox, Trouble};
use super::queues::Queue;
use super::status::{Backlog, InboxStatus, StreamStatus};
use super::{LATE_AFTER_SECONDS, Verdict, age};
use crate::output::{brief, counted, span};

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    pub verdict: Verdict,
    pub stage: Stage,
    /// A fixed word for programs to match on.
    pub code: &'static str,
    pub text: String,
    pub remedy: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Producer,
    Relay,
    Stream,
    Consumer,
}

impl Stage {
    pub fn finding(
        self,
        verdict: Verdict,
        code: &'static str,
        text: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding {
        Finding { verdict, stage: self, code, text: text.into(), remedy: remedy.into() }
    }

    fn problem(self, code: &'static str, text: impl Into<String>, remedy: impl Into<String>) -> Finding {
        self.finding(Verdict::Problem, code, text, remedy)
    }
}

pub(super) fn of_queue(
    queue: &Queue,
    backlog: &Backlog,
    stream: Result<Option<&StreamStatus>, &String>,
) -> Vec<Finding> {
    let name = &queue.name;
    let mut findings = Vec::new();
    if queue.paused {
        findings.push(Stage::Relay.problem("paused", "publishing is paused", format!("jetbox queue resume {name}")));
    } else if queue.leader.is_none() {
        let last = queue.last_error.as_ref().map_or(String::new(), |error| format!("; the last one said: {error}"));
        let remedy = "start jetbox-relay; if one is running, read its log";
        findings.push(Stage::Relay.problem("no-relay", format!("no relay leads this queue{last}"), remedy));
    } else if let Some(error) = &queue.last_error {
        findings.push(Stage::Relay.problem("relay-error", error, "the relay goes on by itself once the cause is gone"));
    }
    if let Some(oldest) = backlog.oldest_pending_seconds.filter(|oldest| *oldest > LATE_AFTER_SECONDS) {
        let text = format!("{} pending, the oldest for {}", counted(backlog.pending, "message"), span(oldest));
        findings.push(Stage::Relay.problem("old-messages", text, "see that a relay leads and can reach the broker"));
    }
    if backlog.failed > 0 {
        let text = format!("the broker refused {}", counted(backlog.failed, "message"));
        findings.push(Stage::Relay.problem(
            "failed-publishes",
            text,
            format!("jetbox dlq list --publishes --queue {name}"),
        ));
    }
    if let Some(reason) = &backlog.slow_down {
        let text = format!("producers are asked to slow down: {reason}");
        findings.push(Stage::Producer.problem("back-pressure", text, "mend or scale out the stage that is behind"));
    }
    findings.extend(match stream {
        Err(why) => {
            Some(Stage::Stream.finding(Verdict::NotChecked, "stream-not-checked", "the stream was not checked", why))
        }
        Ok(None) => {
            Some(Stage::Stream.problem("no-stream", "the queue has no stream", "a relay makes it, from the outbox"))
        }
        Ok(Some(stream)) if !stream.lossy_settings.is_empty() => Some(Stage::Stream.problem(
            "lossy-stream",
            format!("the stream would lose messages: {}", stream.lossy_settings.join(", ")),
            format!("edit stream {}, or delete it and the relay rebuilds it from the outbox", stream.name),
        )),
        Ok(Some(stream)) => stream.fill.filter(|fill| *fill > 0.9).map(|fill| {
            let remedy = format!("jetbox queue set {name} --stream-max-bytes BYTES");
            Stage::Stream.problem("stream-full", format!("the stream is {:.0}% full", fill * 100.0), remedy)
        }),
    });
    findings
}

pub(super) fn of_consumer(
    queue: &Queue,
    backlog: &Backlog,
    name: &str,
    inbox: &Inbox,
    status: &InboxStatus,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut problem = |code, text: String, remedy: String| findings.push(Stage::Consumer.problem(code, text, remedy));
    let selector = format!("--queue {} --consumer {name}", queue.name);
    if inbox.instances == 0 {
        let remedy = format!("start it, or if it is retired: jetbox queue forget {} {name}", queue.name);
        problem("no-instance", format!("no instance of consumer {name} is running"), remedy);
    }
    let failing: Vec<_> = inbox.troubles.iter().filter(|trouble| trouble.code == "handler-failing").collect();
    for Trouble { subject, error, seconds, .. } in &failing {
        let text = format!(
            "the {subject} handler of consumer {name} has failed for every message for {}: {}",
            span(*seconds),
            brief(error)
        );
        let remedy = format!(
            "fix the service that the error names, and it recovers by itself; if the messages are bad: \
             jetbox dlq list --retrying {selector}"
        );
        problem("handler-failing", text, remedy);
    }
    if let Some(oldest) = status.oldest_dead_seconds {
        let overdue = inbox.dead_letter_objective.filter(|allowed| oldest > *allowed);
        let overdue = overdue.map_or(String::new(), |allowed| format!(", past the {} allowed", span(allowed)));
        let text = format!(
            "consumer {name} has {}, the oldest for {}{overdue}",
            counted(status.dead, "dead letter"),
            span(oldest)
        );
        problem("dead-letters", text, format!("jetbox dlq list {selector}"));
    }
    // The objective runs from enqueue to effect, so time in the outbox counts.
    let oldest = status.oldest_unprocessed_seconds.into_iter().chain(backlog.oldest_pending_seconds).reduce(f64::max);
    if let Some(oldest) = oldest.filter(|oldest| *oldest > inbox.late_after()) {
        let limit = inbox
            .latency_objective
            .map_or(String::new(), |limit| format!(", which misses its objective of {}", span(limit)));
        let remedy = match status.retrying + status.held {
            0 => format!("jetbox capacity {selector}"),
            _ => format!("jetbox dlq list --retrying {selector}"),
        };
        problem("late", format!("consumer {name} has a message that was enqueued {} ago{limit}", span(oldest)), remedy);
    }
    if inbox.expired_at.is_some_and(|time| age(time) < queue.outbox_retention_seconds) {
        let text = format!("the stream dropped messages before consumer {name} had read up to them");
        problem("expired-unread", text, format!("jetbox audit --queue {}", queue.name));
    }
    if let Some(error) = status.top_error.as_ref().filter(|_| status.dead == 0 && failing.is_empty()) {
        let text = format!("consumer {name} is retrying {}: {}", counted(status.retrying, "message"), brief(error));
        findings.push(Stage::Consumer.finding(
            Verdict::Fine,
            "retrying",
            text,
            format!("jetbox dlq list --retrying {selector}"),
        ));
    }
    findings
}
