//! What a consumer's handlers, or the target of `jetbox-push`, are doing wrong.

use jetbox_runtime::trouble::Cause;

use super::chain::Chain;
use super::tenants;
use super::trouble::advice;
use crate::output::{brief, counted, span};
use crate::query::Verdict;
use crate::query::finding::{Code, Stage};
use crate::query::observed::{ConsumerStatus, InboxStatus, Reported, Types};

/// A name that is this close to another is probably a typo of it.
const MOST_TYPOS: usize = 2;

pub(super) fn add_failures(queue: &str, status: &ConsumerStatus, inbox: &InboxStatus, chain: &mut Chain) {
    let (name, who) = (&status.name, format!("consumer {}", status.title));
    let selector = format!("--queue {queue} --consumer {name}");
    // Only a success ends a handler's outage. With nothing left to run, as after a discard, it would be shown for ever.
    let has_work = inbox.retrying + inbox.held + inbox.dead_of_outage > 0 || status.lag != Some(0);
    let is_failing = |one: &&Reported| has_work && !one.is_over() && one.trouble.cause == Cause::HandlerFailing;
    let is_owner = |one: &Reported| inbox.owners.as_ref().is_none_or(|owners| owners.contains(&one.process));
    let mut failing = Vec::from_iter(status.troubles.iter().filter(is_failing));
    failing.sort_by_key(|reported| (&reported.trouble.task, !is_owner(reported)));
    failing.dedup_by_key(|reported| &reported.trouble.task);
    for reported @ Reported { trouble, process } in &failing {
        let (handler, lasted, error) = (&trouble.task, span(trouble.seconds), brief(&trouble.error));
        let remedy =
            format!("{}; if the messages are bad: jetbox dlq list --retrying {selector}", advice(trouble.cause).1);
        if is_owner(reported) {
            let text = format!("the {handler} handler of {who} has failed for every message for {lasted}: {error}");
            let finding = Stage::Consumer.problem(Code::HandlerFailing, text, remedy);
            chain.blame(Some(&finding));
            chain.beside(finding);
        } else {
            let text =
                format!("instance {process} of {who} has left its partitions to the others, since it fails: {error}");
            chain.beside(Stage::Consumer.advice(Code::HandlerFailing, text, remedy));
        }
    }

    if let Some(tenants) = &inbox.tenants {
        // A handler that fails for everyone is no tenant's fault.
        if failing.is_empty() {
            tenants::add_failing(&who, &selector, tenants, chain);
        }
        tenants::add_behind(&who, &selector, tenants, chain);
    }
    let names_tenants = inbox.tenants.as_ref().is_some_and(|tenants| tenants.failing > 0);

    if let Some(oldest) = inbox.oldest_dead_seconds {
        let overdue = inbox.dead_letter_objective_seconds.filter(|allowed| oldest > *allowed);
        let overdue = overdue.map_or(String::new(), |allowed| format!(", past the {} allowed", span(allowed)));
        let mut text =
            format!("{who} has {}, the oldest for {}{overdue}", counted(inbox.dead, "dead letter"), span(oldest));
        if inbox.dead_of_outage > 0 {
            text += &format!("; another try comes for {} of them once the handler works", inbox.dead_of_outage);
        }
        if let Some(error) = inbox.latest_error.as_ref().filter(|_| inbox.retrying == 0 && failing.is_empty()) {
            text += &format!("; the latest error is: {}", brief(error));
        }
        let remedy = format!("jetbox dlq list {selector}");
        chain.beside(Stage::Consumer.problem(Code::DeadLetters, text, remedy).counting(inbox.dead, "dead letter"));
    } else if let Some(error) = inbox.latest_error.as_ref().filter(|_| failing.is_empty() && !names_tenants) {
        let text = format!("{who} is retrying {}: {}", counted(inbox.retrying, "message"), brief(error));
        let remedy = format!("jetbox dlq list --retrying {selector}");
        chain.beside(Stage::Consumer.advice(Code::Retrying, text, remedy));
    }

    if let Some(answer) = &inbox.failed_claim_answer {
        let (messages, answer) = (counted(inbox.claimed_but_failed, "message"), brief(answer));
        let text =
            format!("the work of {messages} may be lost: the application of {who} claimed, and then answered {answer}");
        let remedy = format!(
            "make it roll back on an error, and then: jetbox consumer rerun {name} --queue {queue} --claimed-but-failed --dry-run"
        );
        let finding = Stage::Consumer.problem(Code::ClaimedButFailed, text, remedy);
        chain.beside(finding.counting(inbox.claimed_but_failed, "failed claim"));
    }
    add_unseen_types(&who, name, &inbox.types, chain);
}

/// A misspelt type has its messages ignored. A type that is merely rare looks the same, apart from its spelling.
fn add_unseen_types(who: &str, name: &str, Types { named, taken, ignored }: &Types, chain: &mut Chain) {
    let unseen = named.iter().filter(|one| !taken.iter().any(|taken| taken.eq_ignore_ascii_case(one)));
    let is_close = |(one, other): &(&String, &String)| {
        let distance = strsim::osa_distance(&one.to_lowercase(), &other.to_lowercase());
        // An identical name is no typo: those messages were ignored before the consumer had a handler for them.
        one != other && distance <= MOST_TYPOS && !named.iter().any(|named| named == *other)
    };
    let typo = unseen.flat_map(|one| ignored.iter().map(move |other| (one, other))).find(is_close);
    let remedy =
        format!("if a type is misspelt, correct it, and then: jetbox replay --rewind {name} --rerun-ignored --dry-run");
    if let Some((one, other)) = typo {
        let text = format!("{who} takes {one}, which has not come lately, and ignores {other}");
        chain.beside(Stage::Consumer.finding(Verdict::Problem.when(taken.is_empty()), Code::UnseenType, text, remedy));
    } else if taken.is_empty() && !ignored.is_empty() && !named.iter().any(|one| ignored.contains(one)) {
        let [named, ignored] = [named, ignored].map(|types| brief(&types.join(", ")));
        let text = format!("{who} has ignored all of its latest messages: it takes {named}, and they were {ignored}");
        chain.beside(Stage::Consumer.advice(Code::UnseenType, text, remedy));
    }
}
