use serde_json::json;

use super::change::ChangeFlags;
use super::{Terminal, Urls};
use crate::change::erase::{self, Aggregates, Erasure, Place};
use crate::output::counted;
use crate::query::{Author, Verdict};
use crate::typed;

/// If there are more places than this, those with no content are counted instead of listed.
const MOST_EMPTY_PLACES: usize = 30;

#[derive(clap::Args)]
pub struct Flags {
    /// Its type and its id, like Order:ord-1001, or @FILE with one on each line; may be repeated
    #[arg(long, value_name = "TYPE:ID", required = true)]
    aggregate: Vec<String>,
    /// The header of the file's column that has them [default: aggregate, or aggregate_type and aggregate_id]
    #[arg(long, value_name = "NAME")]
    column: Option<String>,
    /// Only in this queue
    #[arg(long, value_name = "NAME", value_parser = typed::name)]
    queue: Option<String>,
    #[command(flatten)]
    change: ChangeFlags,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let Flags { aggregate, column, queue, change } = flags;
    let (mut aggregates, deployment) = (Aggregates::read(&aggregate, column.as_deref())?, urls.open().await?);
    aggregates.trim_unknown(&deployment).await?;
    let what = counted(aggregates.names().len(), "aggregate");
    let run = async |author: Option<&Author>| {
        erase::run(&deployment, &aggregates, queue.as_deref(), author, &out.progress("messages looked at")).await
    };
    // A preview searches the streams, which is too slow to do twice when `--yes` has given the answer already.
    if !change.yes && !change.dry_run {
        write(out, &run(None).await?);
    }
    let erasure = run(change.confirm(format!("Erase {what} for good?"))?.as_ref()).await?;
    change.report(out, json!(erasure));
    write(out, &erasure);
    out.gap();
    let erased = counted(aggregates.names().len() - erasure.not_found.len(), "aggregate");
    let done = match erasure.verdict {
        Verdict::NotChecked => "Not finished. Run this again once every place can be reached.".to_owned(),
        _ => format!("Erased {erased}. Backups, logs and the applications' own tables are out of reach."),
    };
    out.judged(erasure.verdict, change.outcome(format!("erase {what} in the places above"), done));
    Ok(erasure.verdict)
}

fn write(out: &Terminal, erasure: &Erasure) {
    let is_shown = |place: &&Place| erasure.places.len() <= MOST_EMPTY_PLACES || place.messages + place.texts > 0;
    let shown: Vec<_> = erasure.places.iter().filter(is_shown).collect();
    let row = |place: &&Place| {
        let (unprocessed, texts) =
            (counted(place.messages, "unprocessed message"), counted(place.texts, "recorded text"));
        let (name, content) = match &place.consumer {
            Some(consumer) => (format!("inbox of {consumer}"), format!("{unprocessed}, {texts}")),
            None => (place.place.to_owned(), counted(place.messages, "message")),
        };
        vec![place.queue.clone(), name, place.location.clone(), content]
    };
    out.table(&["QUEUE", "PLACE", "WHERE", "CONTENT"], shown.iter().map(row));
    if shown.len() < erasure.places.len() {
        out.line(format!("  and {} with no content", counted(erasure.places.len() - shown.len(), "place")));
    }
    if !erasure.not_found.is_empty() {
        let (first, more) = erasure.not_found.split_at(erasure.not_found.len().min(20));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        out.judged(Verdict::NotChecked, format!("Nothing was found of {}{more}.", first.join(", ")));
        out.line("Messages are found by their aggregate, and not by what their payloads mention.");
    }
    for name in &erasure.other_spellings {
        out.judged(Verdict::Problem, format!("There is {name:?}, which is spelt otherwise, and is left as it is."));
    }
    erasure.not_reached.iter().for_each(|why| out.judged(Verdict::Problem, format!("not reached: {why}")));
}
