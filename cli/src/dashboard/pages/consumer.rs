//! One consumer: how it is doing, and the forms that change it.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use maud::{Markup, html};

use super::change::Preview;
use super::flow::{self, finding};
use super::{Page, and_more, change_form, table, trace_link};
use crate::change::consumer::while_paused;
use crate::change::rerun::Processed;
use crate::dashboard::sampler::Sample;
use crate::dashboard::selection::{Selection, WhichConsumer, address};
use crate::output::{brief, counted, moment, optional_span, span};
use crate::query::consumers::Inbox;
use crate::query::observed::{ConsumerStatus, InboxStatus, QueueStatus, Tenants};
use crate::query::{Verdict, age};

const MOST_NAMED: usize = 20;

/// Identifies a pause by its start, so that a form from before somebody else's pause or resume can be refused.
pub fn stamp(paused_at: Option<DateTime<Utc>>) -> String {
    paused_at.map_or(0, |time| time.timestamp_micros()).to_string()
}

pub fn page(sample: &Sample, which: &WhichConsumer, key: Option<&str>) -> Result<Page, Page> {
    let status = super::overview::readable(sample)?;
    let is_it = |(queue, one): &(&QueueStatus, &ConsumerStatus)| {
        let is_there =
            one.database.label.is_empty() || which.database.as_ref().is_none_or(|label| *label == one.database.label);
        queue.queue.name.eq_ignore_ascii_case(&which.queue) && one.name.eq_ignore_ascii_case(&which.name) && is_there
    };
    let all = status.queues.iter().flat_map(|queue| queue.consumers.iter().map(move |one| (queue, one)));
    let unknown = format!("Queue {:?} has no consumer {:?}.", which.queue, which.name);
    let found = all.filter(is_it).min_by_key(|(_, one)| one.inbox.is_none());
    let (queue, consumer) = found.ok_or_else(|| super::refusal(StatusCode::NOT_FOUND, &unknown))?;
    let (stale, name) = (sample.staleness(), &queue.queue.name);
    let content = html! {
        section.card {
            header {
                h1 { "Consumer " (consumer.title) @if consumer.inbox.as_ref().is_some_and(|inbox| inbox.paused) { " is paused" } }
                span.muted { "of queue " (queue.queue.title) " · " (consumer.database.label) }
                (super::overview::sampled(status))
            }
            @for found in stale.iter().chain(&queue.cause).chain(&consumer.findings) { (finding(name, found)) }
            div.consumers {
                (flow::consumer(name, consumer, &sample.trends[&queue.queue.title], Verdict::NotChecked.when(stale.is_some())))
            }
            p {
                @if !queue.queue.is_foreign {
                    "The outbox keeps " (counted(consumer.kept_in_outbox, "message")) " for it, past its retention of "
                    (span(queue.queue.outbox_retention_seconds)) "."
                }
                @if let Some(left) = consumer.inbox.as_ref().and_then(|inbox| inbox.expires_in_seconds) {
                    " The oldest that it has not had expires in " (span(left)) "."
                }
                " " a href=(address("/history", [("queue", name), ("consumer", &consumer.name)])) { "Its history" }
            }
        }
        @for all in consumer.inbox.iter().flat_map(|inbox| &inbox.tenants) { (tenants(name, consumer, all)) }
        @if let Some(inbox) = &consumer.inbox { (forms(&address("/consumer/change", flow::which(name, consumer)), name, inbox, key)) }
    };
    Ok(Page::new(&consumer.title, content).live())
}

fn tenants(queue: &str, consumer: &ConsumerStatus, tenants: &Tenants) -> Markup {
    let failed = |tenant: &str| Selection {
        queue: Some(queue.to_owned()),
        consumer: Some(consumer.name.clone()),
        database: flow::which(queue, consumer).database,
        tenant: Some(tenant.to_owned()),
        retrying: true,
        ..Selection::default()
    };
    html! {
        section.card {
            header {
                h2 { "Tenants" }
                span.muted { "by the header " (tenants.header) " · " (tenants.behind) " behind · " (tenants.failing) " failing" }
            }
            @if !tenants.worst.is_empty() {
                (table(&["Tenant", "Backlog", "Oldest", "Retrying", "Dead", "Latest error"], html! { @for one in &tenants.worst { tr {
                    td {
                        @if one.latest_error.is_some() && !one.name.is_empty() {
                            a href=(address("/dead", failed(&one.name))) { (one.title()) }
                        } @else { (one.title()) }
                    }
                    td data-name="Backlog" { (one.backlog) }
                    td data-name="Oldest" { (optional_span(one.oldest_seconds)) }
                    td data-name="Retrying" { (one.retrying) }
                    td data-name="Dead" { (one.dead) }
                    td data-name="Latest error" { (one.latest_error.as_deref().map_or("–".into(), brief)) }
                } } }))
            }
        }
    }
}

fn forms(address: &str, queue: &str, inbox: &InboxStatus, key: Option<&str>) -> Markup {
    let button = |action: &str, label: &str| html! { button name="action" value=(action) { (label) } };
    let shown = html! { input type="hidden" name="paused_at" value=(stamp(inbox.paused_at)); };
    let (gaps, claims) = (inbox.partitions_at_gap.len(), inbox.claimed_but_failed);
    html! {
        section.card {
            h2 { (if inbox.paused { "Resume" } else { "Pause" }) }
            @if let Some(since) = inbox.paused_at {
                p { "Paused since " (moment(since)) ", " (span(age(since))) " ago, by " (inbox.paused_by.as_deref().unwrap_or("somebody")) }
            }
            p { "A pause stops only this consumer. " (while_paused(queue)) }
            (change_form(address, key, "", shown, if inbox.paused { button("resume", "Resume") } else { button("pause", "Pause") }))
        }
        @if gaps > 0 || claims > 0 {
            section.card {
                h2 { "What it lacks" }
                @if gaps > 0 { p { "It is stopped at a gap, in " (counted(gaps, "partition")) "." } }
                @if claims > 0 { p { "Its application has claimed " (counted(claims, "message")) " and then failed." } }
                (change_form(address, key, "", html! {}, html! {
                    @if claims > 0 { (button("rerun-failed", "Rerun those")) }
                    button.danger name="action" value="accept" { "Accept" }
                }))
            }
        }
        @if key.is_some() {
            section.card {
                h2 { "Run processed messages again" }
                @let hint = "A message id or an aggregate id on each line";
                @let ids = html! { textarea name="ids" required rows="2" spellcheck="false" aria-label="Ids" placeholder=(hint) {} };
                (change_form(address, key, "", ids, button("rerun", "Rerun")))
            }
        }
    }
}

pub fn acceptance(target: &Inbox) -> Preview {
    Preview(html! { @for (what, result) in target.to_accept() { p.note.problem { (what) " " (result) } } }, html! {})
}

pub fn rerun(target: &Inbox, messages: &[Processed]) -> Preview {
    let list = html! {
        section.card {
            (table(&["Message", "Event", "Aggregate", "Answer"], html! { @for one in messages.iter().take(MOST_NAMED) { tr {
                td { (trace_link(&one.message_id)) }
                td data-name="Event" { (one.event_type.as_deref().unwrap_or("–")) }
                td data-name="Aggregate" { (one.aggregate_id.as_deref().unwrap_or("–")) }
                td data-name="Answer" { (one.answer.as_deref().map_or("–".into(), brief)) }
            } } }))
            (and_more(messages.len() as u64, MOST_NAMED))
        }
    };
    Preview(html! { p.note.problem { "Whatever " (target) " did for them, it does once more." } }, list)
}
