use serde_json::json;

use super::Context;
use super::change::ChangeFlags;
use crate::change::erase::{self, Aggregates, Erasure, Place};
use crate::output::{Text, counted};
use crate::query::{Author, Verdict};
use crate::typed;

/// Past this many places, those that have nothing are only counted.
const MOST_EMPTY_PLACES: usize = 30;

#[derive(clap::Args)]
#[group(skip)]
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

pub async fn run(context: &Context, Flags { aggregate, column, queue, change }: Flags) -> anyhow::Result<Verdict> {
    let (mut aggregates, deployment) = (Aggregates::read(&aggregate, column.as_deref())?, context.open().await?);
    aggregates.trim_unknown(&deployment).await?;
    let what = counted(aggregates.names().len(), "aggregate");
    let run = async |author: Option<&Author>| {
        let bar = context.progress("messages looked at");
        erase::run(&deployment, &aggregates, queue.as_deref(), author, &|count| bar.inc(count)).await
    };
    let erasure = if change.dry_run {
        run(None).await?
    } else {
        // It searches the streams, which is not worth doing twice for an answer that has been given.
        if !change.yes {
            let plan = run(None).await?;
            context.announce(|text| write(text, &plan));
        }
        run(Some(&change.confirm(&format!("Erase {what} for good?"), true)?)).await?
    };
    let mut report = json!(erasure);
    report["dryRun"] = json!(change.dry_run);
    context.print(&report, |text, _| {
        write(text, &erasure);
        text.gap();
        text.judged(
            erasure.verdict,
            match (change.dry_run, erasure.verdict) {
                (true, _) => format!("Dry run: would erase {what} in the places above."),
                (false, Verdict::NotChecked) => {
                    "Not finished. Run this again once every place can be reached.".to_owned()
                }
                (false, _) => {
                    let erased = counted(aggregates.names().len() - erasure.not_found.len(), "aggregate");
                    format!("Erased {erased}. Backups, logs and the applications' own tables are out of reach.")
                }
            },
        );
    });
    Ok(erasure.verdict)
}

fn write(text: &mut Text, erasure: &Erasure) {
    let is_shown = |place: &&Place| erasure.places.len() <= MOST_EMPTY_PLACES || place.messages + place.texts > 0;
    let shown: Vec<_> = erasure.places.iter().filter(is_shown).collect();
    let row = |place: &&Place| {
        let (name, content) = match (&place.consumer, place.place) {
            (Some(consumer), _) => (
                format!("inbox of {consumer}"),
                format!(
                    "{}, {}",
                    counted(place.messages, "unprocessed message"),
                    counted(place.texts, "recorded text")
                ),
            ),
            (None, name) => (name.to_owned(), counted(place.messages, "message")),
        };
        vec![place.queue.clone(), name, place.location.clone(), content]
    };
    text.table(&["QUEUE", "PLACE", "WHERE", "CONTENT"], shown.iter().map(row));
    if shown.len() < erasure.places.len() {
        text.line(format!("  and {} with no content", counted(erasure.places.len() - shown.len(), "place")));
    }
    if !erasure.not_found.is_empty() {
        let (first, more) = erasure.not_found.split_at(erasure.not_found.len().min(20));
        let more = if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        text.judged(Verdict::NotChecked, format!("Nothing was found of {}{more}.", first.join(", ")));
        text.line("Messages are found by their aggregate, and not by what their payloads mention.");
    }
    for name in &erasure.other_spellings {
        text.judged(Verdict::Problem, format!("There is {name:?}, which is spelt otherwise, and is left as it is."));
    }
    erasure.not_reached.iter().for_each(|why| text.judged(Verdict::Problem, format!("not reached: {why}")));
}
