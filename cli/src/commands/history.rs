use chrono::SecondsFormat;

use super::{Terminal, Urls};
use crate::output::{json_line, moment};
use crate::query::binary::legible;
use crate::query::history::{self, Change, Filter, History};
use crate::query::{Verdict, foreign};

pub async fn run(urls: &Urls, out: &Terminal, mut filter: Filter) -> anyhow::Result<Verdict> {
    let deployment = urls.open_databases().await?;
    filter.queue = foreign::meant_by(&deployment, filter.queue.as_deref()).await;
    let history = history::report(&deployment, &filter, !out.is_json).await?;
    out.report(&history, write);
    Ok(history.verdict)
}

fn write(out: &Terminal, history: &History) {
    if history.changes.is_empty() {
        out.line("No change is on record that matches.");
    }
    for change in &history.changes {
        out.heading(format!("{}  {}: {}, {}", moment(change.at), change.actor, change.action, change.subject()));
        let is_twin = |other: &Change| {
            (&other.consumer, &other.queue) == (&change.consumer, &change.queue) && other.database != change.database
        };
        if history.changes.iter().any(is_twin) {
            out.line(format!("  in: {}", change.database));
        }
        if let Some(id) = change.message_id.as_ref().filter(|_| change.others.count > 0) {
            let more = if change.others.count > change.others.ids.len() { ", ...; --json has them all" } else { "" };
            out.line(format!("  messages: {id}, {}{more}", change.others.ids.join(", ")));
        }
        let values = [("was", &change.old), ("now", &change.new)];
        let values = values.into_iter().filter_map(|(name, value)| Some((name, json_line(&legible(value.as_ref()?)))));
        let why = Some(("why", change.reason.clone())).filter(|(_, reason)| !reason.is_empty());
        why.into_iter().chain(values).for_each(|(name, value)| out.line(format!("  {name}: {value}")));
    }
    out.gap();
    if let Some(time) = history.older_than {
        out.line(format!("For older ones, add --until {}", time.to_rfc3339_opts(SecondsFormat::Micros, true)));
    }
    out.not_checked(&history.not_checked);
}
