//! The first page: what is wrong, by its cause, and then the queues.

use std::cmp::Reverse;

use axum::http::StatusCode;
use maud::{Markup, html};

use super::flow::{anchor, badge, finding, queue};
use super::{Frame, banner, class, framed, not_checked, notice, results};
use crate::dashboard::cache::Page;
use crate::dashboard::sampler::{Reconciled, Sample};
use crate::output::{brief, counted, span};
use crate::query::finding::Finding;
use crate::query::observed::QueueStatus;
use crate::query::{Verdict, age};

/// More queues than this are a table, and each has a page of its own.
const MOST_CARDS: usize = 6;
const MOST_QUEUES_NAMED: usize = 10;

/// The findings of one kind, with the queues that have them. The first one stands for all.
struct Cause<'a> {
    finding: &'a Finding,
    queues: Vec<&'a str>,
}

/// Problems first, and among those the one that is furthest upstream. An effect is no cause, and nor is advice.
fn causes<'a>(general: &'a [Finding], queues: &[&'a QueueStatus]) -> Vec<Cause<'a>> {
    let of_queues = queues.iter().flat_map(|status| status.all_findings().map(|one| (Some(&*status.queue.title), one)));
    let mut causes: Vec<Cause> = Vec::new();
    for (queue, finding) in general.iter().map(|one| (None, one)).chain(of_queues) {
        match causes.iter_mut().find(|cause| (cause.finding.code, cause.finding.stage) == (finding.code, finding.stage))
        {
            _ if finding.verdict == Verdict::Fine => {}
            Some(cause) => cause.queues.extend(queue.filter(|queue| cause.queues.last() != Some(queue))),
            None => causes.push(Cause { finding, queues: Vec::from_iter(queue) }),
        }
    }
    causes
        .sort_by_key(|cause| (Reverse(cause.finding.verdict), cause.finding.stage as u8, Reverse(cause.queues.len())));
    causes
}

impl Cause<'_> {
    fn in_words(&self) -> String {
        match self.queues[..] {
            [] => brief(&self.finding.text),
            [queue] => format!("{} ({queue})", brief(&self.finding.text)),
            [queue, ..] => format!("{} ({queue}, and {} more)", brief(&self.finding.text), self.queues.len() - 1),
        }
    }
}

fn queue_link(title: &str) -> Markup {
    html! { a href={ "/?" (serde_urlencoded::to_string([("queue", title)]).unwrap_or_default()) } { (title) } }
}

/// With `only`, it is the page of the queue with that title.
pub(in crate::dashboard) fn page(
    sample: &Sample,
    reconciled: Option<&Reconciled>,
    only: Option<&str>,
    news: Markup,
) -> Page {
    let status = match &sample.status {
        Ok(status) => status,
        Err(error) => return super::failure(error),
    };
    if let (Some(_), [finding]) = (&status.error, &status.findings[..]) {
        return super::failure(&format!("{}\n{}\nSee {}", finding.text, finding.remedy, finding.runbook));
    }
    let stale = sample.staleness();
    let of_results = reconciled.into_iter().flat_map(Reconciled::findings);
    let general: Vec<_> = stale.iter().chain(&status.findings).cloned().chain(of_results).collect();
    let mut queues: Vec<_> =
        status.queues.iter().filter(|one| only.is_none_or(|title| one.queue.title == title)).collect();
    if only.is_some() && queues.is_empty() {
        return super::refusal(StatusCode::NOT_FOUND, "There is no such queue.");
    }
    queues.sort_by_key(|queue| Reverse(verdict_of(queue)));
    let causes = causes(&general, &queues);
    let verdict = Verdict::of(causes.iter().map(|cause| cause.finding.verdict))
        .max(Verdict::NotChecked.when(!status.not_checked.is_empty()));
    let problems = causes.iter().filter(|cause| cause.finding.verdict == Verdict::Problem).count();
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
            h1.banner.problem { (headline) ": " a href={ "#" (anchor(first.finding)) } { (first.in_words()) } }
        } @else {
            (banner(verdict, &headline))
        }
        p.muted { "Sampled " (span(age(status.sampled_at))) " ago." }
        (news)
        @for found in &general { (finding("", found)) }
        (not_checked(&status.not_checked))
        @if queues.len() > MOST_CARDS {
            @for cause in causes.iter().filter(|cause| !cause.queues.is_empty()) { (shared(cause)) }
            (table(&queues, least))
        } @else {
            @for status in queues { (queue(status, &sample.trends[&status.queue.title], least)) }
        }
        @if let Some(reconciled) = reconciled {
            (results::card(reconciled, html! { p { a href="/results" { "Show each key, with both values" } } }))
        }
    };
    Page(StatusCode::OK, framed(Frame { title: &headline, section: "/", live: true, ..Frame::default() }, content))
}

fn verdict_of(queue: &QueueStatus) -> Verdict {
    Verdict::of(queue.all_findings().map(|finding| finding.verdict))
}

fn shared(cause: &Cause) -> Markup {
    let (named, more) = cause.queues.split_at(cause.queues.len().min(MOST_QUEUES_NAMED));
    html! {
        div {
            (finding(if cause.queues.len() == 1 { named[0] } else { "" }, cause.finding))
            p.muted {
                "In " (counted(cause.queues.len(), "queue")) ": "
                @for title in named { (queue_link(title)) " " }
                @if !more.is_empty() { "and " (more.len()) " more" }
            }
        }
    }
}

fn table(queues: &[&QueueStatus], least: Verdict) -> Markup {
    html! {
        section.card { table {
            thead { tr { @for name in ["Queue", "State", "Pending", "Consumers, with their lag"] { th { (name) } } } }
            tbody { @for status in queues { tr {
                @let verdict = verdict_of(status).max(least);
                td { (queue_link(&status.queue.title)) }
                td.(class(verdict)) { (badge(verdict)) }
                td data-name="Pending" { (status.backlog.pending_in_words()) }
                td data-name="Lag" { @for one in &status.consumers { (one.title) " (" (one.lag_in_words()) ") " } }
            } } }
        } }
    }
}
