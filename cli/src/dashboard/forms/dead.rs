//! Retrying, correcting and discarding failed messages.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, bail, ensure};

use super::{Fields, Proposal};
use crate::change::dead::{Action, Chosen, who_changed};
use crate::change::payload::{self, Correction};
use crate::dashboard::changes::{Change, Progress};
use crate::dashboard::pages::{self, dead::OTHER_ERRORS};
use crate::dashboard::selection::Selection;
use crate::output::counted;
use crate::query::dead::{self, Part};
use crate::query::{Author, Deployment};

/// How many of each group's messages are named before a change.
const NAMED: usize = 20;

pub(super) async fn propose(
    deployment: Arc<Deployment>,
    author: Author,
    selection: &Selection,
    fields: &Fields,
) -> Proposal {
    let action = match &*fields.action {
        "retry" => Action::Retry,
        "discard" => Action::Discard,
        _ => bail!("Press one of the buttons."),
    };
    let filter = selection.filter();
    let listing = dead::list(&deployment, &filter, Part::first(NAMED), |_| {}).await?;
    let first = listing.entries().next();
    let first =
        first.with_context(|| format!("No such message has failed any more. {}", listing.not_checked.join("; ")))?;
    if let Some(shown) = selection.shown.filter(|shown| *shown < first.last_action)
        && let Some(who) = who_changed(first.home(&deployment), first, shown).await?
    {
        bail!("{who}.");
    }

    if action == Action::Retry && !fields.payload.is_empty() {
        ensure!(listing.total == 1, "A payload is for one message.");
        let detail = first.detail(&deployment).await?;
        // A browser sends each line break as CRLF.
        let lines = |text: &str| text.trim().replace("\r\n", "\n").replace('\r', "\n");
        if payload::current(&detail).is_none_or(|current| lines(current.get()) != lines(&fields.payload)) {
            let correction = Correction::new(&deployment, detail, &fields.payload).await?;
            let preview = pages::dead::correction(&listing, &correction);
            let work = async move |_, _| {
                correction.apply(&deployment, &author).await?;
                Ok("Retried 1 message with the corrected payload".into())
            };
            return Ok((Change::new("Retry with this payload".to_owned(), work), Some(preview)));
        }
    }

    let is_shown = action == Action::Discard || selection.id.is_none() || listing.total > 1;
    let (mut chosen, (verb, past)) = (Chosen::new(&listing, &filter), action.words());
    let listed: HashSet<_> = listing.errors.iter().map(|error| error.hash).collect();
    let work = async move |progress: Arc<Progress>, left_out: Vec<u64>| {
        let (shown, left_out) = (chosen.count(), HashSet::<u64>::from_iter(left_out));
        chosen.narrow(|hash| !left_out.contains(if listed.contains(&hash) { &hash } else { &OTHER_ERRORS }));
        progress.total.store(chosen.count(), Relaxed);
        let changed =
            chosen.act(&deployment, action, &author, |count| _ = progress.done.fetch_add(count, Relaxed)).await?;
        let note = (shown > chosen.count()).then(|| format!(", and left out {}", shown - chosen.count()));
        Ok(format!("{past} {}{}", counted(changed, "message"), note.unwrap_or_default()))
    };
    let title = format!("{verb} {}", counted(listing.total, "message"));
    Ok((Change::new(title, work), is_shown.then(|| pages::dead::preview(&listing, action))))
}
