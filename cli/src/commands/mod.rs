//! The commands. Each reads its flags, calls [`crate::query`] or [`crate::change`], and prints the result.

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
mod terminal;
mod trace;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};
use jetbox_runtime::program::BrokerFlags;

use self::terminal::{Terminal, escaped};
use crate::query::{Database, Deployment, Sources, Verdict, describe};

/// Looks into a Jetbox deployment, and repairs it. It works while relays and consumers are down.
#[derive(Parser)]
#[command(name = "jetbox", version, after_help = "Exit code 0: fine. 1: found a problem. 2: could not check.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Connections")]
    urls: Urls,
    #[command(flatten)]
    out: Terminal,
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
    /// How many consumers and how much disk a load needs, and what limits them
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
    History(crate::query::history::Filter),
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
struct Urls {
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
    /// Whether `--database-url` was typed, and the consumers' databases come only from their variable.
    #[arg(skip)]
    has_typed_only_database: bool,
    /// Whether any server's URL was typed, and not only taken from a variable.
    #[arg(skip)]
    has_typed_server: bool,
}

/// Runs the command that the program's arguments name. An error is printed, and counts as "could not check".
pub async fn run() -> Verdict {
    let matches = Cli::command().get_matches();
    let Cli { command, mut urls, out } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_typed = |flag| matches.value_source(flag) == Some(ValueSource::CommandLine);
    urls.has_typed_only_database = is_typed("database_url") && !is_typed("inbox_url");
    urls.has_typed_server = ["database_url", "inbox_url", "nats_url"].into_iter().any(is_typed);
    let why = match (command.run(&urls, &out).await, urls.sources()) {
        (Ok(verdict), _) => return verdict,
        (Err(error), Ok(sources)) => sources.explain(&error).await,
        (Err(error), Err(_)) => describe(&error),
    };
    eprintln!("error: {}", escaped(&why));
    Verdict::NotChecked
}

impl Command {
    async fn run(self, urls: &Urls, out: &Terminal) -> anyhow::Result<Verdict> {
        match self {
            Command::Dev(flags) => dev::run(urls, out, flags).await,
            Command::Trace(flags) => trace::run(urls, out, flags).await,
            Command::Status(flags) => status::run(urls, out, flags).await,
            Command::Dlq(command) => dlq::run(urls, out, command).await,
            Command::Audit(flags) => audit::run(urls, out, flags).await,
            Command::Replay(flags) => replay::run(urls, out, flags).await,
            Command::Reconcile(flags) => reconcile::run(urls, out, flags).await,
            Command::Doctor(flags) => doctor::run(urls, out, flags).await,
            Command::Capacity(flags) => capacity::run(urls, out, flags).await,
            Command::Contract(command) => contract::run(urls, out, command).await,
            Command::Queue(flags) => queue::run(urls, out, flags).await,
            Command::Consumer(command) => consumer::run(urls, out, command).await,
            Command::Erase(flags) => erase::run(urls, out, flags).await,
            Command::Tail(flags) => tail::run(urls, out, flags).await,
            Command::History(flags) => history::run(urls, out, flags).await,
            Command::Dashboard(flags) => dashboard::run(urls, flags).await,
            Command::Migrate(flags) => migrate::run(urls, out, flags).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "jetbox", &mut script);
                out.raw(script);
                Ok(Verdict::Fine)
            }
        }
    }
}

impl Urls {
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
}
