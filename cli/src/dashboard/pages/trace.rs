//! A trace as a timeline.

use maud::{Markup, html};

use super::flow::finding;
use super::{Page, banner, class, not_checked, trace_link};
use crate::dashboard::selection::{Selection, address};
use crate::output::moment;
use crate::query::binary::legible;
use crate::query::fate::Fate;
use crate::query::trace::{Journey, Search, State, Step, Trace};

pub fn page(trace: &Trace, search: &Search) -> Page {
    let content = html! {
        (banner(trace.verdict, &trace.summary))
        @for found in &trace.findings { (finding("", found)) }
        @if matches!(trace.state, State::NeverEnqueued | State::MayHaveBeenPruned) {
            form.filters action="/trace" {
                input name="header" required placeholder="NAME=VALUE" aria-label="Header";
                button.quiet { "Search by a header" }
            }
        }
        (not_checked(&trace.not_checked))
        @for end in &trace.view_ends { p.muted { "The view ends here: " (end) "." } }
        @if trace.truncated {
            p.note.unsure { (trace.what_is_shown()) }
        }
        @for one in &trace.messages { (journey(one)) }
        @if let Some(command) = &trace.next_command { p.muted { "From a terminal: " code { (command) } } }
    };
    // A search by a header reads every message, and so is not repeated.
    let page = Page::new(&trace.id, content);
    if let Search::Id(id) = search { Page { search: id.clone(), ..page.live() } } else { page }
}

fn journey(journey: &Journey) -> Markup {
    let open = |consumer: Option<&String>, database: Option<&String>| {
        let selection = Selection::of(&journey.queue, consumer, database, &journey.message_id);
        html! { a.button href=(address("/dead/message", &selection)) { "Inspect, retry or discard" } }
    };
    html! {
        section.card {
            header {
                h2 { (journey.event_type.as_deref().unwrap_or("Message")) }
                span.muted { (trace_link(&journey.message_id)) " on " (journey.queue) }
                @if let Some(id) = &journey.aggregate_id {
                    span.muted { (journey.aggregate_type.as_deref().unwrap_or_default()) " " (trace_link(id)) }
                }
                @if let Some(id) = &journey.correlation_id { span.muted { "correlation " (trace_link(id)) } }
                @if let Some(id) = &journey.causation_id { span.muted { "caused by " (trace_link(id)) } }
                @if let Some(kind) = &journey.content_type { span.muted { "payload " (kind) } }
                @if !journey.is_foreign() { span.muted { "in " (journey.database) } }
            }
            @for (name, value) in &journey.headers { p.muted { "header " code { (name) ": " (value) } } }
            div.legs {
                div {
                    h3 { (if journey.is_foreign() { "Stream" } else { "Outbox and stream" }) }
                    (timeline(journey, &journey.steps))
                    @if journey.outbox_status.as_deref() == Some("failed") { (open(None, Some(&journey.database))) }
                }
                @for leg in &journey.consumers {
                    div {
                        h3 { "Consumer " (leg.consumer) }
                        (timeline(journey, &leg.steps))
                        @for correction in &leg.corrections {
                            p { "Its payload was" } pre { (legible(&correction.original)) }
                            p { "It was corrected to" } pre { (legible(&correction.corrected)) }
                        }
                        @if matches!(leg.fate, Fate::Dead | Fate::Retrying) { (open(Some(&leg.place.0), leg.place.1.as_ref())) }
                    }
                }
            }
        }
    }
}

/// The class that chooses a step's marker. Published, delivered and processed each have their own.
fn marker(step: &Step) -> &str {
    match &*step.what {
        "stored" | "delivered" | "processed" => &step.label,
        _ => step.at.map_or("open", |_| "other"),
    }
}

fn timeline(journey: &Journey, steps: &[Step]) -> Markup {
    let since_enqueue = |at: chrono::DateTime<chrono::Utc>| match (at - journey.enqueued_at).num_milliseconds() {
        0 if at == journey.enqueued_at => moment(at),
        millis @ ..60_000 => format!("{:+.3} s", millis as f64 / 1000.0),
        millis => format!("+{}", crate::output::span(millis as f64 / 1000.0)),
    };
    html! {
        ol.timeline {
            @for step in steps {
                li.(class(step.verdict)).(marker(step)) {
                    strong { (step.label) } " "
                    @if let Some(at) = step.at {
                        time.muted datetime=(at.to_rfc3339()) title=(moment(at)) { (since_enqueue(at)) }
                    }
                    @if !step.detail.is_empty() { p { (step.detail) } }
                }
            }
        }
    }
}
