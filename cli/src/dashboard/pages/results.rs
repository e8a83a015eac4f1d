//! The business result: the producer's rows against the consumer's.

use maud::{Markup, html};

use super::{Page, class, pager, table, trace_link};
use crate::dashboard::sampler::Reconciled;
use crate::output::span;
use crate::query::age;
use crate::query::reconcile::{Mismatch, cells};

const ON_A_PAGE: usize = 100;

/// The counts of the latest comparison, followed by `more` if there are mismatches.
pub(super) fn card(reconciled: &Reconciled, more: Markup) -> Markup {
    html! {
        section.card {
            header { h2 { "Business result" } span.muted { "the producer's rows against the consumer's" } }
            @if let Some(error) = &reconciled.error { p.note.unsure { "The last comparison failed: " (error) } }
            @if let Some((found, at)) = &reconciled.result {
                p.note.(class(found.verdict)) {
                    (found.matching) " keys agree; " (found.missing) " missing, "
                    (found.extra) " extra, " (found.different) " different. "
                    span.muted { "Compared " (span(age(*at))) " ago." }
                }
                @if !found.mismatches.is_empty() { (more) }
            }
        }
    }
}

pub fn page(reconciled: &Reconciled, page: u32) -> Page {
    let list = html! {
        @if let Some((found, _)) = &reconciled.result {
            @let pages = found.mismatches.len().div_ceil(ON_A_PAGE).max(1) as u32;
            @let page = page.min(pages);
            (table(&["Key", "Kind", "Expected", "Actual"], html! { @for one in found.mismatches.chunks(ON_A_PAGE).nth(page as usize - 1).unwrap_or_default() { (row(one)) } }))
            (pager(page, pages, |page| format!("/results?page={page}")))
            @if let more @ 1.. = found.total() - found.mismatches.len() as u64 {
                p.muted { "There are " (more) " more, after these in the order of keys. Narrow the queries to see them." }
            }
        }
    };
    Page::new("Business result", card(reconciled, list)).live()
}

fn row(mismatch: &Mismatch) -> Markup {
    html! {
        tr {
            td {
                @if let [Some(first), rest @ ..] = &mismatch.key[..] {
                    (trace_link(first)) @if !rest.is_empty() { ", " (cells(rest)) }
                } @else { (cells(&mismatch.key)) }
            }
            td data-name="Kind" { (mismatch.kind) }
            @for (name, side) in [("Expected", &mismatch.expected), ("Actual", &mismatch.actual)] {
                td data-name=(name) { (side.as_deref().map_or("no row".to_owned(), cells)) }
            }
        }
    }
}
