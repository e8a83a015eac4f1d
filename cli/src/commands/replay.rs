use anyhow::ensure;
use jetbox_consumer::Rewind;
use serde_json::json;

use super::Context;
use super::audit::Period;
use super::change::ChangeFlags;
use crate::change::source;
use crate::output::{Text, counted};
use crate::query::replay::{self, Plan};
use crate::query::{Verdict, queues};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Message ids or aggregate ids
    #[arg(value_name = "ID", value_parser = typed::word)]
    ids: Vec<String>,
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Send nothing; have this consumer read the stream again, from --since or from its start
    #[arg(long, value_name = "CONSUMER", value_parser = typed::name, conflicts_with_all = ["ids", "until"])]
    rewind: Option<String>,
    /// With --rewind, also run the messages that it ignored
    #[arg(long, requires = "rewind")]
    rerun_ignored: bool,
    /// Go ahead though a consumer's database was not given, so that nobody knows what it will absorb
    #[arg(long, conflicts_with = "rewind")]
    unchecked: bool,
    #[command(flatten)]
    change: ChangeFlags,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let consumer = flags.rewind.as_deref();
    let is_chosen = !flags.ids.is_empty() || flags.period.since.is_some() || consumer.is_some();
    ensure!(is_chosen, "say what to replay: ids, --since, or --rewind CONSUMER");
    let (mut selection, deployment) = (flags.period.selection(flags.ids.clone())?, context.open().await?);

    let bar = context.progress("messages checked");
    let mut plans = Vec::new();
    for (deployment, queue) in queues::find_all(&deployment, flags.queue.as_deref()).await? {
        let plan = replay::plan(&deployment, &queue, &selection, consumer, |count| bar.inc(count)).await?;
        if if consumer.is_some() { plan.consumers.len() + plan.not_checked.len() > 0 } else { plan.messages > 0 } {
            plans.push(((deployment, queue), plan));
        }
    }
    drop(bar);
    let nothing = consumer.map_or("no published message that the outbox keeps matches".into(), |name| {
        format!("there is no consumer {name:?}")
    });
    ensure!(!plans.is_empty(), "{nothing}");
    context.announce(|text| plans.iter().for_each(|(_, plan)| write_plan(text, plan, &flags)));

    let unchecked: Vec<_> = plans.iter().flat_map(|(_, plan)| &plan.not_checked).collect();
    let total = plans.iter().map(|(_, plan)| plan.messages).sum::<u64>();
    let what = consumer.map_or(format!("send {} again", counted(total, "message")), |name| format!("rewind {name}"));
    if !flags.change.dry_run {
        let way_out = if consumer.is_some() { "" } else { ", or add --unchecked" };
        ensure!(
            unchecked.is_empty() || flags.unchecked,
            "nothing was changed; give the databases of {unchecked:?} with --inbox-url{way_out}"
        );
        let author = flags.change.confirm(&format!("Really {what}?"), total > 1 || flags.ids.is_empty())?;
        selection.until = selection.until.or(plans.iter().filter_map(|(_, plan)| plan.until).max());
        for ((deployment, queue), _) in &plans {
            if let Some(name) = consumer {
                let to = selection.since.map_or(Rewind::to_start(), Rewind::to);
                replay::rewind(
                    deployment,
                    queue,
                    name,
                    if flags.rerun_ignored { to.rerun_ignored() } else { to },
                    &author,
                )
                .await?;
            } else {
                source::refuse_copy(deployment, queue).await?;
                replay::request(deployment, queue, &selection, &author).await?;
            }
        }
    }
    let report =
        json!({ "dryRun": flags.change.dry_run, "queues": Vec::from_iter(plans.iter().map(|(_, plan)| plan)) });
    context.print(&report, |text, _| match flags.change.dry_run {
        true => text.line(format!("Dry run: would {what}.")),
        false if consumer.is_some() => text.line("Rewound. It reads the stream again now, or when it next starts."),
        false if plans.iter().all(|(_, plan)| plan.has_relay) => text.line(format!("Asked the relay to {what}.")),
        false => text.line(format!("Asked to {what}, which happens once a relay runs.")),
    });
    Ok(Verdict::NotChecked.when(!unchecked.is_empty()))
}

fn write_plan(text: &mut Text, plan: &Plan, flags: &Flags) {
    let of_which = if flags.rewind.is_some() { ", counting only what the outbox keeps" } else { "" };
    text.heading(format!("Queue {}: {}{of_which}", plan.queue, counted(plan.messages, "message")));
    let checked = plan.consumers.iter().map(|(name, effect)| {
        let again = if flags.rerun_ignored { effect.ignored } else { 0 };
        vec![name.clone(), format!("will absorb {} and run {}", effect.absorbed - again, effect.will_run + again)]
    });
    text.table(&[], checked.chain(plan.not_checked.iter().map(|name| vec![name.clone(), "not checked".to_owned()])));
}
