use std::time::Duration;

use anyhow::{Context, bail};

use super::{Terminal, Urls};
use crate::output::{brief, counted, operand};
use crate::query::reconcile::{Comparison, Mismatch, Reconciliation, cells};
use crate::query::{Sources, Verdict};
use crate::{files, typed};

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// What should be so: a query on the first --database-url, or @FILE. The key comes first, then the values to compare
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
    /// How many mismatches to list
    #[arg(long, value_name = "COUNT", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    limit: u16,
    /// The longest that either query may take
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = typed::span)]
    query_timeout: Duration,
}

impl Flags {
    pub fn comparison(&self, sources: &Sources) -> anyhow::Result<Comparison> {
        let (Some(expected), Some(actual)) = (&self.expected, &self.actual) else {
            bail!("give --expected and --actual")
        };
        let (producer, consumer) = (sources.producers.first().cloned(), sources.inboxes.first().cloned());
        let producer = producer.context("give the producer's database with --database-url or DATABASE_URL")?;
        let consumer =
            consumer.context("give the consumer's database with --inbox-url, even if it is the producer's too")?;
        Ok(Comparison {
            expected: (producer, files::text(expected)?),
            actual: (consumer, files::text(actual)?),
            key_columns: self.key_columns.into(),
            recheck_after: self.recheck_after,
            timeout: self.query_timeout.clamp(Duration::from_millis(1), Duration::from_secs(86_400)),
        })
    }
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let comparison = flags.comparison(&urls.sources()?)?;
    let mut result = comparison.run(out.progress("keys compared")).await?;
    result.mismatches.truncate(flags.limit.into());
    out.report(&result, write);
    Ok(result.verdict)
}

fn write(out: &Terminal, result: &Reconciliation) {
    let Reconciliation { matching, missing, extra, different, .. } = result;
    let summary =
        format!("{} agree; {missing} missing, {extra} extra, {different} different.", counted(*matching, "key"));
    out.judged(result.verdict, summary);
    let side = |side: &Option<Vec<_>>| side.as_ref().map_or("-".to_owned(), |values| brief(&cells(values)));
    let row = |one: &Mismatch| vec![one.kind.to_owned(), cells(&one.key), side(&one.expected), side(&one.actual)];
    out.table(&["", "KEY", "EXPECTED", "ACTUAL"], result.mismatches.iter().map(row));
    out.and_more(result.total(), result.mismatches.len(), "; --limit lists up to 10,000");
    if let Some(Some(key)) = result.mismatches.first().and_then(|first| first.key.first()) {
        out.next(format!("jetbox trace {}", operand(key)));
    }
}
