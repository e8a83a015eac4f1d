//! A trace as a timeline.

use maud::{Markup, html};

use super::{Frame, banner, class, framed, not_checked, trace_link};
use crate::dashboard::selection::Selection;
use crate::output::moment;
use crate::query::fate::Fate;
use crate::query::finding::word;
use crate::query::trace::{Journey, Step, Trace};

pub(in crate::dashboard) fn page(trace: &Trace) -> Markup {
    let content = html! {
        (banner(trace.verdict, &trace.summary))
        (not_checked(&trace.not_checked))
        @for end in &trace.view_ends { p.muted { "The view ends here: " (end) "." } }
        @if trace.truncated {
            p.note.unsure { "There are more messages. These are the latest, and the first that are stuck." }
        }
        @for one in &trace.messages { (journey(one)) }
        @if let Some(command) = &trace.next_command { p.muted { "From a terminal: " code { (command) } } }
    };
    framed(Frame { title: &trace.id, search: &trace.id, live: true, ..Frame::default() }, content)
}

fn journey(journey: &Journey) -> Markup {
    let open = |consumer: Option<&String>| {
        let selection = Selection::of(&journey.queue, consumer, &journey.message_id);
        html! { a.button href=(selection.address("/dead/message")) { "Inspect, retry or discard" } }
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
                span.muted { "in " (journey.database) }
            }
            @for (name, value) in &journey.headers { p.muted { "header " code { (name) ": " (value) } } }
            div.legs {
                div {
                    h3 { "Outbox and stream" }
                    (timeline(journey, &journey.steps))
                    @if journey.outbox_status.as_deref() == Some("failed") { (open(None)) }
                }
                @for leg in &journey.consumers {
                    div {
                        h3 { "Consumer " (leg.consumer) }
                        (timeline(journey, &leg.steps))
                        @for correction in &leg.corrections {
                            p { "Its payload was" } pre { (correction.original.get()) }
                            p { "It was corrected to" } pre { (correction.corrected.get()) }
                        }
                        @if matches!(leg.fate, Fate::Dead | Fate::Retrying) { (open(Some(&leg.consumer))) }
                    }
                }
            }
        }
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
                li.(class(step.verdict)).(word(step.mark)) {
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
