use std::time::Duration;

use super::{Terminal, Urls};
use crate::query::{Verdict, doctor};
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// How long a transaction may be open before it is reported
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = typed::span)]
    old_transaction: Duration,
    /// Exit with 1 for advice too
    #[arg(long)]
    strict: bool,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let diagnosis = doctor::examine(&urls.open().await?, flags.old_transaction).await?;
    out.json(&diagnosis, true);
    if diagnosis.verdict == Verdict::Fine {
        out.judged(Verdict::Fine, "No problem found.");
    }
    for entry in &diagnosis.findings {
        out.finding(&entry.queue.as_ref().map_or(String::new(), |queue| format!("{queue}: ")), &entry.finding);
    }
    let has_advice = diagnosis.findings.iter().any(|entry| entry.finding.verdict == Verdict::Fine);
    Ok(diagnosis.verdict.max(Verdict::Problem.when(flags.strict && has_advice)))
}
