//! One consumer, and the form that pauses or resumes it.

use maud::{Markup, html};

use super::{Frame, change_form, framed};
use crate::change::consumer::Target;
use crate::dashboard::selection::WhichConsumer;
use crate::output::counted;

pub(in crate::dashboard) fn page(
    Target { row, database }: &Target,
    which: &WhichConsumer,
    key: Option<&str>,
) -> Markup {
    let (action, button) = if row.is_paused { ("resume", "Resume") } else { ("pause", "Pause") };
    let content = html! {
        section.card {
            header {
                h1 { "Consumer " (row.name) @if row.is_paused { " is paused" } }
                span.muted { "of queue " (row.queue) " · " (database.label) " · " (counted(row.instances, "running instance")) }
            }
            p {
                "While it is paused, its messages wait on the stream until they expire, and count towards the queue's "
                "back-pressure. Other consumers go on."
            }
            (change_form(&which.address("/consumer/change"), key, html! {}, html! {
                button name="action" value=(action) { (button) }
            }))
        }
    };
    framed(Frame { title: &row.name, ..Frame::default() }, content)
}
