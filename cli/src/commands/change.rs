//! What every change shares: who makes it, why, and whether they really mean it.

use std::io::{IsTerminal, stdin};

use anyhow::{Context, ensure};

use crate::output::plain;
use crate::query::Author;
use crate::typed;

#[derive(clap::Args)]
pub struct ChangeFlags {
    /// Why; it is recorded with the change
    #[arg(long, value_name = "TEXT", value_parser = typed::word)]
    reason: Option<String>,
    /// Who; it is recorded with the change [default: user@host]
    #[arg(long, env = "JETBOX_ACTOR", value_name = "NAME", value_parser = typed::word)]
    actor: Option<String>,
    /// Say what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long, short)]
    pub yes: bool,
}

fn ask(question: &str) -> anyhow::Result<String> {
    eprint!("{} ", plain(question));
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}

impl ChangeFlags {
    /// For a change that is harmless enough to need no reason.
    pub fn author(&self) -> Author {
        let user = || std::env::var("USER").unwrap_or_else(|_| "unknown".to_owned());
        let actor = self
            .actor
            .clone()
            .unwrap_or_else(|| format!("{}@{}", user(), gethostname::gethostname().to_string_lossy()));
        Author { actor, reason: self.reason.clone().unwrap_or_default() }
    }

    /// Asks for what is missing if there is a terminal, and otherwise fails.
    pub fn confirm(&self, question: &str, is_bulk: bool) -> anyhow::Result<Author> {
        let can_ask = stdin().is_terminal();
        if is_bulk && !self.yes {
            ensure!(can_ask, "nothing was changed; add --yes to confirm, or --dry-run to only look");
            let answer = ask(&format!("{question} [y/N]"))?.to_lowercase();
            ensure!(matches!(answer.as_str(), "y" | "yes"), "nothing was changed");
        }
        let mut author = self.author();
        if author.reason.is_empty() && can_ask {
            author.reason = ask("Why?")?;
        }
        Some(author).filter(|author| !author.reason.is_empty()).context("nothing was changed; say why with --reason")
    }
}
