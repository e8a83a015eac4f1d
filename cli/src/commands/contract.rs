use std::path::PathBuf;

use super::{Terminal, Urls};
use crate::output::{brief, counted, operand};
use crate::query::Verdict;
use crate::query::contract::{self, Mismatch, Readers, Report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a producer's contract against those of its consumers, before it is deployed
    Check {
        /// The producer's contract, as its `Contract` prints it; /dev/stdin for a pipe
        #[arg(required = true, value_name = "FILE")]
        proposed: Vec<PathBuf>,
        /// Consumers' contracts, in place of those that deployed consumers have recorded
        #[arg(long, value_name = "FILE", num_args = 1..)]
        against: Vec<PathBuf>,
    },
    /// Check the messages that the outbox has kept against what consumers read
    #[cfg(feature = "validate")]
    Validate {
        /// Only this queue
        #[arg(long, value_name = "NAME", value_parser = crate::typed::name)]
        queue: Option<String>,
        /// Consumers' contracts, in place of those that deployed consumers have recorded
        #[arg(long, value_name = "FILE", num_args = 1..)]
        against: Vec<PathBuf>,
    },
    /// List what the deployed consumers read; with --json, as a file for --against
    Show,
}

/// The consumers' contracts: those in the `--against` files, or else those that deployed consumers have recorded.
async fn readers(urls: &Urls, against: &[PathBuf]) -> anyhow::Result<Readers> {
    if against.is_empty() {
        Readers::deployed(&urls.open_databases().await?).await
    } else {
        Readers::from_files(against)
    }
}

pub async fn run(urls: &Urls, out: &Terminal, command: Command) -> anyhow::Result<Verdict> {
    let report = match command {
        Command::Show => return show(urls, out).await,
        Command::Check { proposed, against } => {
            contract::check(&contract::read_files(&proposed)?, &readers(urls, &against).await?)?
        }
        #[cfg(feature = "validate")]
        Command::Validate { queue, against } => {
            let (readers, deployment) = (readers(urls, &against).await?, urls.open_databases().await?);
            contract::kept::validate(&deployment, queue.as_deref(), &readers, out.progress("messages validated"))
                .await?
        }
    };
    out.report(&report, write);
    Ok(report.verdict)
}

fn write(out: &Terminal, report: &Report) {
    let summary = match report.verdict {
        Verdict::Fine => "Every consumer can read this",
        Verdict::Problem => "This breaks a consumer",
        Verdict::NotChecked => "Cannot tell whether every consumer can read this",
    };
    out.judged(report.verdict, format!("{summary} ({}).", counted(report.compared, "comparison")));
    for finding in &report.findings {
        let Mismatch { queue, consumer, event_type, event_version, .. } = finding;
        let label = if finding.verdict == Verdict::Problem { "breaks" } else { "cannot tell" };
        let field = finding.field.as_ref().map_or(String::new(), |field| format!(", field {field}"));
        let subject = format!("consumer {consumer} of queue {queue}, {event_type} v{event_version}{field}");
        out.judged(finding.verdict, format!("{label}: {subject}: {}", brief(&finding.text)));
        if let Some((count, id)) = finding.messages.zip(finding.message_id.as_ref()) {
            out.line(format!("    {}; for the first: jetbox trace {}", counted(count, "message"), operand(id)));
        }
    }
    report.not_checked.iter().for_each(|why| out.judged(Verdict::NotChecked, format!("cannot tell: {why}")));
}

async fn show(urls: &Urls, out: &Terminal) -> anyhow::Result<Verdict> {
    let readers = readers(urls, &[]).await?;
    let missing = readers.missing();
    missing.iter().for_each(|why| eprintln!("not checked: {}", super::escaped(why)));
    anyhow::ensure!(!readers.contracts.is_empty(), "no consumer is known; give its database with --inbox-url");
    out.report(&readers.contracts, |out, contracts| {
        let rows = contracts.iter().map(|contract| {
            let reads = contract.events.iter().map(|event| {
                let note = event.content_type.as_deref().or(event.schema.is_none().then_some("no schema"));
                let note = note.map(|note| format!(" ({note})")).unwrap_or_default();
                format!("{} v{}{note}", event.event_type, event.event_version)
            });
            let others = contract.ignores_other_types.then(|| "other types".to_owned());
            let ignores = contract.ignores.iter().cloned().chain(others);
            let (reads, ignores) = (Vec::from_iter(reads).join(", "), Vec::from_iter(ignores).join(", "));
            vec![contract.queue.clone(), contract.consumer.clone().unwrap_or_default(), reads, ignores]
        });
        out.table(&["QUEUE", "CONSUMER", "READS", "IGNORES"], rows);
    });
    Ok(Verdict::NotChecked.when(!missing.is_empty()))
}
