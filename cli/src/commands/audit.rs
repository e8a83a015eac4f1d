use std::fmt::Display;

use chrono::{SecondsFormat, TimeDelta};

use super::{Terminal, Urls};
use crate::output::{counted, moment};
use crate::query::audit::{self, Audit, QueueAudit};
use crate::query::{Period, Verdict};
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    #[command(flatten)]
    period: Period,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    flags.period.check()?;
    let deployment = urls.open().await?;
    let audit =
        audit::report(&deployment, flags.queue.as_deref(), &flags.period, out.progress("messages checked")).await?;
    out.report(&audit, write);
    Ok(audit.verdict)
}

fn write(out: &Terminal, audit: &Audit) {
    let committed = counted(audit.queues.iter().map(|queue| queue.committed).sum::<u64>(), "message");
    let lost: u64 = audit.queues.iter().map(|queue| queue.lost).sum();
    let stuck: u64 = audit.queues.iter().map(|queue| queue.stuck).sum();
    let has_gap = audit.queues.iter().any(QueueAudit::has_lost);
    let no_loss = if audit.not_checked.is_empty() { "Nothing is lost" } else { "No loss was found" };
    let summary = match audit.verdict {
        Verdict::Fine => format!("Nothing is lost: {committed} accounted for."),
        Verdict::NotChecked => format!("Not fully checked. No loss was found among {committed}."),
        _ if lost > 0 => format!("Lost: {lost} of {committed}."),
        _ if has_gap => format!("Lost: messages that are older than the {committed} which the outbox keeps."),
        _ if stuck == 0 => format!("{committed} accounted for, but an application has claimed some and then failed."),
        _ => format!("{no_loss}, but {stuck} of {committed} {} stuck.", if stuck == 1 { "is" } else { "are" }),
    };
    out.judged(audit.verdict, summary);
    out.not_checked(&audit.not_checked);
    audit.queues.iter().for_each(|queue| write_queue(out, queue));
}

fn write_queue(out: &Terminal, audit: &QueueAudit) {
    fn tally(counts: impl Iterator<Item = (impl Display, impl Display)>) -> String {
        Vec::from_iter(counts.map(|(what, count)| format!("{count} {what}"))).join(", ")
    }
    let kept = audit.pruned_through.map_or(String::new(), |time| format!(", kept since {}", moment(time)));
    let erased = if audit.erased > 0 { format!(", {} erased", audit.erased) } else { String::new() };
    out.heading(format!("Queue {}: {} committed{erased}{kept}", audit.title, audit.committed));
    audit.findings.iter().for_each(|finding| out.finding("  ", finding));
    for name in &audit.at_gap {
        let text = format!("Consumer {name} is stopped at a gap: messages that it has not had are gone.");
        out.judged(Verdict::Problem, text);
        out.next(format!("jetbox consumer accept {name} --queue {} --dry-run", audit.queue));
    }
    if audit.committed == 0 {
        return;
    }
    let outbox = vec!["outbox".to_owned(), tally(audit.outbox.iter())];
    let stream = vec!["stream".to_owned(), format!("{} no longer there", audit.gone_from_stream)];
    let consumers = audit.consumers.iter().map(|(name, fates)| vec![name.clone(), tally(fates.iter())]);
    out.table(&[], [outbox, stream].into_iter().chain(consumers));

    let Some((first, last)) = audit.lost_between else { return };
    out.gap();
    let rows = audit.lost_messages.iter().map(|lost| {
        let aggregate = format!("{} {}", lost.aggregate_type, lost.aggregate_id);
        vec![lost.message_id.clone(), aggregate, moment(lost.enqueued_at), lost.consumers.join(" ")]
    });
    out.table(&["LOST", "AGGREGATE", "ENQUEUED", "LACKING IT"], rows);
    out.and_more(audit.lost, audit.lost_messages.len(), "");
    let [since, until] =
        [first, last + TimeDelta::microseconds(1)].map(|time| time.to_rfc3339_opts(SecondsFormat::Micros, true));
    out.next(format!("jetbox replay --queue {} --since {since} --until {until} --reason 'lost'", audit.queue));
}
