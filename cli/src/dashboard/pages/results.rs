//! The business result: the producer's rows against the consumer's.

use maud::{Markup, html};

use super::{Frame, class, framed, pager, trace_link};
use crate::dashboard::sampler::Reconciled;
use crate::output::span;
use crate::query::age;
use crate::query::reconcile::{Mismatch, cells};

const ON_A_PAGE: usize = 100;

/// `more` follows the counts.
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

pub(in crate::dashboard) fn page(reconciled: &Reconciled, page: u32) -> Markup {
    let list = html! {
        @if let Some((found, _)) = &reconciled.result {
            @let pages = found.mismatches.len().div_ceil(ON_A_PAGE).max(1) as u32;
            @let page = page.min(pages);
            table {
                thead { tr { @for name in ["Key", "Kind", "Expected", "Actual"] { th { (name) } } } }
                tbody { @for one in found.mismatches.chunks(ON_A_PAGE).nth(page as usize - 1).unwrap_or_default() { (row(one)) } }
            }
            (pager(page, pages, |page| format!("/results?page={page}")))
            @if found.unlisted() > 0 {
                p.muted { "There are " (found.unlisted()) " more, after these in the order of keys. Narrow the queries to see them." }
            }
        }
    };
    framed(Frame { title: "Business result", live: true, ..Frame::default() }, card(reconciled, list))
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
