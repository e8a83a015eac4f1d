//! Who changed what.

use chrono::{DateTime, Utc};
use maud::{Markup, html};
use serde::{Deserialize, Serialize};

use super::{Page, not_checked, notice, table, trace_link};
use crate::dashboard::selection::{address, name, time, word};
use crate::output::{json_line, moment};
use crate::query::binary::legible;
use crate::query::history::{Change, Filter, History};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    #[serde(deserialize_with = "name")]
    queue: Option<String>,
    #[serde(deserialize_with = "name")]
    consumer: Option<String>,
    #[serde(deserialize_with = "word")]
    search: Option<String>,
    #[serde(deserialize_with = "time")]
    until: Option<DateTime<Utc>>,
}

impl Period {
    pub fn filter(&self) -> Filter {
        let Self { queue, consumer, search, until } = self.clone();
        Filter { queue, consumer, search, until, since: None, limit: 100 }
    }
}

pub fn page(history: &History, period: &Period) -> Page {
    let older = history.older_than.map(|time| Period { until: Some(time), ..period.clone() });
    let content = html! {
        form.filters action="/history" {
            input name="search" value=[&period.search] placeholder="Message id, person, action or reason" aria-label="Search";
            input name="queue" value=[&period.queue] placeholder="Queue" aria-label="Queue";
            input name="consumer" value=[&period.consumer] placeholder="Consumer" aria-label="Consumer";
            button.quiet { "Filter" }
        }
        (not_checked(&history.not_checked))
        @if history.changes.is_empty() && (period.search.is_some() || period.queue.is_some() || period.consumer.is_some()) {
            (notice("No change matches", html! { p { a href="/history" { "Show all" } } }))
        } @else if history.changes.is_empty() {
            (notice("No change is on record", html! { p { "Each retry, discard, pause or other change appears here." } }))
        } @else {
            section.card {
                h1 { "Who changed what" }
                (table(&["When", "Who", "What", "Why"], html! { @for change in &history.changes { (row(change)) } }))
            }
        }
        @if let Some(older) = older {
            nav.pager { a rel="next" href=(address("/history", older)) { "Older" } }
        }
    };
    Page { section: "/history", ..Page::new("History", content) }
}

fn row(change: &Change) -> Markup {
    let more = change.others.count - change.others.ids.len();
    html! {
        tr {
            td.whole { (moment(change.at)) }
            td.whole data-name="Who" { (change.actor) }
            td data-name="What" {
                strong { (change.action) } " "
                @if change.others.count > 0 {
                    (change.subject())
                    p.muted {
                        @for id in change.message_id.iter().chain(&change.others.ids) { (trace_link(id)) " " }
                        @if more > 0 { "and " (more) " more" }
                    }
                } @else {
                    @if let Some(id) = &change.message_id { (trace_link(id)) " of " }
                    @if let Some(name) = &change.consumer { "consumer " (name) " of " }
                    "queue " (change.queue)
                }
                @for (name, value) in [("Was", &change.old), ("Now", &change.new)] {
                    @if let Some(value) = value.as_ref().map(|value| json_line(&legible(value))) {
                        @if value.len() > 120 { details { summary { (name) } pre { (value) } } } @else { p { (name) " " code { (value) } } }
                    }
                }
            }
            td.why data-name="Why" { (change.reason) }
        }
    }
}
