use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use jetbox_consumer::INBOX;
use jetbox_core::{OUTBOX, Queue};
use jetbox_relay::Relay;
use jetbox_runtime::Broker;
use jetbox_runtime::program::{self, CancellationToken};
use jetbox_servers::{is_free, on_path, postgres};
use serde_json::json;
use tokio::net::TcpListener;

use super::{Terminal, Urls};
use crate::dashboard::{self, Settings};
use crate::dev::{Home, Servers};
use crate::query::{Database, Sources, Verdict};
use crate::typed;

const DASHBOARD_PORT: u16 = 7878;
/// The first line of an `--env-file`. A file without it belongs to the user, and is never overwritten.
const MARK: &str = "# Written by `jetbox dev`, which overwrites this file.\n";

#[derive(clap::Args)]
pub struct Flags {
    /// Keep the data, and both URLs, in this folder [default: a temporary one, which Ctrl-C deletes]
    #[arg(long, value_name = "FOLDER")]
    data: Option<PathBuf>,
    /// Also write the two variables to this file, for `. ./FILE` in another terminal
    #[arg(long, value_name = "FILE")]
    env_file: Option<PathBuf>,
    /// Create this queue; may be repeated [default: orders, unless the data has a queue]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = typed::name)]
    queue: Vec<String>,
    /// The dashboard's port on 127.0.0.1 [default: 7878, or any free one if that is taken]
    #[arg(long, value_name = "PORT")]
    dashboard_port: Option<u16>,
}

pub async fn run(urls: &Urls, out: &Terminal, flags: Flags) -> anyhow::Result<Verdict> {
    ensure!(!urls.has_typed_server, "`jetbox dev` starts servers of its own, and takes no URL of another");
    Servers::check_installed()?;
    if let Some(file) = flags.env_file.as_ref().filter(|file| file.exists()) {
        let is_ours = std::fs::read(file).is_ok_and(|bytes| bytes.is_empty() || bytes.starts_with(MARK.as_bytes()));
        ensure!(is_ours, "{} exists, and `jetbox dev` did not write it; give another --env-file", file.display());
    }
    let stop = program::shutdown_on_signal()?;
    let home = Home::open(flags.data.as_deref())?;
    let port = flags.dashboard_port.unwrap_or_else(|| if is_free(DASHBOARD_PORT) { DASHBOARD_PORT } else { 0 });
    let listener =
        TcpListener::bind(("127.0.0.1", port)).await.with_context(|| format!("cannot use --dashboard-port {port}"))?;
    let Some(mut servers) = stop.run_until_cancelled(Servers::start(&home)).await.transpose()? else {
        return Ok(Verdict::Fine);
    };
    let addresses = [servers.database_url.clone(), servers.nats_url.clone()];
    let served = tokio::select! {
        served = serve(urls, out, &flags, &addresses, listener, &stop) => served,
        failure = servers.failure() => Err(failure),
    };
    servers.stop().await;
    served.map(|()| Verdict::Fine)
}

/// Sets the database up, and runs a relay and the dashboard until `stop`.
async fn serve(
    urls: &Urls,
    out: &Terminal,
    flags: &Flags,
    addresses @ [database_url, nats_url]: &[String; 2],
    listener: TcpListener,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let database = Database::at(database_url, None)?;
    database.in_time(OUTBOX.migrate(&database.pool)).await?;
    database.in_time(INBOX.migrate(&database.pool)).await?;
    for name in &flags.queue {
        database.in_time(Queue::new(name).create(&database.pool)).await?;
    }
    let first = sql!("select coalesce((select name from outbox.queue_report order by id limit 1), 'orders')");
    let first: String = database.value(first).await?;
    database.in_time(Queue::new(&first).create(&database.pool)).await?;
    let broker = Broker::new(nats_url)?.namespace(urls.broker.namespace()?);
    let relay = Relay::new(database.pool.clone(), broker.clone());
    let dashboard_url = format!("http://{}", listener.local_addr()?);
    let announce = async {
        let started = tokio::time::timeout(Duration::from_secs(30), has_streams(&database)).await;
        started.context("the relay did not start")??;
        if let Some(file) = &flags.env_file {
            save(file, addresses).with_context(|| format!("cannot write {}", file.display()))?;
        }
        announce(out, flags, addresses, &dashboard_url, &first);
        std::future::pending().await
    };
    let sources = Sources { producers: vec![database.clone()], inboxes: Vec::new(), broker: Some(broker) };
    let settings =
        Settings { sources, token: None, allow_changes: true, refresh: Duration::from_secs(2), reconcile: None };
    tokio::select! {
        ended = relay.run(stop.cancelled()) => Ok(ended?),
        Err(error) = dashboard::serve(listener, settings) => Err(error),
        failed = announce => failed,
    }
}

async fn has_streams(database: &Database) -> anyhow::Result<()> {
    while !database.value::<bool>(sql!("select bool_and(generation is not null) from outbox.queue_report")).await? {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

fn variables([database_url, nats_url]: &[String; 2]) -> [String; 2] {
    [format!("export DATABASE_URL='{database_url}'"), format!("export NATS_URL='{nats_url}'")]
}

/// Writes the variables to a file that only its owner can read, because the URLs contain the password.
fn save(file: &Path, urls: &[String; 2]) -> std::io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(file)?;
    file.write_all(format!("{MARK}{}\n", variables(urls).join("\n")).as_bytes())
}

/// Every line is a variable or a comment, so that the whole output can be saved as a file of variables.
fn announce(out: &Terminal, flags: &Flags, urls: &[String; 2], dashboard_url: &str, queue: &str) {
    out.json(&json!({ "databaseUrl": urls[0], "natsUrl": urls[1], "dashboardUrl": dashboard_url }), true);
    let beside_server = postgres::programs().ok().filter(|_| on_path("psql").is_none());
    let psql = beside_server.unwrap_or_default().join("psql");
    let arguments = format!("'{queue}', 'OrderPaid', 'Order', 'ord-1001', json_build_object('amount', 129000)");
    out.line("# Jetbox is ready. Paste these two lines into another terminal, or into a .env file:");
    variables(urls).iter().for_each(|line| out.line(line));
    out.line("# Then enqueue a first message, and see how far it has come:");
    out.line(format!("#   {} \"$DATABASE_URL\" -c \"select outbox.enqueue({arguments})\"", psql.display()));
    out.line("#   jetbox trace ord-1001");
    out.line(format!("# The dashboard is at {dashboard_url}"));
    out.line(match &flags.data {
        Some(folder) => format!("# Ctrl-C stops everything. The data stays in {}", folder.display()),
        None => "# Ctrl-C stops everything, and deletes the data. `jetbox dev --data FOLDER` keeps it.".to_owned(),
    });
}
