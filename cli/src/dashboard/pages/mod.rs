//! The HTML. Maud escapes everything that is spliced in. Only the runbook, which is built in, is not.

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
use chrono::Utc;
use maud::{DOCTYPE, Markup, html};

use super::cache::Page;
use crate::output::moment;
use crate::query::Verdict;

#[derive(Default)]
struct Frame<'a> {
    title: &'a str,
    /// The link in the header that leads here.
    section: &'a str,
    search: &'a str,
    /// Whether the script keeps the page fresh.
    live: bool,
}

fn framed(frame: Frame, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (frame.title) " · Jetbox" }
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
                            a href=(address) aria-current=[(frame.section == address).then_some("page")] { (name) }
                        }
                    }
                    form role="search" action="/trace" {
                        input #search type="search" name="id" value=(frame.search) required
                            aria-label="Message, aggregate or correlation id"
                            placeholder="Where is my message? Any id (press /)" autocomplete="off" spellcheck="false";
                        button { "Trace" }
                    }
                    button #theme.quiet type="button" aria-label="Switch between light and dark" { "◐" }
                }
                p #connection role="status" {}
                main #content tabindex="-1" data-live[frame.live] { (content) }
                @if !frame.live { footer.muted { "As of " (moment(Utc::now())) } }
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
    let query = serde_urlencoded::to_string([("id", id)]).unwrap_or_default();
    html! { a.id href={ "/trace?" (query) } { (id) } }
}

/// A form that asks for a reason, or a note if the dashboard is read-only. Enter in the reason presses the first button.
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

/// `page` is from 1.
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
    let content = notice(
        "Connecting…",
        html! { p aria-busy="true" { "Asking the databases and the broker for the first time." } },
    );
    Page(StatusCode::OK, framed(Frame { title: "Connecting", live: true, ..Frame::default() }, content))
}

pub(super) fn failure(error: &str) -> Page {
    let content =
        notice("Jetbox could not be read", html! { pre.problem { (error) } p { "This page tries again by itself." } });
    Page(StatusCode::SERVICE_UNAVAILABLE, framed(Frame { title: "Error", live: true, ..Frame::default() }, content))
}

pub(super) fn refusal(status: StatusCode, why: &str) -> Page {
    let title = status.canonical_reason().unwrap_or_default();
    Page(
        status,
        framed(
            Frame { title, ..Frame::default() },
            notice(title, html! { p { (why) } p { a href="/" { "Overview" } } }),
        ),
    )
}
