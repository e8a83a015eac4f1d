//! Starts, watches and stops PostgreSQL and NATS.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, anyhow};
use jetbox_servers::{Child, Signal, nats, postgres};
use sqlx::{Connection, Executor, PgConnection};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::home::{Addresses, Home};

const BETWEEN_POLLS: Duration = Duration::from_millis(20);
const BETWEEN_CHECKS: Duration = Duration::from_millis(250);
const START_LIMIT: Duration = Duration::from_secs(60);
const STOP_LIMIT: Duration = Duration::from_secs(10);
const LINES_OF_LOG: usize = 4;

/// The two running servers. Dropping this kills them.
pub struct Servers {
    pub database_url: String,
    pub nats_url: String,
    postgres: Program,
    nats: Program,
    _postgres_folder: File,
}

struct Program {
    name: &'static str,
    child: Child,
    log: PathBuf,
}

impl Servers {
    /// Fails, with the commands that install them, unless both are installed.
    pub fn check_installed() -> anyhow::Result<()> {
        let missing = [postgres::programs().err(), nats::program().err()].into_iter().flatten();
        let reasons = Vec::from_iter(missing.map(|error| error.to_string()));
        if reasons.is_empty() { Ok(()) } else { Err(anyhow!(reasons.join(". "))) }
    }

    /// Returns once both answer, and PostgreSQL has the database `jetbox`.
    pub async fn start(home: &Home) -> anyhow::Result<Self> {
        let Addresses { password, postgres_port, nats_port } = &home.addresses;
        let login = format!("authorization {{ user: jetbox, password: \"{password}\" }}");
        let command = nats::server(&home.folder("nats")?, *nats_port, &login)?;
        let mut nats = Program::start("nats-server", command, Signal::SIGKILL, home)?;

        let (folder, _postgres_folder) = postgres::open_folder(&home.folder("postgres")?)?;
        if !folder.join("data").exists() {
            make_cluster(&folder, home).await?;
        }
        let settings = if home.is_kept() { &[][..] } else { &["fsync=off"] };
        let command = postgres::server(&folder, *postgres_port, settings)?;
        let mut postgres = Program::start("postgres", command, postgres::KILL_SIGNAL, home)?;

        // The server has no TLS, whatever PGSSLMODE asks for.
        let url = |database| postgres::url(password, *postgres_port, database) + "?sslmode=disable";
        let mut admin = postgres.wait_for(async || Ok(PgConnection::connect(&url("postgres")).await?)).await?;
        if admin.fetch_optional("select from pg_database where datname = 'jetbox'").await?.is_none() {
            admin.execute("create database jetbox").await?;
        }
        nats.wait_for(async || Ok(TcpStream::connect(("127.0.0.1", *nats_port)).await?)).await?;
        let nats_url = format!("nats://jetbox:{password}@127.0.0.1:{nats_port}");
        Ok(Self { database_url: url("jetbox"), nats_url, postgres, nats, _postgres_folder })
    }

    /// Waits until either server exits, and returns the error that describes it.
    pub async fn failure(&mut self) -> anyhow::Error {
        loop {
            if let Some(error) = self.postgres.ending().or_else(|| self.nats.ending()) {
                return error;
            }
            sleep(BETWEEN_CHECKS).await;
        }
    }

    /// Shuts both servers down cleanly, so that the next start has nothing to recover.
    pub async fn stop(mut self) {
        tokio::join!(self.postgres.stop(), self.nats.stop());
    }
}

/// Runs `initdb` in a temporary folder, and moves the result into place, so that an interrupted start never leaves a
/// half-made cluster.
async fn make_cluster(folder: &Path, home: &Home) -> anyhow::Result<()> {
    let new = folder.join("new");
    if new.exists() {
        fs::remove_dir_all(&new)?;
    }
    fs::create_dir(&new)?;
    postgres::hand_over(&new)?;
    let command = postgres::initdb(&new, &home.addresses.password)?;
    let mut initdb = Program::start("initdb", command, postgres::KILL_SIGNAL, home)?;
    timeout(START_LIMIT, initdb.end()).await.context("initdb did not finish")?;
    if !initdb.child.exit_status().is_some_and(|status| status.success()) {
        return Err(initdb.ending().expect("it has ended"));
    }
    fs::rename(new.join("data"), folder.join("data"))?;
    Ok(fs::remove_dir_all(new)?)
}

impl Program {
    fn start(name: &'static str, mut command: Command, kill_signal: Signal, home: &Home) -> anyhow::Result<Self> {
        let log = home.new_log(name)?;
        Ok(Self { name, child: Child::start(&mut command, kill_signal, &log)?, log })
    }

    /// If the program has exited, an error with the last lines of its log.
    fn ending(&mut self) -> Option<anyhow::Error> {
        let (status, log) = (self.child.exit_status()?, fs::read(&self.log).unwrap_or_default());
        let log = String::from_utf8_lossy(&log);
        let lines = Vec::from_iter(log.lines().map(str::trim).filter(|line| !line.is_empty()));
        let last = lines[lines.len().saturating_sub(LINES_OF_LOG)..].join(" | ");
        Some(anyhow!("{} has ended ({status}). Its log ends with: {last}", self.name))
    }

    async fn wait_for<T>(&mut self, ask: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let mut refusal = anyhow!("it gave no answer");
        let answer = async {
            loop {
                match (ask().await, self.ending()) {
                    (_, Some(ending)) => return Err(ending),
                    (Ok(answer), None) => return Ok(answer),
                    (Err(error), None) => refusal = error,
                }
                sleep(BETWEEN_POLLS).await;
            }
        };
        let answer = timeout(START_LIMIT, answer).await;
        answer.unwrap_or_else(|_| Err(refusal.context(format!("{} did not start", self.name))))
    }

    async fn end(&mut self) {
        while self.child.exit_status().is_none() {
            sleep(BETWEEN_POLLS).await;
        }
    }

    /// Both servers take SIGINT as the order to close their clients' connections, write everything out, and end.
    async fn stop(&mut self) {
        self.child.signal(Signal::SIGINT);
        let _ = timeout(STOP_LIMIT, self.end()).await;
    }
}
