//! The commands. Each reads its flags, asks [`crate::query`], and prints.

mod audit;
mod capacity;
mod change;
mod consumer;
mod contract;
mod dashboard;
mod dev;
mod dlq;
mod doctor;
mod erase;
mod history;
mod migrate;
mod queue;
mod reconcile;
mod replay;
mod status;
mod tail;
mod trace;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};
use jetbox_runtime::program::BrokerFlags;
use serde::Serialize;

use crate::output::{self, Progress, Text};
use crate::query::finding::Finding;
use crate::query::{Database, Deployment, Sources, Verdict, describe};

/// Looks into a Jetbox deployment, and mends it. It works while relays and consumers are down.
#[derive(Parser)]
#[command(name = "jetbox", version, after_help = "Exit code 0: fine. 1: found a problem. 2: could not check.")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Connections")]
    context: Context,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Try Jetbox: run a private PostgreSQL and NATS, a relay and the dashboard, until Ctrl-C
    Dev(dev::Flags),
    /// Where is my message? Takes a message, aggregate or correlation id
    Trace(trace::Flags),
    /// How each queue and consumer is doing
    Status(status::Flags),
    /// List, show, retry or discard dead letters and failed publishes
    #[command(subcommand)]
    Dlq(dlq::Command),
    /// Did we lose anything? Accounts for every message from outbox to inbox
    Audit(audit::Flags),
    /// Send kept messages again, or rewind one consumer
    Replay(replay::Flags),
    /// Is the business result right? Compares a query on each side
    Reconcile(reconcile::Flags),
    /// Check a deployment, with a remedy for each finding
    Doctor(doctor::Flags),
    /// How many consumers a load needs, and what limits them
    Capacity(capacity::Flags),
    /// Would a change to an event break a consumer?
    #[command(subcommand)]
    Contract(contract::Command),
    /// List, create, change, pause, resume, grow, adopt or delete queues, or forget a retired consumer
    Queue(queue::Flags),
    /// Pause, resume, reset or delete a consumer, rerun its messages, accept a gap, or import processed ids
    #[command(subcommand)]
    Consumer(consumer::Command),
    /// Remove an aggregate's content from the outbox, the stream and every inbox
    Erase(erase::Flags),
    /// Show a queue's new messages, and what becomes of them, until Ctrl-C
    Tail(tail::Flags),
    /// Who changed what, and why
    History(history::Flags),
    /// Serve a web dashboard, and metrics that go on while relays and consumers are down
    Dashboard(dashboard::Flags),
    /// Create or upgrade the outbox schema, or with --inbox the inbox schema
    Migrate(migrate::Flags),
    /// Print completions for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The flags that every command has. URLs are read later, because clap would repeat a bad one, password and all.
#[derive(clap::Args)]
pub struct Context {
    /// A producer's database, as postgres://user:password@host:5432/database; may be repeated
    #[arg(long, global = true, env = "DATABASE_URL", value_name = "URL", hide_env_values = true)]
    database_url: Vec<String>,
    /// A file with the password for each --database-url
    #[arg(long, global = true, env = "DATABASE_PASSWORD_FILE", value_name = "FILE")]
    database_password_file: Option<std::path::PathBuf>,
    /// A consumer's database; may be repeated, or given with spaces between
    #[arg(long, global = true, env = "JETBOX_INBOX_URL", value_name = "URL", hide_env_values = true)]
    inbox_url: Vec<String>,
    #[command(flatten)]
    broker: BrokerFlags,
    /// Print JSON
    #[arg(long, global = true, help_heading = None)]
    json: bool,
    /// Whether `--database-url` was typed, and the consumers' databases come only from their variable.
    #[arg(skip)]
    has_typed_only_database: bool,
    /// Whether any server's URL was typed, and not only taken from a variable.
    #[arg(skip)]
    has_typed_server: bool,
}

impl Cli {
    /// From the command line and the environment. It ends the process if they are wrong.
    pub fn read() -> Self {
        let matches = Self::command().get_matches();
        let mut cli = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let is_typed = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
        cli.context.has_typed_only_database = is_typed("database_url") && !is_typed("inbox_url");
        cli.context.has_typed_server = ["database_url", "inbox_url", "nats_url"].into_iter().any(is_typed);
        cli
    }

    /// The error is in words.
    pub async fn run(self) -> Result<Verdict, String> {
        match (self.command.run(&self.context).await, self.context.sources()) {
            (Err(error), Ok(sources)) => Err(sources.explain(&error).await),
            (result, _) => result.map_err(|error| describe(&error)),
        }
    }
}

impl Command {
    async fn run(self, context: &Context) -> anyhow::Result<Verdict> {
        match self {
            Command::Dev(flags) => dev::run(context, flags).await,
            Command::Trace(flags) => trace::run(context, flags).await,
            Command::Status(flags) => status::run(context, flags).await,
            Command::Dlq(command) => dlq::run(context, command).await,
            Command::Audit(flags) => audit::run(context, flags).await,
            Command::Replay(flags) => replay::run(context, flags).await,
            Command::Reconcile(flags) => reconcile::run(context, flags).await,
            Command::Doctor(flags) => doctor::run(context, flags).await,
            Command::Capacity(flags) => capacity::run(context, flags).await,
            Command::Contract(command) => contract::run(context, command).await,
            Command::Queue(flags) => queue::run(context, flags).await,
            Command::Consumer(command) => consumer::run(context, command).await,
            Command::Erase(flags) => erase::run(context, flags).await,
            Command::Tail(flags) => tail::run(context, flags).await,
            Command::History(flags) => history::run(context, flags).await,
            Command::Dashboard(flags) => dashboard::run(context, flags).await,
            Command::Migrate(flags) => migrate::run(context, flags).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "jetbox", &mut script);
                output::print_bytes(&script);
                Ok(Verdict::Fine)
            }
        }
    }
}

impl Context {
    fn sources(&self) -> anyhow::Result<Sources> {
        let inboxes = self.inbox_url.iter().flat_map(|urls| urls.split_whitespace()).map(|url| Database::at(url, None));
        let mut producers: Vec<Database> = Vec::new();
        for url in &self.database_url {
            let database = Database::at(url, self.database_password_file.as_ref())?;
            if producers.iter().all(|known| known.label != database.label) {
                producers.push(database);
            }
        }
        Ok(Sources {
            producers,
            inboxes: inboxes.collect::<anyhow::Result<_>>()?,
            broker: self.broker.is_given().then(|| self.broker.broker()).transpose()?,
        })
    }

    async fn open(&self) -> anyhow::Result<Deployment> {
        Ok(self.sources()?.open().await)
    }

    /// For a command that has no use for the broker, and so need not wait for one that is down.
    async fn open_databases(&self) -> anyhow::Result<Deployment> {
        Ok(Sources { broker: None, ..self.sources()? }.open().await)
    }

    fn progress(&self, what: &'static str) -> Progress {
        Progress::new(what, !self.json)
    }

    /// What a change is about to do. With `--json`, its report has that.
    fn announce(&self, write: impl FnOnce(&mut Text)) {
        if !self.json {
            let mut text = Text::default();
            write(&mut text);
            text.print();
        }
    }

    fn print<T: Serialize>(&self, report: &T, write: impl FnOnce(&mut Text, &T)) {
        if self.json {
            output::print_json(report, true);
        } else {
            let mut text = Text::default();
            write(&mut text, report);
            text.print();
        }
    }
}

fn write_finding(text: &mut Text, subject: &str, finding: &Finding) {
    if finding.caused_by.is_some() {
        return text.line(format!("{subject}effect: {}; {}", finding.text, finding.remedy));
    }
    let (label, colour) = match finding.verdict {
        Verdict::Problem => ("problem", Verdict::Problem),
        Verdict::NotChecked => ("not checked", Verdict::NotChecked),
        Verdict::Fine => ("advice", Verdict::NotChecked),
    };
    text.judged(colour, format!("{subject}{label}: {}", finding.text));
    text.line(format!("    {}", finding.remedy));
    text.line(format!("    See {}", finding.runbook));
}

fn write_not_checked(text: &mut Text, reasons: &[String]) {
    for reason in reasons {
        text.judged(Verdict::NotChecked, format!("not checked: {reason}"));
    }
}

fn write_next(text: &mut Text, command: &str) {
    text.gap();
    text.line(format!("Next: {command}"));
}
