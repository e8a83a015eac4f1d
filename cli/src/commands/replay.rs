use anyhow::ensure;
use serde_json::json;

use super::change::ChangeFlags;
use super::{Terminal, Urls};
use crate::change::replay::{request, rewind};
use crate::output::counted;
use crate::query::replay::{self, Plan};
use crate::query::{Period, Verdict, consumers, foreign, queues};
use crate::typed;

#[derive(clap::Args)]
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

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let (Flags { ids, change, .. }, consumer, mut period) = (&flags, flags.rewind.as_deref(), flags.period);
    let is_chosen = !ids.is_empty() || period.since.is_some() || consumer.is_some();
    ensure!(is_chosen, "say what to replay: ids, --since, or --rewind CONSUMER");
    period.check()?;

    let (mut queues, mut plans) = (Vec::new(), Vec::new());
    let (deployment, progress) = (urls.open().await?, out.progress("messages checked"));
    let found = match consumer {
        // A rewind sends nothing, so it serves a foreign stream too.
        Some(_) => {
            let only = foreign::meant_by(&deployment, flags.queue.as_deref()).await;
            let found = foreign::find_with_queues(&deployment, only.as_deref()).await?;
            ensure!(found.unread.is_empty(), "{}", found.unread.join("; "));
            found.queues
        }
        None => queues::find_all(&deployment, flags.queue.as_deref()).await?,
    };
    for (deployment, queue) in found {
        let (plan, has_consumer);
        if queue.is_foreign {
            has_consumer = consumers::of(&deployment, &queue).await?.iter().any(|one| Some(&*one.name) == consumer);
            plan = Plan { queue: queue.name.clone(), ..Plan::default() };
        } else {
            plan = replay::plan(&deployment, &queue, (ids, &period), consumer, &progress).await?;
            has_consumer = plan.consumers.len() + plan.not_checked.len() > 0;
        }
        if consumer.map_or(plan.messages > 0, |_| has_consumer) {
            queues.push((deployment, queue));
            plans.push(plan);
        }
    }
    drop(progress);
    let total = plans.iter().map(|plan| plan.messages).sum::<u64>();
    let send = format!("send {} again", counted(total, "message"));
    let (what, nothing, way_out) = match consumer {
        Some(name) => (format!("rewind {name}"), format!("there is no consumer {name:?}"), ""),
        None => (send, "no published message that the outbox keeps matches".into(), ", or add --unchecked"),
    };
    ensure!(!plans.is_empty(), "{nothing}");
    plans.iter().for_each(|plan| write_plan(out, plan, &flags));

    let unchecked: Vec<_> = plans.iter().flat_map(|plan| plan.not_checked.clone()).collect();
    let may_go_on = unchecked.is_empty() || flags.unchecked || change.dry_run;
    ensure!(may_go_on, "nothing was changed; give the databases of {unchecked:?} with --inbox-url{way_out}");
    if let Some(author) = change.confirm((total > 1 || ids.is_empty()).then(|| format!("Really {what}?")))? {
        period.until = period.until.or(plans.iter().filter_map(|plan| plan.until).max());
        for (deployment, queue) in &queues {
            match consumer {
                Some(name) => rewind(deployment, queue, name, (period.since, flags.rerun_ignored), &author).await?,
                None => request(deployment, queue, ids, &period, &author).await?,
            }
        }
    }
    change.report(out, json!({ "queues": plans }));
    let done = match consumer {
        Some(_) => "Rewound. It reads the stream again now, or when it next starts.".to_owned(),
        None if plans.iter().all(|plan| plan.has_relay) => format!("Asked the relay to {what}."),
        None => format!("Asked to {what}, which happens once a relay runs."),
    };
    out.line(change.outcome(what, done));
    Ok(Verdict::Fine.or_not_checked(&unchecked))
}

fn write_plan(out: &Terminal, plan: &Plan, flags: &Flags) {
    let of_which = if flags.rewind.is_some() { ", counting only what the outbox keeps" } else { "" };
    out.heading(format!("Queue {}: {}{of_which}", plan.queue, counted(plan.messages, "message")));
    let checked = plan.consumers.iter().map(|(name, effect)| {
        let again = if flags.rerun_ignored { effect.ignored } else { 0 };
        vec![name.clone(), format!("will absorb {} and run {}", effect.absorbed - again, effect.will_run + again)]
    });
    out.table(&[], checked.chain(plan.not_checked.iter().map(|name| vec![name.clone(), "not checked".to_owned()])));
}
