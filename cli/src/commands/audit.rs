use anyhow::ensure;
use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};

use super::{Context, write_finding, write_next, write_not_checked};
use crate::output::{Text, counted, moment};
use crate::query::audit::{self, Audit, QueueAudit};
use crate::query::{Selection, Verdict};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Only this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    #[command(flatten)]
    period: Period,
}

#[derive(clap::Args)]
pub struct Period {
    /// Enqueued since then: 2h, a date, or RFC 3339 [default: all that the outbox keeps]
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub since: Option<DateTime<Utc>>,
    /// Enqueued before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    pub until: Option<DateTime<Utc>>,
}

impl Period {
    pub fn selection(&self, ids: Vec<String>) -> anyhow::Result<Selection> {
        if let Some(since) = self.since {
            let end = self.until.unwrap_or_else(Utc::now);
            ensure!(
                since < end,
                "the period is empty: --since is {}, which is not before {}",
                moment(since),
                moment(end)
            );
        }
        Ok(Selection { ids, since: self.since, until: self.until })
    }
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let (period, deployment) = (flags.period.selection(Vec::new())?, context.open().await?);
    let bar = context.progress("messages checked");
    let audit = audit::report(&deployment, flags.queue.as_deref(), &period, |count| bar.inc(count)).await?;
    drop(bar);
    context.print(&audit, write);
    Ok(audit.verdict)
}

fn write(text: &mut Text, audit: &Audit) {
    let committed = counted(audit.queues.iter().map(|queue| queue.committed).sum::<u64>(), "message");
    let summary = match audit.verdict {
        Verdict::Fine => format!("Nothing is lost: {committed} accounted for."),
        Verdict::NotChecked => format!("Not fully checked. No loss was found among {committed}."),
        Verdict::Problem if !audit.queues.iter().any(QueueAudit::has_lost) => {
            let start = if audit.not_checked.is_empty() { "Nothing is lost" } else { "No loss was found" };
            match audit.queues.iter().map(|queue| queue.stuck).sum::<u64>() {
                0 => format!("{committed} accounted for, but an application has claimed some and then failed."),
                stuck => {
                    format!("{start}, but {stuck} of {committed} {} stuck.", if stuck == 1 { "is" } else { "are" })
                }
            }
        }
        Verdict::Problem => match audit.queues.iter().map(|queue| queue.lost).sum::<u64>() {
            0 => format!("Lost: messages that are older than the {committed} which the outbox keeps."),
            lost => format!("Lost: {lost} of {committed}."),
        },
    };
    text.judged(audit.verdict, summary);
    write_not_checked(text, &audit.not_checked);
    audit.queues.iter().for_each(|queue| write_queue(text, queue));
}

fn write_queue(text: &mut Text, audit: &QueueAudit) {
    fn tally<'a>(counts: impl Iterator<Item = (&'a str, &'a u64)>) -> String {
        counts.map(|(what, count)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
    }
    let kept = audit.pruned_through.map_or(String::new(), |time| format!(", kept since {}", moment(time)));
    let erased = if audit.erased > 0 { format!(", {} erased", audit.erased) } else { String::new() };
    text.heading(format!("Queue {}: {} committed{erased}{kept}", audit.title, audit.committed));
    audit.findings.iter().for_each(|finding| write_finding(text, "  ", finding));
    for name in &audit.at_gap {
        text.judged(
            Verdict::Problem,
            format!("Consumer {name} is stopped at a gap: messages that it has not had are gone."),
        );
        write_next(text, &format!("jetbox consumer accept {name} --queue {} --dry-run", audit.queue));
    }
    if audit.committed == 0 {
        return;
    }
    let outbox = vec!["outbox".to_owned(), tally(audit.outbox.iter().map(|(status, count)| (status.as_str(), count)))];
    let stream = vec!["stream".to_owned(), format!("{} no longer there", audit.gone_from_stream)];
    let consumers = audit
        .consumers
        .iter()
        .map(|(name, fates)| vec![name.clone(), tally(fates.iter().map(|(fate, count)| (fate.words(), count)))]);
    text.table(&[], [outbox, stream].into_iter().chain(consumers));

    let Some((first, last)) = audit.lost_between else { return };
    text.gap();
    let rows = audit.lost_messages.iter().map(|lost| {
        vec![
            lost.message_id.clone(),
            format!("{} {}", lost.aggregate_type, lost.aggregate_id),
            moment(lost.enqueued_at),
            lost.consumers.join(" "),
        ]
    });
    text.table(&["LOST", "AGGREGATE", "ENQUEUED", "LACKING IT"], rows);
    if audit.lost > audit.lost_messages.len() as u64 {
        text.line(format!("  and {} more", audit.lost - audit.lost_messages.len() as u64));
    }
    let [since, until] =
        [first, last + TimeDelta::microseconds(1)].map(|time| time.to_rfc3339_opts(SecondsFormat::Micros, true));
    write_next(text, &format!("jetbox replay --queue {} --since {since} --until {until} --reason 'lost'", audit.queue));
}
