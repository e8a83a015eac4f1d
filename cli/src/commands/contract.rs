use std::path::PathBuf;

use super::Context;
use crate::output::{self, Text, brief, counted, operand};
use crate::query::Verdict;
use crate::query::contract::{self, Mismatch, Readers, Report};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check a producer's contract against those of its consumers, before it is deployed
    Check {
        /// The producer's contract, as its `Contract` prints it; /dev/stdin for a pipe
        #[arg(required = true, value_name = "FILE")]
        proposed: Vec<PathBuf>,
        #[command(flatten)]
        consumers: Consumers,
    },
    /// Check the messages that the outbox has kept against what consumers read
    #[cfg(feature = "validate")]
    Validate {
        /// Only this queue
        #[arg(long, value_name = "NAME", value_parser = crate::typed::name)]
        queue: Option<String>,
        #[command(flatten)]
        consumers: Consumers,
    },
    /// List what the deployed consumers read; with --json, as a file for --against
    Show,
}

#[derive(clap::Args)]
#[group(skip)]
pub struct Consumers {
    /// Consumers' contracts, in place of those that deployed consumers have recorded
    #[arg(long, value_name = "FILE", num_args = 1..)]
    against: Vec<PathBuf>,
}

impl Consumers {
    async fn read(&self, context: &Context) -> anyhow::Result<Readers> {
        if self.against.is_empty() {
            Readers::deployed(&context.open_databases().await?).await
        } else {
            Readers::from_files(&self.against)
        }
    }
}

pub async fn run(context: &Context, command: Command) -> anyhow::Result<Verdict> {
    let report = match command {
        Command::Show => return show(context).await,
        Command::Check { proposed, consumers } => {
            contract::check(&contract::read_files(&proposed)?, &consumers.read(context).await?)?
        }
        #[cfg(feature = "validate")]
        Command::Validate { queue, consumers } => {
            let (readers, deployment) = (consumers.read(context).await?, context.open_databases().await?);
            let bar = context.progress("messages validated");
            contract::kept::validate(&deployment, queue.as_deref(), &readers, |count| bar.inc(count)).await?
        }
    };
    context.print(&report, write);
    Ok(report.verdict)
}

fn write(text: &mut Text, report: &Report) {
    let summary = match report.verdict {
        Verdict::Fine => "Every consumer can read this",
        Verdict::Problem => "This breaks a consumer",
        Verdict::NotChecked => "Cannot tell whether every consumer can read this",
    };
    text.judged(report.verdict, format!("{summary} ({}).", counted(report.compared, "comparison")));
    for finding in &report.findings {
        let Mismatch { queue, consumer, event_type, event_version, .. } = finding;
        let label = if finding.verdict == Verdict::Problem { "breaks" } else { "cannot tell" };
        let field = finding.field.as_ref().map_or(String::new(), |field| format!(", field {field}"));
        let subject = format!("consumer {consumer} of queue {queue}, {event_type} v{event_version}{field}");
        text.judged(finding.verdict, format!("{label}: {subject}: {}", brief(&finding.text)));
        if let Some((count, id)) = finding.messages.zip(finding.message_id.as_ref()) {
            text.line(format!("    {}; for the first: jetbox trace {}", counted(count, "message"), operand(id)));
        }
    }
    report.not_checked.iter().for_each(|why| text.judged(Verdict::NotChecked, format!("cannot tell: {why}")));
}

async fn show(context: &Context) -> anyhow::Result<Verdict> {
    let readers = Readers::deployed(&context.open_databases().await?).await?;
    let missing = readers.missing();
    missing.iter().for_each(|why| eprintln!("not checked: {}", output::plain(why)));
    anyhow::ensure!(!readers.contracts.is_empty(), "no consumer is known; give its database with --inbox-url");
    context.print(&readers.contracts, |text, contracts| {
        let rows = contracts.iter().map(|contract| {
            let reads = contract.events.iter().map(|event| {
                let note = if event.schema.is_some() { "" } else { " (no schema)" };
                format!("{} v{}{note}", event.event_type, event.event_version)
            });
            let others = contract.ignores_other_types.then(|| "other types".to_owned());
            let ignores = contract.ignores.iter().cloned().chain(others);
            let (reads, ignores) = (Vec::from_iter(reads).join(", "), Vec::from_iter(ignores).join(", "));
            vec![contract.queue.clone(), contract.consumer.clone().unwrap_or_default(), reads, ignores]
        });
        text.table(&["QUEUE", "CONSUMER", "READS", "IGNORES"], rows);
    });
    Ok(Verdict::NotChecked.when(!missing.is_empty()))
}
