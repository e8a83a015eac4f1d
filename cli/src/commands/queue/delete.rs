use anyhow::{Context as _, ensure};
use indicatif::HumanBytes;
use serde_json::json;

use super::Target;
use crate::change::queue::{self, Remains};
use crate::commands::Context;
use crate::output::counted;
use crate::query::{Deployment, Verdict, queues};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    target: Target,
    /// Go ahead though messages are unprocessed, or a consumer could not be checked
    #[arg(long)]
    force: bool,
}

pub async fn run(
    context: &Context,
    Flags { target: Target { name, change }, force }: Flags,
) -> anyhow::Result<Verdict> {
    let deployment = context.open().await?;
    let mut report = json!({ "dryRun": change.dry_run, "queue": name, "unprocessed": [] });
    let (is_there, mut was_deleted) =
        (queues::find_all(&deployment, None).await?.iter().any(|(_, one)| one.name == name), false);
    for outbox in deployment.outboxes() {
        // A new queue of that name is left alone while the old one has remains.
        was_deleted |= Remains::all(outbox).await?.iter().any(|remains| remains.name == name)
            || (!is_there && queue::was_deleted(outbox, &name).await?);
    }
    if was_deleted {
        if !change.dry_run {
            sweep(context, &deployment, &name).await?;
        }
        let rest =
            if change.dry_run { "Dry run: would delete whatever is left of it." } else { "Nothing is left of it." };
        let newer = if is_there { " A newer queue has that name, and is left alone." } else { "" };
        context.print(&report, |text, _| text.line(format!("Queue {name} was deleted before. {rest}{newer}")));
        return Ok(Verdict::Fine);
    }

    let (deployment, _) = queues::named(&deployment, &name).await?;
    let (status, unprocessed) = queue::unprocessed(&deployment, &name).await?;
    context.announce(|text| {
        text.line(format!("Queue {name} goes for good, with all that the outbox keeps of it. An enqueue then fails."));
        if let Some(stream) = &status.stream {
            let (messages, bytes) = (counted(stream.messages, "message"), HumanBytes(stream.bytes));
            text.line(format!("So does stream {}, with {messages} in {bytes}.", stream.name));
        }
        unprocessed.iter().for_each(|what| text.judged(Verdict::Problem, what));
    });
    let is_refused = !unprocessed.is_empty() && !force;
    if !change.dry_run {
        ensure!(!is_refused, "nothing was changed: {}; add --force to delete it anyway", unprocessed.join("; "));
        let author = change.confirm(&format!("Delete {name}?"), true)?;
        queue::delete(&deployment, &status.queue, force, &author).await?;
        sweep(context, &deployment, &name).await?;
    }
    report["unprocessed"] = json!(unprocessed);
    context.print(&report, |text, _| match change.dry_run {
        true if is_refused => text.line("Dry run: would refuse, without --force."),
        true => text.line(format!("Dry run: would delete queue {name}.")),
        false => {
            text.line(format!("Deleted queue {name}."));
            for consumer in &status.consumers {
                text.line(format!(
                    "An inbox is left. To delete it: jetbox consumer delete {} --queue {name}",
                    consumer.name
                ));
            }
        }
    });
    Ok(Verdict::Problem.when(is_refused))
}

async fn sweep(context: &Context, deployment: &Deployment, name: &str) -> anyhow::Result<()> {
    let bar = context.progress("messages deleted");
    for deployment in deployment.each() {
        for remains in Remains::all(deployment.outbox()?).await?.into_iter().filter(|remains| remains.name == name) {
            let swept = remains.sweep(&deployment, |count| bar.inc(count)).await;
            swept.context("the queue is deleted, but some of it is left until you run this again")?;
        }
    }
    Ok(())
}
