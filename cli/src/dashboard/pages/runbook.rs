//! The manual's runbook, so that each finding can link to its entry.

use std::sync::LazyLock;

use maud::{PreEscaped, html};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::Page;

static HTML: LazyLock<String> = LazyLock::new(|| {
    let mut events = Parser::new_ext(include_str!("../assets/runbook"), Options::ENABLE_TABLES).peekable();
    let (mut kept, mut is_elsewhere) = (Vec::new(), false);
    while let Some(mut event) = events.next() {
        match (&mut event, events.peek()) {
            (Event::Start(Tag::Heading { id, .. }), Some(Event::Text(text))) => {
                *id = Some(text.to_lowercase().replace(' ', "-").into());
            }
            // The manual's other pages are not served.
            (Event::Start(Tag::Link { dest_url, .. }), _) if !dest_url.starts_with('#') => {
                is_elsewhere = true;
                continue;
            }
            (Event::End(TagEnd::Link), _) if std::mem::take(&mut is_elsewhere) => continue,
            _ => {}
        }
        kept.push(event);
    }
    let mut html = String::new();
    pulldown_cmark::html::push_html(&mut html, kept.into_iter());
    html
});

pub fn page() -> Page {
    Page::new("Runbook", html! { article.card { (PreEscaped(&*HTML)) } })
}
