//! Dead letters and failed publishes: by error, one by one, and the forms that retry or discard them.

use maud::{Markup, html};

use super::{Frame, banner, change_form, framed, not_checked, notice, pager, trace_link};
use crate::change::payload::{self, Correction};
use crate::dashboard::selection::{MESSAGES_ON_A_PAGE, Selection};
use crate::output::{brief, counted, moment, span};
use crate::query::dead::{Action, Detail, Entry, GROUPS_ON_A_PAGE, Group, Listing, describe_kind};
use crate::query::{Verdict, age};

const BODY_SHOWN: usize = 20_000;

fn page(title: &str, content: Markup) -> Markup {
    framed(Frame { title, section: "/dead", ..Frame::default() }, content)
}

fn form(selection: &Selection, what: &str, key: Option<&str>) -> Markup {
    let buttons = html! {
        button name="action" value="retry" { "Retry" (what) }
        button.danger name="action" value="discard" { "Discard" (what) }
    };
    change_form(&selection.address("/dead/change"), key, html! {}, buttons)
}

fn filters(selection: &Selection) -> Markup {
    let Selection { queue, consumer, event_type, error, .. } = selection;
    let fields = [
        ("queue", "Queue", queue),
        ("consumer", "Consumer", consumer),
        ("type", "Event type", event_type),
        ("error", "Error contains", error),
    ];
    html! {
        form.filters action="/dead" {
            @for (name, label, value) in fields { input name=(name) value=[value] placeholder=(label) aria-label=(label); }
            @if selection.retrying { input type="hidden" name="retrying" value="true"; }
            button.quiet { "Filter" }
        }
    }
}

pub(in crate::dashboard) fn list(listing: &Listing, selection: &Selection, news: Markup, key: Option<&str>) -> Markup {
    let other = Selection { retrying: !selection.retrying, pattern: None, page: None, ..selection.clone() };
    let pages = match selection.pattern {
        Some(_) => listing.groups.first().map_or(0, |group| group.count.div_ceil(MESSAGES_ON_A_PAGE)),
        None => listing.causes.div_ceil(GROUPS_ON_A_PAGE) as u64,
    };
    let pager =
        pager(selection.page(), pages, |page| Selection { page: Some(page), ..selection.clone() }.address("/dead"));
    let content = html! {
        @if listing.total == 0 && !listing.not_checked.is_empty() {
            (banner(Verdict::NotChecked, "Not everything could be checked for dead letters"))
        } @else if listing.total == 0 {
            (notice("No dead letters", html! {
                p { "Messages that a consumer gives up on, or that the broker refuses, appear here." }
            }))
        } @else {
            (banner(Verdict::Problem, &format!(
                "{} with {}", counted(listing.total, "failed message"), counted(listing.causes, "cause"),
            )))
        }
        (news)
        (filters(selection))
        (not_checked(&listing.not_checked))
        (pager)
        @for one in &listing.groups {
            @let (own, more) = (selection.group(one), one.count - one.messages.len() as u64);
            (group(one, html! {
                @if more > 0 && selection.pattern.is_none() { p { a href=(own.address("/dead")) { "and " (more) " more" } } }
                (form(&own, &if one.count > 1 { format!(" all {}", one.count) } else { String::new() }, key))
            }))
        }
        (pager)
        p {
            a href=(other.address("/dead")) {
                (if selection.retrying { "Hide" } else { "Also show" }) " messages that are still being retried"
            }
        }
    };
    page("Dead letters", content)
}

fn group(group: &Group, footer: Markup) -> Markup {
    let example = brief(&group.example);
    html! {
        section.card {
            header {
                h2 { (describe_kind(group.kind, group.consumer.as_deref(), group.count)) }
                span.muted {
                    "on " (group.queue) " · holding " (group.held) " more · since "
                    (span(age(group.first_failed_at))) " ago"
                }
            }
            pre.problem { (example) }
            @if group.count > 1 && group.pattern != example { p.muted { "All are like " code { (group.pattern) } } }
            table {
                thead { tr { th { "Message" } th { "Event" } th { "Aggregate" } th { "Failed" } th { "Holds" } } }
                tbody { @for entry in &group.messages { (row(entry)) } }
            }
            (footer)
        }
    }
}

fn row(entry: &Entry) -> Markup {
    let address = Selection::of(&entry.queue, entry.consumer.as_ref(), &entry.message_id).address("/dead/message");
    html! {
        tr {
            td { a.id href=(address) { (entry.message_id) } }
            td data-name="Event" { (entry.event_type.as_deref().unwrap_or("–")) }
            td data-name="Aggregate" { @if let Some(id) = &entry.aggregate_id { (trace_link(id)) } @else { "–" } }
            td data-name="Failed" title=(moment(entry.failed_at)) { (span(age(entry.failed_at))) " ago" }
            td data-name="Holds" { (entry.held) }
        }
    }
}

pub(in crate::dashboard) fn message(detail: &Detail, key: Option<&str>) -> Markup {
    let Detail { entry, attempts, followers, body, .. } = detail;
    let selection = Selection::of(&entry.queue, entry.consumer.as_ref(), &entry.message_id);
    let shown = &body[..body.floor_char_boundary(BODY_SHOWN)];
    let content = html! {
        section.card {
            header {
                h1 { (entry.event_type.as_deref().unwrap_or("Message")) " " (trace_link(&entry.message_id)) }
                span.muted { (describe_kind(entry.kind, entry.consumer.as_deref(), 1)) " on " (entry.queue) }
                @if let Some(id)
                = &entry.aggregate_id {
                    span.muted { (entry.aggregate_type.as_deref().unwrap_or_default()) " " (trace_link(id)) }
                }
            }
            pre.problem { (entry.error) }
            (form(&selection, "", key))
        }
        @if entry.held > 0 {
            section.card {
                h2 { "It holds " (counted(entry.held, "message")) }
                ul { @for id in followers { li { (trace_link(id)) } } }
            }
        }
        section.card {
            h2 { "Body" }
            pre { (shown) }
            @if shown.len() < body.len() {
                p.muted { "Cut from " (body.len()) " bytes. " code { "jetbox dlq show --raw" } " gives them all." }
            }
        }
        @if let Some(payload) = payload::current(detail).filter(|_| key.is_some() && shown.len() == body.len()) {
            section.card {
                h2 { "Correct the payload" }
                (change_form(
                    &selection.address("/dead/change"),
                    key,
                    html! { textarea name="payload" required rows="6" spellcheck="false" aria-label="Payload" { (payload.get()) } },
                    html! { button name="action" value="correct" { "Retry with this payload" } },
                ))
            }
        }
        @if !attempts.is_empty() {
            section.card {
                h2 { "Attempts" }
                table {
                    thead { tr { th { "Attempt" } th { "Started" } th { "Instance" } th { "Error" } } }
                    tbody { @for attempt in attempts { tr {
                        td data-name="Attempt" { (attempt.number) }
                        td.whole data-name="Started" { (moment(attempt.started_at)) }
                        td.whole data-name="Instance" { (attempt.instance.as_deref().unwrap_or("–")) }
                        td data-name="Error" { (attempt.error.as_deref().unwrap_or("–")) }
                    } } }
                }
            }
        }
    };
    page(&entry.message_id, content)
}

pub(in crate::dashboard) fn gone(selection: &Selection, unchecked: &[String]) -> Markup {
    if !unchecked.is_empty() {
        return page("Not checked", notice("That message could not be looked up", not_checked(unchecked)));
    }
    let detail = html! {
        p {
            "It has been retried or discarded, or it has not failed. "
            @if let Some(id) = &selection.id { "Trace " (trace_link(id)) }
        }
    };
    page("Not a dead letter", notice("That message is not among the failed ones", detail))
}

/// The messages that a change is about to touch.
pub(in crate::dashboard) fn preview(listing: &Listing, action: Action) -> Markup {
    let held = counted(listing.held, "held message");
    html! {
        @if action == Action::Discard {
            p.note.problem { "A discard is for good. It releases " (held) ", to run without them." }
        } @else {
            p.note { "If they succeed, " (held) " will follow." }
        }
        @for one in &listing.groups {
            @let more = one.count - one.messages.len() as u64;
            (group(one, html! { @if more > 0 { p { "and " (more) " more" } } }))
        }
    }
}

pub(in crate::dashboard) fn correction(listing: &Listing, correction: &Correction) -> Markup {
    html! {
        section.card {
            h2 { "Its payload is" }
            pre { (correction.original.get()) }
            h2 { "It would run with" }
            pre { (correction.corrected.get()) }
        }
        (preview(listing, Action::Retry))
    }
}
