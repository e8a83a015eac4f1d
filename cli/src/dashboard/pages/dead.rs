//! Dead letters and failed publishes: by error, one by one, and the forms that retry or discard them.

use maud::{Markup, html};

use super::change::Preview;
use super::{Page, and_more, banner, change_form, not_checked, notice, pager, table, trace_link};
use crate::change::dead::Action;
use crate::change::payload::{self, Correction};
use crate::dashboard::selection::{Selection, address};
use crate::output::{brief, counted, moment, operand, span};
use crate::query::dead::{Detail, Entry, Group, Listing, describe_kind};
use crate::query::{Verdict, age};

const BODY_SHOWN: usize = 20_000;
/// In a confirmation form, this takes the place of an error's hash to mean all the errors that are not listed.
pub const OTHER_ERRORS: u64 = 0;

fn page(title: &str, content: Markup) -> Page {
    Page { section: "/dead", ..Page::new(title, content) }
}

/// The form to retry or discard a selection. The payload editor is in the same form as the buttons, so that a retry
/// cannot ignore an edit.
pub fn form(selection: &Selection, what: &str, key: Option<&str>, payload: Option<&str>, reason: &str) -> Markup {
    let editor = html! {
        @if let Some(payload) = payload {
            label.wide for="payload" { "Correct the payload, if need be. Retry then shows both versions first." }
            textarea #payload name="payload" required rows="6" spellcheck="false" aria-label="Payload" { (payload) }
        }
    };
    let buttons = html! {
        button name="action" value="retry" { "Retry" (what) }
        button.danger name="action" value="discard" { "Discard" (what) }
    };
    change_form(&address("/dead/change", selection), key, reason, editor, buttons)
}

fn filters(selection: &Selection) -> Markup {
    let Selection { queue, consumer, event_type, tenant, error, .. } = selection;
    let fields = [
        ("queue", "Queue", queue),
        ("consumer", "Consumer", consumer),
        ("type", "Event type", event_type),
        ("tenant", "Tenant, exactly", tenant),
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

pub fn list(listing: &Listing, selection: &Selection, news: Markup, key: Option<&str>) -> Page {
    let other = Selection { retrying: !selection.retrying, pattern: None, page: None, ..selection.clone() };
    let pages = selection.pages(listing);
    let pager =
        pager(selection.page(), pages, |page| address("/dead", Selection { page: Some(page), ..selection.clone() }));
    let content = html! {
        @if listing.total == 0 && !listing.not_checked.is_empty() {
            (banner(Verdict::NotChecked, "Not everything could be checked for dead letters"))
        } @else if listing.total == 0 && listing.retrying_left_out > 0 {
            (banner(Verdict::NotChecked, &format!("None is dead, but {} failing", match listing.retrying_left_out {
                1 => "1 message is".to_owned(),
                count => format!("{count} messages are"),
            })))
        } @else if listing.total == 0 && selection.is_filtered() {
            (notice("Nothing matches this filter", html! { p { a href="/dead" { "Show all dead letters" } } }))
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
        @if listing.retrying_left_out > 0 {
            p.note.unsure {
                "Failing, but not dead: " (counted(listing.retrying_left_out, "message")) ". "
                a href=(address("/dead", &other)) { "Show them too" }
            }
        }
        @if listing.causes > 1 && key.is_some() {
            @let all = Selection { page: None, ..selection.clone() };
            section.card { (form(&all, &format!(" all {} that match", listing.total), key, None, "")) }
        }
        (pager)
        @for one in &listing.groups {
            @let (own, more) = (selection.group(one), one.count - one.messages.len() as u64);
            (group(one, html! {
                @if more > 0 && selection.pattern.is_none() { p { a href=(address("/dead", &own)) { "and " (more) " more" } } }
                (form(&own, &if one.count > 1 { format!(" all {}", one.count) } else { String::new() }, key, None, ""))
            }))
        }
        (pager)
        p {
            a href=(address("/dead", &other)) {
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
                h2 { (describe_kind(&group.kind, group.consumer.as_deref(), group.count)) }
                span.muted {
                    "on " (group.queue) " · in " (group.database) " · holding " (group.held) " more · since "
                    (span(age(group.first_failed_at))) " ago"
                }
            }
            pre.problem { (example) }
            @if group.count > 1 && group.pattern != example { p.muted { "All are like " code { (group.pattern) } } }
            (table(&["Message", "Event", "Aggregate", "Failed", "Holds"], html! { @for entry in &group.messages { (row(entry)) } }))
            (footer)
        }
    }
}

fn row(entry: &Entry) -> Markup {
    let address = address("/dead/message", Selection::entry(entry));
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

pub fn message(detail: &Detail, key: Option<&str>) -> Page {
    let Detail { entry, attempts, followers, body, binary, .. } = detail;
    let (selection, payload) =
        (Selection { shown: Some(entry.last_action), ..Selection::entry(entry) }, payload::current(detail));
    let editable = payload.as_ref().map(|payload| payload.get()).filter(|text| text.len() <= BODY_SHOWN);
    let needs_a_file = binary.is_some() || payload.is_some() && editable.is_none();
    let shown = &body[..body.floor_char_boundary(BODY_SHOWN)];
    let content = html! {
        section.card {
            header {
                h1 { (entry.event_type.as_deref().unwrap_or("Message")) " " (trace_link(&entry.message_id)) }
                span.muted { (describe_kind(&entry.kind, entry.consumer.as_deref(), 1)) " on " (entry.queue) ", in " (entry.database) }
                @if let Some(tenant) = entry.tenant.as_deref().filter(|name| !name.is_empty()) { span.muted { "tenant " (brief(tenant)) } }
                @if let Some(id) = &entry.aggregate_id {
                    span.muted { (entry.aggregate_type.as_deref().unwrap_or_default()) " " (trace_link(id)) }
                }
            }
            pre.problem { (entry.error) }
            (form(&selection, "", key, editable, ""))
            @if let Some(summary) = binary { p { "Its payload is " (summary) ", shown below in base64." } }
            @if let Some(consumer) = entry.consumer.as_ref().filter(|_| needs_a_file) {
                p.muted {
                    @if binary.is_none() { "Its payload is too large to edit here. " }
                    "To correct it, use " code {
                        "jetbox dlq retry --queue " (entry.queue) " --consumer " (consumer) " --payload @FILE " (operand(&entry.message_id))
                    }
                }
            }
        }
        @if entry.held > 0 {
            section.card {
                h2 { "It holds " (counted(entry.held, "message")) }
                ul { @for id in followers { li { (trace_link(id)) } } }
                (and_more(entry.held.unsigned_abs(), followers.len()))
            }
        }
        section.card {
            h2 { "Body" }
            pre { (shown) }
            @if shown.len() < body.len() {
                p.muted { "Cut from " (body.len()) " bytes. " code { "jetbox dlq show --raw" } " gives them all." }
            }
        }
        @if !attempts.is_empty() {
            section.card {
                h2 { "Attempts" }
                (table(&["Attempt", "Started", "Instance", "Error"], html! { @for attempt in attempts { tr {
                    td data-name="Attempt" { (attempt.number) }
                    td.whole data-name="Started" { (moment(attempt.started_at)) }
                    td.whole data-name="Instance" { (attempt.instance.as_deref().unwrap_or("–")) }
                    td data-name="Error" { (attempt.error.as_deref().unwrap_or("–")) }
                } } }))
            }
        }
    };
    page(&entry.message_id, content)
}

pub fn gone(selection: &Selection, unchecked: &[String]) -> Page {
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
pub fn preview(listing: &Listing, action: Action) -> Preview {
    let held = counted(listing.held, "held message");
    let error = |hash: u64, count: u64, text: &str| {
        html! {
            div.error {
                label { input type="checkbox" form="confirm" name="except" value=(hash); " Leave out " (counted(count, "message")) }
                pre.problem { (text) }
            }
        }
    };
    let before = html! {
        @if action == Action::Discard {
            p.note.problem { "A discard is for good. It releases " (held) ", to run without them." }
        } @else {
            p.note { "If they succeed, " (held) " will follow." }
        }
        (not_checked(&listing.not_checked))
        @if let [only] = &listing.errors[..] {
            pre.problem { (only.error) }
        } @else {
            h2 { "They have " @if listing.with_other_errors > 0 { "over " } (listing.errors.len()) " different errors" }
            div.errors {
                @for one in &listing.errors { (error(one.hash, one.count, &one.error)) }
                @if listing.with_other_errors > 0 { (error(OTHER_ERRORS, listing.with_other_errors, "Other errors, too many to show")) }
            }
        }
    };
    let after = html! {
        @for one in &listing.groups { (group(one, and_more(one.count, one.messages.len()))) }
        @if listing.causes > listing.groups.len() { p { "and " (listing.causes - listing.groups.len()) " more groups" } }
    };
    Preview(before, after)
}

pub fn correction(listing: &Listing, correction: &Correction) -> Preview {
    let Preview(before, after) = preview(listing, Action::Retry);
    let versions = html! {
        h2 { "Its payload is" }
        pre { (correction.original.get()) }
        h2 { "It would run with" }
        pre { (correction.corrected.get()) }
    };
    Preview(html! { (before) (versions) }, after)
}
