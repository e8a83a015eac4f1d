//! What every change shares: who makes it, why, and whether they really mean it.

use std::io::{IsTerminal, stdin};

use anyhow::ensure;
use serde_json::Value;

use super::{Terminal, escaped};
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
    eprint!("{} ", escaped(question));
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}

impl ChangeFlags {
    /// The author of a change that is harmless enough to need no reason. `None` in a dry run.
    pub fn author(&self) -> Option<Author> {
        let user = std::env::var("USER").unwrap_or_else(|_| "unknown".to_owned());
        let actor = self.actor.clone().unwrap_or_else(|| format!("{user}@{}", gethostname::gethostname().display()));
        (!self.dry_run).then(|| Author { actor, reason: self.reason.clone().unwrap_or_default() })
    }

    /// The author of a change that needs a reason, and also a "yes" if there is a `question`. `None` in a dry run.
    ///
    /// If the flags lack either, this asks for it in a terminal, and fails anywhere else.
    pub fn confirm(&self, question: impl Into<Option<String>>) -> anyhow::Result<Option<Author>> {
        let Some(mut author) = self.author() else { return Ok(None) };
        let can_ask = stdin().is_terminal();
        if let Some(question) = question.into().filter(|_| !self.yes) {
            ensure!(can_ask, "nothing was changed; add --yes to confirm, or --dry-run to only look");
            let answer = ask(&format!("{question} [y/N]"))?.to_lowercase();
            ensure!(matches!(answer.as_str(), "y" | "yes"), "nothing was changed");
        }
        if author.reason.is_empty() && can_ask {
            author.reason = ask("Why?")?;
        }
        ensure!(!author.reason.is_empty(), "nothing was changed; say why with --reason");
        Ok(Some(author))
    }

    /// Prints the change's JSON report, with `dryRun` added.
    pub fn report(&self, out: &Terminal, mut report: Value) {
        report["dryRun"] = self.dry_run.into();
        out.json(&report, true);
    }

    /// The closing sentence: what a dry run `would` do, or else what was `done`.
    pub fn outcome(&self, would: impl AsRef<str>, done: impl Into<String>) -> String {
        if self.dry_run { format!("Dry run: would {}.", would.as_ref()) } else { done.into() }
    }
}
