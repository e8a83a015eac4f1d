use std::time::Duration;

use anyhow::{Context as _, bail};

use super::Context;
use crate::output::{self, Text, counted};
use crate::query::reconcile::{Comparison, Reconciliation};
use crate::query::{Sources, Verdict};
use crate::typed;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// What should be so: a query on --database-url, or @FILE. The key comes first, then the values to compare
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, requires = "actual")]
    pub expected: Option<String>,
    /// What is so: a query with the same columns on the first --inbox-url, or @FILE
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, requires = "expected")]
    actual: Option<String>,
    /// How many of the first columns make up the key
    #[arg(long, value_name = "COUNT", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..))]
    key_columns: u8,
    /// Look at mismatches again after this long, as their messages may be in flight; 0 to look once
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = typed::span)]
    recheck_after: Duration,
    /// The longest that either query may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = typed::span)]
    query_timeout: Duration,
}

impl Flags {
    pub fn comparison(&self, sources: &Sources) -> anyhow::Result<Comparison> {
        let (Some(expected), Some(actual)) = (&self.expected, &self.actual) else {
            bail!("give --expected and --actual")
        };
        let read = |argument: &String| match argument.trim().strip_prefix('@') {
            // Editors on Windows begin a file with a byte order mark, which PostgreSQL takes for a name.
            Some(path) => std::fs::read_to_string(path)
                .map(|sql| sql.replace('\u{feff}', ""))
                .with_context(|| format!("cannot read {path}")),
            None => Ok(argument.clone()),
        };
        let producer =
            sources.producer.clone().context("give the producer's database with --database-url or DATABASE_URL")?;
        let consumer = sources.inboxes.first().cloned().context("give the consumer's database with --inbox-url")?;
        Ok(Comparison {
            expected: (producer, read(expected)?),
            actual: (consumer, read(actual)?),
            key_columns: self.key_columns.into(),
            recheck_after: self.recheck_after,
            timeout: self.query_timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
        })
    }
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let comparison = flags.comparison(&context.sources()?)?;
    let bar = output::progress("keys compared");
    let result = comparison.run(|count| bar.inc(count)).await?;
    drop(bar);
    context.print(&result, write);
    Ok(result.verdict)
}

fn write(text: &mut Text, result: &Reconciliation) {
    let Reconciliation { matching, missing, extra, different, .. } = result;
    let summary =
        format!("{} agree; {missing} missing, {extra} extra, {different} different.", counted(*matching, "key"));
    text.judged(result.verdict, summary);
    let cells = |cells: &Vec<Option<String>>| {
        cells.iter().map(|cell| cell.as_deref().unwrap_or("null")).collect::<Vec<_>>().join(", ")
    };
    let side = |side: &Option<_>| side.as_ref().map_or("-".to_owned(), |values| output::brief(&cells(values)));
    let rows = result
        .mismatches
        .iter()
        .map(|one| vec![one.kind.to_owned(), cells(&one.key), side(&one.expected), side(&one.actual)]);
    text.table(&["", "KEY", "EXPECTED", "ACTUAL"], rows);
    if let Some(Some(key)) = result.mismatches.first().and_then(|first| first.key.first()) {
        super::write_next(text, &format!("jetbox trace {}", output::operand(key)));
    }
}
