//! Pausing and resuming a consumer, accepting what it lacks, and having it run messages again.

use std::sync::Arc;

use anyhow::{bail, ensure};

use super::{Fields, Proposal};
use crate::change::rerun;
use crate::dashboard::changes::Change;
use crate::dashboard::pages;
use crate::dashboard::selection::WhichConsumer;
use crate::output::counted;
use crate::query::consumers::Inbox;
use crate::query::{Author, Deployment};

pub(super) async fn propose(
    deployment: Arc<Deployment>,
    author: Author,
    which: &WhichConsumer,
    fields: &Fields,
) -> Proposal {
    let deployment = deployment.with_inbox(which.database.as_deref());
    let target = Inbox::find(&deployment, &which.name, Some(&which.queue)).await?;
    let what = format!("consumer {} of queue {}", target.name, target.queue);
    match &*fields.action {
        action @ ("pause" | "resume") => {
            let (paused, verb) = if action == "pause" { (true, "Pause") } else { (false, "Resume") };
            let is_as_shown =
                fields.paused_at.as_ref().is_none_or(|shown| *shown == pages::consumer::stamp(target.paused_at));
            ensure!(is_as_shown && target.is_paused() != paused, "Meanwhile {}.", target.last_pause_or_resume().await?);
            let title = format!("{verb} {what}");
            let work = async move |_, _| {
                let has_changed = target.set_paused(paused, &author, |_| {}).await?;
                ensure!(has_changed, "nothing was changed; somebody else was quicker, as the history shows");
                Ok(format!("{verb}d {what}"))
            };
            Ok((Change::new(title, work), None))
        }
        "accept" => {
            ensure!(!target.to_accept().is_empty(), "There is nothing to accept any more; the history says who did.");
            let preview = pages::consumer::acceptance(&target);
            let work = async move |_, _| {
                let now = Inbox::find(&deployment, &target.name, Some(&target.queue)).await?;
                let is_as_shown = now.gaps == target.gaps;
                ensure!(is_as_shown, "nothing was changed; its gaps are not those that were shown, so look again");
                target.accept(&author).await.map(|_| format!("Accepted, for {what}"))
            };
            Ok((Change::new("Accept".to_owned(), work), Some(preview)))
        }
        action @ ("rerun" | "rerun-failed") => {
            let lines = fields.ids.lines().filter(|_| action == "rerun");
            let ids = Vec::from_iter(lines.filter_map(|line| crate::typed::word(line).ok()));
            ensure!(action != "rerun" || !ids.is_empty(), "Give a message id or an aggregate id on each line.");
            let messages = rerun::select(&target, &ids).await?;
            ensure!(!messages.is_empty(), "No message was claimed and then failed.");
            let (title, preview) =
                (format!("Rerun {}", counted(messages.len(), "message")), pages::consumer::rerun(&target, &messages));
            let work = async move |_, _| {
                let changed = rerun::run(&deployment, &target, &messages, Some(&author)).await?;
                let is_complete = changed == messages.len() as u64;
                ensure!(is_complete, "only {changed} will run again; the others have changed meanwhile");
                Ok(format!("Asked {what} to run {} again", counted(changed, "message")))
            };
            Ok((Change::new(title, work), Some(preview)))
        }
        _ => bail!("Press one of the buttons."),
    }
}
