//! Dead letters and failed publishes: by error, one by one, and the forms that retry or discard them.

use chrono::{DateTime, Utc};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{Frame, banner, framed, not_checked, notice, trace_link};
use crate::output::{brief, counted, moment, span};
use crate::query::dead::{Action, Detail, Entry, Filter, Group, Listing, describe_kind};
use crate::query::{Verdict, age};

const BODY_SHOWN: usize = 20_000;

/// Which messages, as an address says it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::dashboard) struct Selection {
    pub queue: Option<String>,
    pub consumer: Option<String>,
    pub id: Option<String>,
    pub pattern: Option<String>,
    pub until: Option<DateTime<Utc>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub publishes: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub retrying: bool,
}

impl Selection {
    /// One message, which is a failed publish if it has no consumer.
    pub fn of(queue: &str, consumer: Option<&String>, id: &str) -> Self {
        let (queue, id) = (Some(queue.to_owned()), Some(id.to_owned()));
        Self {
            queue,
            id,
            publishes: consumer.is_none(),
            consumer: consumer.cloned(),
            retrying: true,
            ..Self::default()
        }
    }

    fn of_group(group: &Group) -> Self {
        let (pattern, retrying) = (Some(group.pattern.clone()), group.kind == "retrying");
        Self { id: None, pattern, retrying, ..Self::of(&group.queue, group.consumer.as_ref(), "") }
    }

    pub fn address(&self, path: &str) -> String {
        format!("{path}?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    pub fn filter(&self) -> Filter {
        let mut filter = Filter {
            only_publishes: self.publishes,
            pattern: self.pattern.clone(),
            message_id: self.id.clone(),
            ..Filter::default()
        };
        let letters = &mut filter.letters;
        (letters.queue, letters.consumer, letters.ids) =
            (self.queue.clone(), self.consumer.clone(), Vec::from_iter(self.id.clone()));
        (letters.retrying, letters.until) = (self.retrying, self.until);
        filter
    }
}

fn page(title: &str, content: Markup) -> Markup {
    framed(Frame { title, section: "/dead", ..Frame::default() }, content)
}

fn verb(action: Action) -> &'static str {
    if action == Action::Retry { "Retry" } else { "Discard" }
}

fn form(selection: &Selection, what: &str, key: Option<&str>) -> Markup {
    html! {
        @if let Some(key) = key {
            form.change method="post" action=(selection.address("/dead/change")) {
                input type="hidden" name="key" value=(key);
                input name="reason" required maxlength="500" placeholder="Reason, for the record" aria-label="Reason";
                button name="action" value="retry" { "Retry" (what) }
                button.danger name="action" value="discard" { "Discard" (what) }
            }
        } @else {
            p.muted { "Read-only. To retry or discard here, start the dashboard with " code { "--allow-changes" } "." }
        }
    }
}

pub(in crate::dashboard) fn list(listing: &Listing, selection: &Selection, key: Option<&str>) -> Markup {
    let other = Selection { retrying: !selection.retrying, pattern: None, ..selection.clone() };
    let content = html! {
        @if listing.groups.is_empty() && !listing.not_checked.is_empty() {
            (banner(Verdict::NotChecked, "Not everything could be checked for dead letters"))
        } @else if listing.groups.is_empty() {
            (notice("No dead letters", html! {
                p { "Messages that a consumer gives up on, or that the broker refuses, appear here." }
            }))
        } @else {
            (banner(Verdict::Problem, &format!(
                "{} with {}", counted(listing.total, "failed message"), counted(listing.groups.len(), "cause"),
            )))
        }
        (not_checked(&listing.not_checked))
        @for one in &listing.groups { (group(one, key)) }
        p {
            a href=(other.address("/dead")) {
                (if selection.retrying { "Hide" } else { "Also show" }) " messages that are still being retried"
            }
        }
    };
    page("Dead letters", content)
}

fn group(group: &Group, key: Option<&str>) -> Markup {
    let (selection, more) = (Selection::of_group(group), group.count - group.messages.len() as u64);
    html! {
        section.card {
            header {
                h2 { (describe_kind(group.kind, group.consumer.as_deref(), group.count)) }
                span.muted {
                    "on " (group.queue) " · holding " (group.held) " more · since "
                    (span(age(group.first_failed_at))) " ago"
                }
            }
            pre.problem {
                @if let ([only], 1) = (&group.messages[..], group.count) { (brief(&only.error)) }
                @else { (group.pattern) }
            }
            table {
                thead { tr { th { "Message" } th { "Event" } th { "Aggregate" } th { "Failed" } th { "Holds" } } }
                tbody { @for entry in &group.messages { (row(entry)) } }
            }
            @if more > 0 { p { a href=(selection.address("/dead")) { "and " (more) " more" } } }
            (form(&selection, &if group.count > 1 { format!(" all {}", group.count) } else { String::new() }, key))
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

pub(in crate::dashboard) fn message(
    Detail { entry, attempts, followers, body, .. }: &Detail,
    key: Option<&str>,
) -> Markup {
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
            (form(&Selection::of(&entry.queue, entry.consumer.as_ref(), &entry.message_id), "", key))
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
        @if !attempts.is_empty() {
            section.card {
                h2 { "Attempts" }
                table {
                    thead { tr { th { "Attempt" } th { "Started" } th { "Instance" } th { "Error" } } }
                    tbody { @for attempt in attempts { tr {
                        td data-name="Attempt" { (attempt.number) }
                        td.whole data-name="Started" { (moment(attempt.started_at)) }
                        td.whole data-name="Instance" { (attempt.instance.as_deref().unwrap_or("–")) }
                        td data-name="Error" { (brief(attempt.error.as_deref().unwrap_or("–"))) }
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

pub(in crate::dashboard) fn confirm(
    listing: &Listing,
    selection: &Selection,
    action: Action,
    reason: &str,
    key: &str,
) -> Markup {
    let held = counted(listing.groups.iter().map(|group| group.held).sum::<i64>(), "held message");
    let seen = Selection { until: listing.freeze(Filter::default()).letters.until, ..selection.clone() };
    let what = format!("{} {}", verb(action), counted(listing.total, "message"));
    let detail = html! {
        p {
            @if action == Action::Discard {
                "A discard is for good. It releases " (held) ", to run without them."
            } @else {
                "If they succeed, " (held) " will follow."
            }
        }
        form.change method="post" action=(seen.address("/dead/change")) {
            @for (name, value) in [("key", key), ("reason", reason), ("confirmed", "true")] {
                input type="hidden" name=(name) value=(value);
            }
            button.danger[action == Action::Discard] name="action" value=(verb(action).to_lowercase()) { (what) }
            a href="/dead" { "Cancel" }
        }
    };
    page(&what, notice(&format!("{what}?"), detail))
}

pub(in crate::dashboard) fn done(changed: u64, action: Action, selection: &Selection) -> Markup {
    let what =
        format!("{} {}", if action == Action::Retry { "Retried" } else { "Discarded" }, counted(changed, "message"));
    let detail = html! {
        @if let Some(id) = &selection.id { p { "Follow " (trace_link(id)) } }
        p { a href="/dead" { "Back to the dead letters" } }
    };
    page(&what, notice(&what, detail))
}
