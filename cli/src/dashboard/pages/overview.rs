//! The first page: what is wrong, by its cause, and then the queues.

use std::cmp::Reverse;

use axum::http::StatusCode;
use maud::{Markup, html};

use super::flow::{Mark, anchor, badge, finding, queue};
use super::{Page, banner, class, not_checked, notice, results, table};
use crate::dashboard::sampler::{Reconciled, Sample};
use crate::dashboard::selection::address;
use crate::output::{counted, span};
use crate::query::observed::{QueueStatus, Status};
use crate::query::summary::{Kind, kinds};
use crate::query::{Verdict, age};

/// More queues than this are a table, and each has a page of its own.
const MOST_CARDS: usize = 6;
const MOST_QUEUES_NAMED: usize = 10;
/// How many findings of one kind are shown. The others are on their queues' pages.
const MOST_FINDINGS: usize = 30;

/// The status, or the page that says why there is none.
pub(super) fn readable(sample: &Sample) -> Result<&Status, Page> {
    let status = sample.status.as_ref().map_err(|error| super::failure(error))?;
    match (&status.error, &status.findings[..]) {
        (Some(_), [finding]) => {
            Err(super::failure(&format!("{}\n{}\nSee {}", finding.text, finding.remedy, finding.runbook)))
        }
        _ => Ok(status),
    }
}

pub(super) fn sampled(status: &Status) -> Markup {
    html! { p.muted { "Sampled " time datetime=(status.sampled_at.to_rfc3339()) { (span(age(status.sampled_at))) " ago" } "." } }
}

fn queue_link(title: &str) -> Markup {
    html! { a href=(address("/", [("queue", title)])) { (title) } }
}

/// With `only`, it is the page of the queue with that title.
pub fn page(sample: &Sample, reconciled: Option<&Reconciled>, only: Option<&str>, news: Markup) -> Result<Page, Page> {
    let status = readable(sample)?;
    let stale = sample.staleness();
    let of_results = reconciled.into_iter().flat_map(Reconciled::findings);
    let general: Vec<_> = stale.iter().chain(&status.findings).cloned().chain(of_results).collect();
    let mut queues = Vec::from_iter(&status.queues);
    queues.retain(|one| only.is_none_or(|title| one.queue.title.eq_ignore_ascii_case(title)));
    if only.is_some() && queues.is_empty() {
        return Err(super::refusal(StatusCode::NOT_FOUND, "There is no such queue."));
    }
    queues.sort_by_key(|queue| Reverse(verdict_of(queue)));
    let causes = kinds(&general, &queues);
    let verdict = Verdict::of(causes.iter().map(|cause| cause.first().verdict)).or_not_checked(&status.not_checked);
    let problems = causes.iter().map(Kind::problems).sum::<usize>();
    let headline = match verdict {
        _ if stale.is_some() => "Out of date: a server has stopped answering".to_owned(),
        Verdict::Fine => "Everything is flowing".to_owned(),
        Verdict::NotChecked => "No problem found, but not everything was checked".to_owned(),
        Verdict::Problem => format!("{} to look at", counted(problems, "problem")),
    };
    // What was fine in an old sample is not known to be so now.
    let least = Verdict::NotChecked.when(stale.is_some());
    let content = html! {
        @if queues.is_empty() && causes.is_empty() {
            (notice("There are no queues yet", html! {
                p { "Make one with " code { "jetbox queue create orders" } ", and it appears here." }
            }))
        } @else if let Some(first) = causes.first().filter(|_| problems > 0 && stale.is_none()) {
            h1.banner.problem { (headline) ": " a href={ "#" (anchor(first.first())) } { (first.in_words()) } }
        } @else {
            (banner(verdict, &headline))
        }
        (sampled(status))
        (news)
        @for found in &general { (finding("", found)) }
        (not_checked(&status.not_checked))
        @if queues.len() > MOST_CARDS {
            @for cause in causes.iter().filter(|cause| !cause.queues().is_empty()) { (shared(cause)) }
            section.card { (table(&["Queue", "State", "Pending", "Consumers, with their lag"], rows(&queues, least))) }
        } @else {
            @for status in queues { (queue(status, &sample.trends[&status.queue.title], least)) }
        }
        @if let Some(reconciled) = reconciled {
            (results::card(reconciled, html! { p { a href="/results" { "Show each key, with both values" } } }))
        }
    };
    Ok(Page { section: "/", ..Page::new(&headline, content).live() })
}

fn verdict_of(queue: &QueueStatus) -> Verdict {
    Verdict::of(queue.all_findings().map(|finding| finding.verdict))
}

fn shared(kind: &Kind) -> Markup {
    let more = kind.findings.len().saturating_sub(MOST_FINDINGS);
    html! {
        @if kind.findings.len() > 1 && kind.first().count.is_some() { h2 { (kind.in_words()) } }
        @for (found, queues) in kind.findings.iter().take(MOST_FINDINGS) {
            @let (named, more) = queues.split_at(queues.len().min(MOST_QUEUES_NAMED));
            div {
                (finding(if queues.len() == 1 { named[0] } else { "" }, found))
                p.muted {
                    "In " (counted(queues.len(), "queue")) ": "
                    @for title in named { (queue_link(title)) " " }
                    @if !more.is_empty() { "and " (more.len()) " more" }
                }
            }
        }
        @if more > 0 { p.muted { "There are " (more) " more like these, on their queues' pages." } }
    }
}

fn rows(queues: &[&QueueStatus], least: Verdict) -> Markup {
    html! {
        @for status in queues { tr {
            @let verdict = verdict_of(status).max(least);
            td { (queue_link(&status.queue.title)) }
            td.(class(verdict)) { (badge(Mark { verdict, waits: false })) }
            td data-name="Pending" { (status.backlog.pending_in_words()) }
            td data-name="Lag" { @for one in &status.consumers { (one.title) " (" (one.lag_in_words()) ") " } }
        } }
    }
}
