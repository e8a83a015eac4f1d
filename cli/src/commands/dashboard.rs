use std::time::Duration;

use anyhow::ensure;
use jetbox_runtime::program;

use super::{Urls, reconcile};
use crate::dashboard::{self, Settings};
use crate::query::Verdict;
use crate::typed;

#[derive(clap::Args)]
pub struct Flags {
    /// Where to serve the pages, /metrics, /healthz and /readyz; anything but loopback needs --token
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:7878")]
    http_addr: String,
    /// The password that browsers must give, or the bearer token; at least 16 characters
    #[arg(long, env = "JETBOX_DASHBOARD_TOKEN", hide_env_values = true, value_parser = typed::word)]
    token: Option<String>,
    /// Let viewers retry, correct, discard and rerun messages, pause and resume consumers, and accept gaps
    #[arg(long)]
    allow_changes: bool,
    /// How often to ask the servers
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = typed::span)]
    refresh: Duration,
    /// With --expected and --actual, how often to compare them
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = typed::span, requires = "expected")]
    reconcile_every: Duration,
    #[command(flatten)]
    reconcile: reconcile::Flags,
}

pub async fn run(urls: &Urls, flags: Flags) -> anyhow::Result<Verdict> {
    let Flags { http_addr: address, token, allow_changes, .. } = flags;
    let sources = urls.sources()?;
    let bounded = |interval: Duration| interval.clamp(Duration::from_millis(100), Duration::from_secs(7 * 86_400));
    let comparison = flags.reconcile.expected.as_ref().map(|_| flags.reconcile.comparison(&sources)).transpose()?;
    let reconcile = comparison.map(|comparison| (comparison, bounded(flags.reconcile_every)));
    let has_database = !sources.producers.is_empty() || !sources.inboxes.is_empty();
    ensure!(has_database, "give the producer's database with --database-url or DATABASE_URL");
    let listener = program::listen(&address).await?;
    let is_local = listener.local_addr()?.ip().is_loopback();
    ensure!(
        is_local || token.is_some(),
        "{address} is not a loopback address, so it needs --token or JETBOX_DASHBOARD_TOKEN"
    );
    ensure!(token.as_ref().is_none_or(|token| token.len() >= 16), "the token must have at least 16 characters");
    println!("The dashboard is at http://{}", listener.local_addr()?);
    let settings = Settings { sources, token, allow_changes, refresh: bounded(flags.refresh), reconcile };
    dashboard::serve(listener, settings).await?;
    Ok(Verdict::Fine)
}
