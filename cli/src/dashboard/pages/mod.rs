//! The HTML pages. Maud escapes every value that is spliced in. The only exception is the runbook, which is compiled
//! into the program.

pub mod change;
pub mod consumer;
pub mod dead;
mod flow;
pub mod history;
pub mod overview;
pub mod results;
pub mod runbook;
pub mod trace;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use chrono::{DateTime, Utc};
use maud::{DOCTYPE, Markup, html};

use super::selection::address;
use crate::output::moment;
use crate::query::Verdict;

/// The content of a page, and what the layout around it needs to know.
#[derive(Clone)]
pub struct Page {
    status: StatusCode,
    title: String,
    /// The address of the link in the header that is marked as the current one.
    section: &'static str,
    /// What the search box has in it.
    search: String,
    /// When the content was made. `None` for a live page, which the script fetches again every few seconds.
    made_at: Option<DateTime<Utc>>,
    content: Markup,
}

impl Page {
    fn new(title: &str, content: Markup) -> Self {
        let (status, made_at) = (StatusCode::OK, Some(Utc::now()));
        Self { status, title: title.to_owned(), section: "", search: String::new(), made_at, content }
    }

    /// A page that has only a heading and some detail.
    fn notice(status: StatusCode, heading: &str, detail: Markup) -> Self {
        Self { status, ..Self::new(heading, notice(heading, detail)) }
    }

    fn live(self) -> Self {
        Self { made_at: None, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        (self.status, axum::response::Html(layout(&self).into_string())).into_response()
    }
}

fn layout(page: &Page) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · Jetbox" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                script src="/live.js" {}
            }
            body {
                a.skip href="#content" { "Skip to content" }
                header.top {
                    span.brand { "Jetbox" }
                    nav aria-label="Pages" {
                        @for (address, name) in [("/", "Overview"), ("/dead", "Dead letters"), ("/history", "History")] {
                            a href=(address) aria-current=[(page.section == address).then_some("page")] { (name) }
                        }
                    }
                    form role="search" action="/trace" {
                        input #search type="search" name="id" value=(page.search) required
                            aria-label="Message, aggregate or correlation id"
                            placeholder="Where is my message? Any id (press /)" autocomplete="off" spellcheck="false";
                        button { "Trace" }
                    }
                    button #theme.quiet type="button" aria-label="Switch between light and dark" { "◐" }
                }
                p #connection role="status" {}
                main #content tabindex="-1" data-live[page.made_at.is_none()] { (page.content) }
                @if let Some(time) = page.made_at { footer.muted { "As of " (moment(time)) } }
            }
        }
    }
}

fn class(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Fine => "fine",
        Verdict::NotChecked => "unsure",
        Verdict::Problem => "problem",
    }
}

fn banner(verdict: Verdict, text: &str) -> Markup {
    html! { h1.banner.(class(verdict)) { (text) } }
}

fn not_checked(reasons: &[String]) -> Markup {
    html! { @for reason in reasons { p.note.unsure { "Not checked: " (reason) } } }
}

fn notice(heading: &str, detail: Markup) -> Markup {
    html! { section.notice { h1 { (heading) } (detail) } }
}

fn trace_link(id: &str) -> Markup {
    html! { a.id href=(address("/trace", [("id", id)])) { (id) } }
}

fn table(header: &[&str], rows: Markup) -> Markup {
    html! { table { thead { tr { @for name in header { th { (name) } } } } tbody { (rows) } } }
}

/// Ends a list that shows only some of `total` things, by saying how many it leaves out.
fn and_more(total: u64, shown: usize) -> Markup {
    html! { @if total > shown as u64 { p { "and " (total - shown as u64) " more" } } }
}

/// A form that asks for a reason, or a note if the dashboard is read-only. Enter in the reason presses the first
/// button.
fn change_form(address: &str, key: Option<&str>, reason: &str, fields: Markup, buttons: Markup) -> Markup {
    html! {
        @if let Some(key) = key {
            form.change method="post" action=(address) {
                input type="hidden" name="once" value=(uuid::Uuid::new_v4());
                input type="hidden" name="key" value=(key);
                (fields)
                input name="reason" value=(reason) required maxlength="500" placeholder="Reason, for the record" aria-label="Reason";
                (buttons)
            }
        } @else {
            p.muted { "Read-only. To make changes here, start the dashboard with " code { "--allow-changes" } "." }
        }
    }
}

/// Links to the previous and the next page. Pages are numbered from 1.
fn pager(page: u32, pages: u32, address: impl Fn(u32) -> String) -> Markup {
    html! {
        @if pages > 1 {
            nav.pager aria-label="More" {
                @if page > 1 { a rel="prev" href=(address(page - 1)) { "Previous" } }
                span.muted { "Page " (page) " of " (pages) }
                @if page < pages { a rel="next" href=(address(page + 1)) { "Next" } }
            }
        }
    }
}

pub(super) fn loading() -> Page {
    let detail = html! { p aria-busy="true" { "Asking the databases and the broker for the first time." } };
    Page::new("Connecting", notice("Connecting…", detail)).live()
}

pub(super) fn failure(error: &str) -> Page {
    let detail = html! { pre.problem { (error) } p { "This page tries again by itself." } };
    let page = Page::notice(StatusCode::SERVICE_UNAVAILABLE, "Jetbox could not be read", detail);
    Page { title: "Error".to_owned(), ..page.live() }
}

pub(super) fn refusal(status: StatusCode, why: &str) -> Page {
    let detail = html! { p { (why) } p { a href="/" { "Overview" } } };
    Page::notice(status, status.canonical_reason().unwrap_or_default(), detail)
}
