use anyhow::{Context, ensure};
use jetbox_consumer::INBOX;
use jetbox_core::OUTBOX;
use serde_json::json;
use tracing::instrument::WithSubscriber;
use tracing::{Level, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;

use super::{Terminal, Urls};
use crate::query::Verdict;

#[derive(clap::Args)]
pub struct Flags {
    /// The consumer's schema: in each --inbox-url if any is given, and otherwise in --database-url. A flag
    /// beats a variable
    #[arg(long)]
    inbox: bool,
    /// Print the SQL for another migration tool, and connect to nothing
    #[arg(long)]
    print: bool,
    /// With --print, only what comes after this version
    #[arg(long, value_name = "VERSION", default_value_t = 0, requires = "print")]
    after: i64,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    let schema = if flags.inbox { &INBOX } else { &OUTBOX };
    if flags.print {
        out.raw(schema.sql(flags.after));
        return Ok(Verdict::Fine);
    }
    let sources = urls.sources()?;
    let has_inboxes = !sources.inboxes.is_empty() && !urls.has_typed_only_database;
    let databases = if flags.inbox && has_inboxes { sources.inboxes } else { sources.producers };
    ensure!(!databases.is_empty(), "give the database with --database-url or DATABASE_URL");
    let (name, version) = (schema.name(), schema.version());
    for database in databases {
        database.connect().await?;
        let migration = schema.migrate(&database.pool).with_subscriber(progress());
        let found = migration.await.with_context(|| database.label.clone())?;
        let label = &database.label;
        out.json(&json!({ "database": label, "schema": name, "from": found, "to": version.max(found) }), true);
        out.line(match found < version {
            true => format!("{label}: migrated the {name} schema from version {found} to {version}"),
            false => format!("{label}: the {name} schema is up to date, at version {found}"),
        });
    }
    Ok(Verdict::Fine)
}

/// Prints how far a long migration is, and its warnings. sqlx logs the server's severity `info` at the level `trace`.
fn progress() -> impl Subscriber + Send + Sync {
    let lines = tracing_subscriber::fmt::layer().without_time().with_level(false).with_target(false).with_ansi(false);
    tracing_subscriber::registry().with(lines.with_writer(std::io::stderr)).with(filter_fn(|event| {
        event.target() == "sqlx::postgres::notice" && [Level::TRACE, Level::WARN].contains(event.level())
    }))
}
