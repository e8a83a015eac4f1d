//! One queue as a flow: producer, relay, stream, consumers.

use indicatif::{HumanBytes, HumanCount};
use jetbox_runtime::trouble::Cause;
use maud::{Markup, Render, html};

use super::class;
use crate::dashboard::sampler::{QueueTrend, Series};
use crate::dashboard::selection::{Selection, WhichConsumer, address};
use crate::output::{counted, optional_span, rounded};
use crate::query::Verdict;
use crate::query::finding::{Code, Finding, Stage, word};
use crate::query::observed::{ConsumerStatus, QueueStatus, Unread};

/// How a stage is shown.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub verdict: Verdict,
    /// The stage has no fault of its own, but is held up by another one.
    pub waits: bool,
}

impl Mark {
    fn of<'a>(findings: impl Iterator<Item = &'a Finding>, least: Verdict) -> Self {
        findings.fold(Self { verdict: least, waits: false }, |mark, finding| Self {
            verdict: mark.verdict.max(finding.verdict),
            waits: mark.waits || finding.caused_by.is_some(),
        })
    }
}

pub(super) fn queue(status: &QueueStatus, trend: &QueueTrend, least: Verdict) -> Markup {
    let QueueStatus { queue, backlog, stream, .. } = status;
    let of = |stage| Mark::of(status.all_findings().filter(|finding| finding.stage == stage), least);
    html! {
        section.card {
            header {
                h2 { (queue.title) }
                span.muted {
                    @if queue.is_foreign { "Jetbox does not feed this stream" } @else {
                        (queue.owner.as_deref().unwrap_or("no owner")) " · " (counted(queue.partitions, "partition"))
                    }
                }
            }
            ol.flow.foreign[queue.is_foreign] {
                @if !queue.is_foreign {
                    li { (stage("Producer", of(Stage::Producer), rate(&trend.enqueued.series, "enqueued/s"), html! {
                        (fact("Back-pressure", if backlog.slow_down.is_some() { "on" } else { "off" }))
                    })) }
                    li { (stage("Relay", of(Stage::Relay), rate(&trend.published.series, "published/s"), html! {
                        (fact("Pending", backlog.pending_in_words()))
                        (fact("Oldest", optional_span(backlog.oldest_pending_seconds)))
                        (fact("Failed", backlog.failed))
                        (fact("Held", backlog.held_in_words()))
                        (fact("Leader", queue.leader.as_deref().unwrap_or("none")))
                    })) }
                }
                @let stored = stream.as_ref().map(|stream| HumanCount(stream.messages).to_string());
                li { (stage("Stream", of(Stage::Stream), figure(&trend.stored, stored, "messages"), html! {
                    @if let Some(stream) = stream {
                        (fact("Size", HumanBytes(stream.bytes)))
                        @let fill = stream.fill.map(|fill| format!("{:.0}%", fill * 100.0));
                        (fact("Fill", fill.unwrap_or("no limit".to_owned())))
                        (fact("History", optional_span(stream.history_seconds)))
                        @if !queue.is_foreign { (fact("Repairs", queue.repairs)) }
                    }
                })) }
                li.consumers {
                    @for status in &status.consumers { (consumer(&queue.name, status, trend, least)) }
                    @if status.consumers.is_empty() {
                        div.stage.unsure { p.muted { "No consumer has read this queue yet." } }
                    }
                }
            }
            @for found in status.all_findings() { (finding(&queue.name, found)) }
        }
    }
}

pub(super) fn which(queue: &str, status: &ConsumerStatus) -> WhichConsumer {
    let database = Some(status.database.label.clone()).filter(|label| !label.is_empty());
    WhichConsumer { queue: queue.to_owned(), name: status.name.clone(), database }
}

pub(super) fn consumer(queue: &str, status: &ConsumerStatus, trend: &QueueTrend, least: Verdict) -> Markup {
    let own = status.findings.iter().filter(|finding| finding.stage == Stage::Consumer);
    let mark = Mark::of(own, least.max(Verdict::NotChecked.when(status.lag.is_none())));
    let (lag, oldest) = (fact("Lag", status.lag_in_words()), fact("Oldest", status.oldest_in_words()));
    let own = address("/consumer", which(queue, status));
    let title = html! { a href=(own) { (status.title) } };
    let Some((inbox, trend)) = status.inbox.as_ref().zip(trend.consumers.get(&status.title)) else {
        let why = match status.inbox_unread {
            Some(Unread::Failed(Cause::DatabaseBlocked, _)) => "its inbox is locked",
            Some(Unread::Failed(..)) => "its database cannot be reached",
            _ => "its database was not given",
        };
        return stage(title, mark, figure(&Series::default(), None, why), html! { (lag) (oldest) });
    };
    let parked = Selection {
        queue: Some(queue.to_owned()),
        consumer: Some(status.name.clone()),
        database: which(queue, status).database,
        retrying: true,
        ..Selection::default()
    };
    let linked = |name: &str, count: i64| {
        html! {
            div { dt { (name) } dd { @if count > 0 { a href=(address("/dead", &parked)) { (count) } } @else { "0" } } }
        }
    };
    let facts = html! {
        (lag)
        (linked("Retrying", inbox.retrying))
        (oldest)
        (linked("Held", inbox.held))
        (fact("Objective", optional_span(inbox.latency_objective_seconds)))
        (linked("Dead", inbox.dead))
        (fact("Instances", format!("{} (needs {})", inbox.instances, trend.instances_needed)))
        (fact("Owner", inbox.owner.as_deref().unwrap_or("none")))
        div { dt { "Paused" } dd { a href=(own) { (if inbox.paused { "yes, resume" } else { "no, pause" }) } } }
    };
    stage(title, mark, rate(&trend.resolved, "handled/s"), facts)
}

fn stage(name: impl Render, mark: Mark, headline: Markup, facts: Markup) -> Markup {
    html! { div.stage.(class(mark.verdict)).waits[mark.waits && mark.verdict == Verdict::Fine] { header { h3 { (name) } (badge(mark)) } (headline) dl { (facts) } } }
}

/// Shows the verdict as a word and a symbol, for readers who cannot tell the colours apart.
pub(super) fn badge(mark: Mark) -> Markup {
    let word = match mark.verdict {
        Verdict::Fine if mark.waits => "… Waiting",
        Verdict::Fine => "✓ OK",
        Verdict::NotChecked => "? Not checked",
        Verdict::Problem => "! Problem",
    };
    html! { span.badge { (word) } }
}

fn fact(name: &str, value: impl ToString) -> Markup {
    html! { div { dt { (name) } dd { (value.to_string()) } } }
}

fn rate(series: &Series, unit: &str) -> Markup {
    figure(series, series.latest().map(rounded), unit)
}

fn figure(series: &Series, number: Option<String>, unit: &str) -> Markup {
    let top = series.0.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
    let step = 100.0 / series.0.len().saturating_sub(1).max(1) as f64;
    let point = |(index, value): (usize, &f64)| format!("{:.1},{:.1}", index as f64 * step, 23.0 - 21.0 * value / top);
    let points = series.0.iter().enumerate().map(point).collect::<Vec<_>>().join(" ");
    html! {
        p.figure { strong { (number.as_deref().unwrap_or("?")) } " " span.muted { (unit) } }
        svg.chart viewBox="0 0 100 24" preserveAspectRatio="none" aria-hidden="true" {
            @if series.0.len() > 1 { polygon points={ "0,24 " (points) " 100,24" } {} polyline points=(points) {} }
        }
    }
}

pub(super) fn finding(queue: &str, finding: &Finding) -> Markup {
    let leads_to_list = finding.remedy.starts_with("jetbox dlq list");
    let list = Selection { queue: crate::typed::word(queue).ok(), retrying: true, ..Selection::default() };
    html! {
        @if finding.caused_by.is_some() {
            p.muted { "Effect: " (finding.text) "; " (finding.remedy) }
        } @else {
            p.note.(if finding.verdict == Verdict::Problem { "problem" } else { "unsure" }) id=(anchor(finding)) {
                (finding.text) " "
                @if leads_to_list { a href=(address("/dead", &list)) { "Show them" } }
                @else if finding.code == Code::ResultsWrong { a href="/results" { "Show them" } }
                @else { span.muted { "→ " (finding.remedy) } }
                " " a href=(finding.runbook.replace("docs/runbook.md", "/runbook")) { "Runbook" }
            }
        }
    }
}

pub(super) fn anchor(finding: &Finding) -> String {
    format!("{}-{}", word(finding.stage), word(finding.code))
}
