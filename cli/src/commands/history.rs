use chrono::{DateTime, SecondsFormat, Utc};

use super::{Context, write_not_checked};
use crate::output::{Text, json_line, moment};
use crate::query::Verdict;
use crate::query::history::{self, Change, Filter, History};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// Only this queue, and its consumers
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    /// Only this consumer
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    consumer: Option<String>,
    /// Only changes to the message with this id, or with this in their person, action, reason or values
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    search: Option<String>,
    /// Only changes since then: 2h, a date, or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    since: Option<DateTime<Utc>>,
    /// Only changes before then
    #[arg(long, value_name = "TIME", value_parser = typed::time)]
    until: Option<DateTime<Utc>>,
    /// How many to show, the latest first
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let Flags { queue, consumer, search, since, until, limit } = flags;
    let filter = Filter { queue, consumer, search, since, until, is_grouped: !context.json };
    let history = history::report(&context.open_databases().await?, &filter, limit).await?;
    context.print(&history, write);
    Ok(history.verdict)
}

fn write(text: &mut Text, history: &History) {
    if history.changes.is_empty() {
        text.line("No change is on record that matches.");
    }
    for change in &history.changes {
        text.heading(format!("{}  {}: {}, {}", moment(change.at), change.actor, change.action, change.subject()));
        let is_twin = |other: &Change| {
            (&other.consumer, &other.queue) == (&change.consumer, &change.queue) && other.database != change.database
        };
        if history.changes.iter().any(is_twin) {
            text.line(format!("  in: {}", change.database));
        }
        if let Some(id) = change.message_id.as_ref().filter(|_| change.others.count > 0) {
            let more = if change.others.count > change.others.ids.len() { ", ...; --json has them all" } else { "" };
            text.line(format!("  messages: {id}, {}{more}", change.others.ids.join(", ")));
        }
        let values = [("was", &change.old), ("now", &change.new)];
        let values = values.into_iter().filter_map(|(name, value)| Some((name, json_line(value.as_ref()?))));
        let why = Some(("why", change.reason.clone())).filter(|(_, reason)| !reason.is_empty());
        why.into_iter().chain(values).for_each(|(name, value)| text.line(format!("  {name}: {value}")));
    }
    text.gap();
    if let Some(time) = history.older_than {
        text.line(format!("For older ones, add --until {}", time.to_rfc3339_opts(SecondsFormat::Micros, true)));
    }
    write_not_checked(text, &history.not_checked);
}
