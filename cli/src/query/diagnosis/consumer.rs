//! What holds messages up between the stream and their effect.

use jetbox_runtime::trouble::{Cause, Server};

use super::chain::{Chain, clock_step};
use super::handler::add_failures;
use super::queue::resending;
use super::trouble::{LASTING_SECONDS, REJOIN_SECONDS, catching_up, clearest, stage_of};
use crate::output::{brief, counted, moment, span};
use crate::query::Verdict;
use crate::query::finding::{Code, Finding, Stage, if_retired};
use crate::query::observed::{ConsumerStatus, InboxStatus, QueueStatus, Reported, Unread};
use crate::query::queues::Queue;

pub(super) fn diagnose(queue: &QueueStatus, upstream: &Chain, status: &ConsumerStatus) -> Chain {
    let (name, queue_name, mut chain) = (&status.name, &queue.queue.name, Chain::default());
    let who = format!("consumer {}", status.title);
    chain.add_database(Stage::Consumer, &who, &status.database);
    add_trouble(&who, queue, upstream, status, &mut chain);
    add_keeping(&queue.queue, status, &mut chain);
    let Some(inbox) = &status.inbox else {
        add_unread(&who, queue_name, status, &mut chain);
        return chain;
    };

    add_holds(queue, name, inbox, &mut chain);
    if inbox.instances == 0 {
        // Short trouble with the broker does not end an instance, so it cannot explain a missing one.
        let can_explain = |Reported { trouble, .. }: &&Reported| {
            trouble.cause.server() != Some(Server::Broker) || trouble.seconds >= LASTING_SECONDS
        };
        let troubles: Vec<_> = status.troubles.iter().filter(can_explain).cloned().collect();
        chain.explain(catching_up(&[(&troubles, Stage::Consumer, &who)], REJOIN_SECONDS));
        let remedy = format!("start it, or {}", if_retired(queue_name, name));
        chain.add(Stage::Consumer.problem(Code::NoInstance, format!("no instance of {who} is running"), remedy));
    }
    add_failures(queue_name, status, inbox, &mut chain);
    add_lateness(queue, upstream, status, &mut chain);

    if let Some(oldest) = inbox.history_from {
        let text = format!("{who} started after older messages were gone, and reaches back only to {}", moment(oldest));
        let remedy =
            format!("to keep a full history from now on: jetbox queue set {queue_name} --outbox-retention TIME");
        chain.beside(Stage::Consumer.advice(Code::HistoryMissing, text, remedy));
    }
    if let Some(why) = &status.lag_unread {
        let text = format!("what waits for {who} on the stream was not checked: {why}");
        chain.beside(Stage::Stream.not_checked(Code::StreamNotChecked, text, "see that NATS is healthy"));
    }
    chain
}

/// Reports why the consumer's inbox was not read.
fn add_unread(who: &str, queue: &str, status: &ConsumerStatus, chain: &mut Chain) {
    let finding = |text, remedy| Stage::Consumer.not_checked(Code::ConsumerNotChecked, text, remedy);
    match &status.inbox_unread {
        Some(Unread::Failed(cause @ Cause::DatabaseBlocked, why)) => {
            let text = format!("the inbox of {who} cannot be read: {why}{}", status.database.lock_in_words());
            chain.explain(Some(super::of_unread_database(Stage::Consumer, *cause, &text)));
        }
        Some(Unread::Failed(cause, why)) => {
            add_database_down(who, status, why, chain);
            let text = format!("{who} was not checked, because a consumer's database cannot be reached: {why}");
            chain.beside(finding(text, super::of_unread_database(Stage::Consumer, *cause, why).remedy));
        }
        _ => {
            let remedy = format!("give its database with --inbox-url, or {}", if_retired(queue, &status.name));
            chain.beside(finding(format!("{who} was not checked"), remedy));
        }
    }
}

/// This command alone may have the wrong URL, so the database counts as down only if the consumer shows it too.
fn add_database_down(who: &str, status: &ConsumerStatus, why: &str, chain: &mut Chain) {
    let is_agreed =
        status.troubles.iter().any(|one| one.is_lasting() && one.trouble.cause == Cause::DatabaseUnreachable);
    let sign = match status.oldest_unreported_seconds.filter(|oldest| *oldest > status.late_after()) {
        Some(oldest) => format!("a message that was enqueued {} ago waits for it", span(oldest)),
        None if is_agreed => "its instances say so too".to_owned(),
        None => return,
    };
    let text = format!("the database of {who} cannot be reached, and {sign}: {why}");
    let remedy = "start that PostgreSQL, or let it take connections; the consumer then goes on by itself";
    chain.findings.retain(|finding| finding.code != Code::CutOff);
    chain.cause.take_if(|cause| cause.code == Code::CutOff || cause.stage != Stage::Consumer);
    chain.explain(Some(Stage::Consumer.problem(Code::DatabaseDown, text, remedy)));
}

/// Reports the messages that the outbox keeps for this consumer past their retention, and when it will stop doing so.
fn add_keeping(queue: &Queue, status: &ConsumerStatus, chain: &mut Chain) {
    let (ConsumerStatus { name, title, .. }, queue_name) = (status, &queue.name);
    if status.kept_in_outbox > 0 {
        let kept = counted(status.kept_in_outbox, "message");
        let text = format!("the outbox keeps {kept} past its retention, for consumer {title}");
        let remedy = format!("let it catch up, or {}", if_retired(queue_name, name));
        chain.beside(Stage::Consumer.advice(Code::KeptInOutbox, text, remedy));
    }
    let left = status.inbox.as_ref().and_then(|inbox| inbox.expires_in_seconds);
    if let Some(left) =
        left.filter(|left| *left < queue.max_retention_seconds.max(queue.outbox_retention_seconds) / 2.0)
    {
        let text = format!("in {}, the outbox begins to prune messages that consumer {title} has not had", span(left));
        let remedy = format!("let it catch up, or: jetbox queue set {queue_name} --max-retention TIME");
        chain.beside(Stage::Consumer.problem(Code::ExpiresSoon, text, remedy));
    }
    if status.is_shared {
        let text = format!("consumer {title} runs on two copies of one database, and the outbox goes by the slower");
        let remedy = "stop the copy, or in its database run: select inbox.renew_identities()";
        chain.beside(Stage::Consumer.advice(Code::InboxCopy, text, remedy));
    }
}

/// Reports what stops the consumer until an operator acts: a gap, an unfinished job, or a pause.
fn add_holds(queue: &QueueStatus, name: &str, inbox: &InboxStatus, chain: &mut Chain) {
    let Queue { name: queue, is_foreign, .. } = &queue.queue;
    if let Some(seconds) = inbox.seconds_since_expiry {
        let what = match is_foreign {
            true => ": the stream has dropped messages or was made anew, and some may have been unread".to_owned(),
            false => format!(
                ", in {}: messages that it has not had are gone from both the stream and the outbox",
                counted(inbox.partitions_at_gap.len(), "partition")
            ),
        };
        let text = format!("consumer {name} has been stopped at a gap for {}{what}", span(seconds));
        let remedy = format!("to go on without them: jetbox consumer accept {name} --queue {queue} --reason 'why'");
        chain.add(Stage::Consumer.problem(Code::ExpiredUnread, text, remedy));
    }
    if let Some(job) = &inbox.unfinished {
        let which =
            if inbox.imports.is_empty() { String::new() } else { format!(": {}", brief(&inbox.imports.join("; "))) };
        let text = format!("the {job} of consumer {name} has not finished, and it reads nothing until then{which}");
        let remedy = format!("wait for it, or run it again: jetbox consumer {job} {name} --queue {queue}");
        chain.add(Stage::Consumer.problem(Code::Unfinished, text, remedy));
    }
    if !inbox.paused {
        return;
    }
    let resume = format!("jetbox consumer resume {name} --queue {queue} --reason 'the pause is over'");
    let expiry = |left| format!("; its oldest unread message expires in {}", span(left));
    let expiry = inbox.expires_in_seconds.map(expiry).unwrap_or_default();
    let by = inbox.paused_by.as_ref().map(|by| format!(" (by {})", brief(by))).unwrap_or_default();
    chain.add(Stage::Consumer.problem(Code::ConsumerPaused, format!("consumer {name} is paused{expiry}{by}"), resume));
}

/// Adds what the instances report. The trouble of an instance that owns no partition is only advice.
fn add_trouble(who: &str, queue: &QueueStatus, upstream: &Chain, status: &ConsumerStatus, chain: &mut Chain) {
    let owners = status.inbox.as_ref().and_then(|inbox| inbox.owners.as_ref());
    let lasting = status.troubles.iter().filter(|one| one.is_lasting() && one.trouble.cause != Cause::HandlerFailing);
    let (stopping, without_work): (Vec<_>, Vec<_>) =
        lasting.partition(|reported| owners.is_none_or(|owners| owners.contains(&reported.process)));
    let finding = |reported: &Reported| reported.finding(Stage::Consumer, who, &status.database);
    // If the stream is missing or down, the consumer's trouble with the broker is only an effect of that.
    let is_explained = |reported: &Reported| {
        let is_upstream =
            upstream.cause.as_ref().is_some_and(|cause| queue.stream.is_none() && cause.code != Code::Paused);
        reported.trouble.cause.server() == Some(Server::Broker) && is_upstream
    };
    match clearest(stopping.into_iter()) {
        // Shown even if the relay has a finding of its own, because that one does not say that a consumer is stopped.
        Some(reported) if reported.trouble.cause == Cause::WaitsForRelay => {
            chain.blame(upstream.cause.as_ref().filter(|cause| cause.code != Code::Paused));
            chain.add(finding(reported));
        }
        Some(reported) if is_explained(reported) => chain.blame(upstream.cause.as_ref()),
        Some(reported) if reported.trouble.cause == Cause::BrokerUnreachable && queue.broker_unread.is_some() => {
            chain.explain(Some(Finding { stage: Stage::Stream, ..finding(reported) }));
        }
        Some(reported) => chain.explain(Some(finding(reported))),
        None => {
            if let Some(reported) = clearest(without_work.into_iter()).filter(|reported| !is_explained(reported)) {
                chain.beside(Finding { verdict: Verdict::Fine, ..finding(reported) });
            }
        }
    }
}

/// If a message has missed the objective, finds the stage at which it lost the time. The consumer is blamed last.
fn add_lateness(queue: &QueueStatus, upstream: &Chain, status: &ConsumerStatus, chain: &mut Chain) {
    let Some(inbox) = &status.inbox else { return };
    let (name, late_after) = (&status.name, status.late_after());
    let is_late = |seconds: Option<f64>| seconds.filter(|seconds| *seconds > late_after);
    let (own, pending) = (is_late(inbox.oldest_unprocessed_seconds), is_late(queue.backlog.oldest_pending_seconds));
    let Some(oldest) = own.into_iter().chain(pending).reduce(f64::max) else { return };
    let has_waited_here = own.is_some() && inbox.longest_wait_seconds > Some(late_after.min(oldest / 2.0));
    let is_parked = has_waited_here && is_late(inbox.oldest_parked_seconds).is_some();

    chain.blame(
        upstream.cause.as_ref().filter(|cause| !has_waited_here || (cause.stage == Stage::Stream && !is_parked)),
    );
    chain.explain(clock_step(&queue.database, oldest));
    let who = format!("consumer {name}");
    // The consumer's own trouble outranks a repair if it took most of the time. Trouble with the broker or the relay does
    // not, since the repair may have caused it.
    let is_main = |Reported { trouble, .. }: &&Reported| {
        let is_own = stage_of(trouble.cause, Stage::Consumer) == Stage::Consumer;
        is_own && trouble.seconds.min(oldest - trouble.ended_seconds_ago.unwrap_or(0.0)) > oldest / 2.0
    };
    let main: Vec<_> = status.troubles.iter().filter(is_main).cloned().collect();
    chain.explain(catching_up(&[(&main, Stage::Consumer, &who)], oldest));
    chain.explain(resending(queue, oldest).filter(|_| !is_parked));
    let witnesses = [(&status.troubles[..], Stage::Consumer, &*who), (&queue.troubles[..], Stage::Relay, "the relay")];
    chain.explain(catching_up(&witnesses[..if is_parked { 1 } else { 2 }], oldest));
    if let Some(why) = status.durables_unread.as_ref().filter(|_| has_waited_here && !is_parked) {
        let text = format!("the broker does not answer for the durables of consumer {name}: {why}");
        chain.explain(Some(Stage::Stream.problem(Code::BrokerError, text, "see that every NATS node is healthy")));
    }
    if !has_waited_here {
        let text = format!("consumer {name} is working off messages that were late when they were published");
        chain.explain(Some(Stage::Relay.problem(Code::CatchingUp, text, "wait; it should pass by itself")));
    }
    let limit = inbox.latency_objective_seconds.map(span);
    let limit = limit.map_or(String::new(), |limit| format!(", which misses its objective of {limit}"));
    let error = inbox.latest_error.as_ref().filter(|_| is_parked);
    let error = error.map_or(String::new(), |error| format!("; the latest error is: {}", brief(error)));
    let is_backlog = inbox.tenants.is_some() && inbox.latest_error.is_none();
    let command = if is_parked && !is_backlog { "dlq list --retrying" } else { "capacity" };
    let text = format!("consumer {name} has a message that was enqueued {} ago{limit}{error}", span(oldest));
    let remedy = match queue.queue.is_foreign && !is_parked {
        true => "one instance reads the stream, so give it a key header, more concurrency or a quicker handler".into(),
        false => format!("jetbox {command} --queue {} --consumer {name}", queue.queue.name),
    };
    chain.add(Stage::Consumer.problem(Code::Late, text, remedy));
}
