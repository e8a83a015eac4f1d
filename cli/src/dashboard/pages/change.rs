//! A change before it is confirmed, while it runs, and after it has ended or been refused.

use std::sync::Arc;

use axum::http::StatusCode;
use maud::{Markup, html};

use super::{Page, trace_link};
use crate::dashboard::changes::{Change, State};

/// The two parts of a preview: what the viewer must read above the confirm button, and the detail below it.
pub struct Preview(pub Markup, pub Markup);

pub fn confirm(change: &Change, reason: &str, Preview(before, after): Preview, key: &str) -> Page {
    let content = html! {
        section.card {
            h1 { (change.title) "?" }
            p { "Reason: " (reason) }
            (before)
            form #confirm .change method="post" action=(change.address()) {
                input type="hidden" name="key" value=(key);
                button.danger[change.title.starts_with("Discard")] { (change.title) }
                a href=(change.origin) { "Cancel" }
            }
        }
        (after)
    };
    Page { section: "/dead", ..Page::new(&change.title, content) }
}

pub fn page(change: &Change) -> Page {
    let onward = html! {
        @if let Some(id) = &change.message_id { p { "Follow " (trace_link(id)) } }
        @if change.origin.starts_with("/consumer") { p { a href=(change.origin) { "Back to the consumer" } } }
        p { a href="/" { "Overview" } " · " a href="/dead" { "Dead letters" } " · " a href="/history" { "History" } }
    };
    match change.state() {
        State::Proposed => refusal(StatusCode::OK, "It has not been confirmed.", &change.origin, html! {}),
        State::Running => {
            let [done, total] = change.progress();
            let detail = html! {
                @if total > 1 { progress max=(total) value=(done) {} p { (done) " of " (total) " so far." } }
                p { "It goes on if you leave this page." }
            };
            Page::notice(StatusCode::OK, &change.title, detail).live()
        }
        State::Ended(Ok(result), _) => Page::notice(StatusCode::OK, &result, onward),
        State::Ended(Err(error), _) => {
            let detail =
                html! { pre.problem { (error) } p { a href=(change.origin) { "Go back to try again" } } (onward) };
            Page::notice(StatusCode::INTERNAL_SERVER_ERROR, &format!("{} failed", change.title), detail)
        }
    }
}

/// The page for a change that was refused. `kept` shows what the viewer had typed, so that it is not lost.
pub fn refusal(status: StatusCode, why: &str, origin: &str, kept: Markup) -> Page {
    Page::notice(
        status,
        "Nothing was changed",
        html! { p { (why) } (kept) p { a href=(origin) { "Go back to try again" } } },
    )
}

pub fn typed(payload: &str) -> Markup {
    html! { @if !payload.is_empty() { p { "The payload in the form was:" } pre { (payload) } } }
}

pub fn unknown() -> Page {
    let detail = html! {
        p { "The dashboard has been restarted since, which stops a change that is running. Or the change is old." }
        p { a href="/history" { "The history" } " has what was changed, and " a href="/dead" { "the dead letters" } " what is left." }
    };
    Page::notice(StatusCode::NOT_FOUND, "That change is no longer known", detail)
}

/// Notes about running and recent changes, for the top of another page.
pub fn news(changes: &[Arc<Change>]) -> Markup {
    html! {
        @for change in changes {
            @let (class, text) = match change.state() {
                State::Ended(Ok(result), _) => ("fine", result),
                State::Ended(Err(_), _) => ("problem", format!("{} failed", change.title)),
                _ => ("unsure", format!("{}: {} so far", change.title, change.progress()[0])),
            };
            p.note.(class) { a href=(change.address()) { (text) } }
        }
    }
}
