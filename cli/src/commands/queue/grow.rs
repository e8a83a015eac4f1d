use anyhow::{Context as _, ensure};
use serde_json::json;

use super::Target;
use crate::change::queue;
use crate::commands::Context;
use crate::query::{Verdict, queues};

const MOST_PARTITIONS: u16 = 256;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    #[command(flatten)]
    target: Target,
    /// The new count: a multiple of the present one, up to 256
    #[arg(long, value_name = "COUNT")]
    partitions: u16,
    /// Go ahead though another reader has a durable for single partitions, or something could not be checked
    #[arg(long)]
    force: bool,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let Flags { target: Target { name, change }, partitions, force } = flags;
    let (deployment, queue) = queues::named(&context.open().await?, &name).await?;
    let from = queue.partitions as u16;
    let possible: Vec<_> = (from..=MOST_PARTITIONS).step_by(from.into()).collect();
    ensure!(
        possible.contains(&partitions),
        "queue {name} has {from} partitions, and can grow only to a multiple of that up to {MOST_PARTITIONS}, such as {:?}",
        &possible[1..possible.len().min(5)]
    );
    let is_new = partitions > from;
    let objections = if is_new { queue::objections_to_growth(&deployment, &queue).await? } else { Vec::new() };
    context.announce(|text| {
        if is_new {
            text.line(format!("Queue {name} goes from {from} to {partitions} partitions, for good."));
            text.line(
                "Each consumer stands still until its running handlers end, and then has a durable for each one.",
            );
        }
        objections.iter().for_each(|objection| text.judged(Verdict::Problem, objection));
    });
    let is_refused = !objections.is_empty() && !force;
    if is_new && !change.dry_run {
        ensure!(!is_refused, "nothing was changed: {}; add --force to go ahead", objections.join("; "));
        let author = change.confirm(&format!("Grow {name}?"), true)?;
        queue::grow(&deployment, &queue, partitions, &author).await.context("nothing was changed")?;
    }
    let report =
        json!({ "dryRun": change.dry_run, "queue": name, "from": from, "to": partitions, "objections": objections });
    context.print(&report, |text, _| match (is_new, change.dry_run) {
        (false, _) => text.line(format!("Queue {name} has {partitions} partitions already.")),
        (true, true) if is_refused => text.line("Dry run: would refuse, without --force."),
        (true, true) => text.line(format!("Dry run: would grow {name} to {partitions} partitions.")),
        _ if queue.leader.is_some() && !queue.paused => {
            text.line("Grown. The relay and the consumers follow within seconds.")
        }
        _ => text.line("Grown. The consumers follow once a relay publishes the queue."),
    });
    Ok(Verdict::Problem.when(is_refused))
}
