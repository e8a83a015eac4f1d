use anyhow::{Context as _, ensure};
use jetbox_consumer::INBOX;
use jetbox_core::OUTBOX;
use serde_json::json;

use super::Context;
use crate::output;
use crate::query::Verdict;

#[derive(clap::Args)]
#[group(skip)]
pub struct Flags {
    /// The consumer's schema: in each --inbox-url if any is given, and otherwise in --database-url
    #[arg(long)]
    inbox: bool,
    /// Print the SQL for another migration tool, and connect to nothing
    #[arg(long)]
    print: bool,
    /// With --print, only what comes after this version
    #[arg(long, value_name = "VERSION", default_value_t = 0, requires = "print")]
    after: i64,
}

pub async fn run(context: &Context, flags: Flags) -> anyhow::Result<Verdict> {
    let schema = if flags.inbox { &INBOX } else { &OUTBOX };
    if flags.print {
        output::print_bytes(schema.sql(flags.after).as_bytes());
        return Ok(Verdict::Fine);
    }
    let sources = context.sources()?;
    let databases =
        if flags.inbox && !sources.inboxes.is_empty() { sources.inboxes } else { Vec::from_iter(sources.producer) };
    ensure!(!databases.is_empty(), "give the database with --database-url or DATABASE_URL");
    let (name, version) = (schema.name(), schema.version());
    for database in databases {
        database.connect().await?;
        let found = schema.migrate(&database.pool).await.with_context(|| database.label.clone())?;
        let report = json!({ "database": database.label, "schema": name, "from": found, "to": version.max(found) });
        context.print(&report, |text, _| match found < version {
            true => {
                text.line(format!("{}: migrated the {name} schema from version {found} to {version}", database.label))
            }
            false => text.line(format!("{}: the {name} schema is up to date, at version {found}", database.label)),
        });
    }
    Ok(Verdict::Fine)
}
