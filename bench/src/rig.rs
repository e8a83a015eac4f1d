use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use jetbox_consumer::{Broker, INBOX};
use jetbox_core::OUTBOX;
use jetbox_runtime::nats::{JetStream, Stream};
use jetbox_testkit::{Database, Nats, Postgres, Process, sibling_binary};

use crate::checker::{self, Fact, Verdict};
use crate::load;

/// How long a drain may make no progress before the rest counts as lost.
const STALL: Duration = Duration::from_secs(120);

/// How many NATS servers there are.
#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Topology {
    /// One server
    Single,
    /// Three nodes, and three replicas
    Cluster,
}

/// Two PostgreSQL servers with `fsync` on, and NATS, set up for [`load`] and [`worker`](crate::worker).
pub struct Rig {
    /// The producer's server, then the consumer's.
    pub servers: [Postgres; 2],
    /// One, or three.
    pub nodes: Vec<Nats>,
    /// The database with the outbox.
    pub producer: Database,
    /// The database with the inbox.
    pub consumer: Database,
}

impl Rig {
    /// Starts the servers, and no relay or consumer.
    pub async fn start(topology: Topology) -> Self {
        let rig = Self::start_empty(topology).await;
        rig.migrate().await;
        rig
    }

    /// Applies both schemas, and creates the tables.
    pub(crate) async fn migrate(&self) {
        OUTBOX.migrate(self.producer.pool()).await.unwrap();
        INBOX.migrate(self.consumer.pool()).await.unwrap();
        self.create_tables().await;
    }

    /// Starts the servers, with nothing in their databases.
    pub async fn start_empty(topology: Topology) -> Self {
        let nodes = match topology {
            Topology::Single => vec![Nats::start().await],
            Topology::Cluster => Nats::cluster().await,
        };
        let servers: [_; 2] = tokio::join!(Postgres::start_with(&[]), Postgres::start_with(&[])).into();
        Self::on(servers, nodes).await
    }

    /// Creates the two databases, with nothing in them.
    pub(crate) async fn on(servers: [Postgres; 2], nodes: Vec<Nats>) -> Self {
        let (producer, consumer) = (servers[0].database("producer").await, servers[1].database("consumer").await);
        Self { servers, nodes, producer, consumer }
    }

    /// Creates the queue and both applications' tables, once the schemas are there.
    pub async fn create_tables(&self) {
        let queue = format!("select outbox.create_queue('counts', replicas => {})", self.nodes.len());
        self.producer.run(&format!("{}; {queue}", load::TABLES)).await;
        let effect = "create table effect (id bigserial primary key, aggregate integer, number integer, nonce bigint,
                          at timestamptz default clock_timestamp())";
        self.consumer.run(effect).await;
    }

    /// The URLs of all NATS nodes.
    pub fn nats_url(&self) -> String {
        self.nodes.iter().map(Nats::url).collect::<Vec<_>>().join(",")
    }

    /// The queue's stream, through a new connection.
    pub async fn stream(&self) -> Option<Stream> {
        let broker = Broker::new(&self.nats_url()).unwrap();
        Some(JetStream::connect(&broker, "bench").await.ok()?.stream("counts"))
    }

    /// Starts a relay.
    pub fn relay(&self) -> Process {
        self.relay_via(&|url| url.to_owned())
    }

    /// Starts a consumer.
    pub fn worker(&self, flags: &[&str]) -> Process {
        self.worker_via(&|url| url.to_owned(), flags)
    }

    /// Starts a relay whose URLs have been through `reroute`.
    pub fn relay_via(&self, reroute: &dyn Fn(&str) -> String) -> Process {
        Process::start(self.command(&sibling_binary("jetbox-relay"), &self.producer, reroute))
    }

    /// Starts a consumer whose URLs have been through `reroute`.
    pub fn worker_via(&self, reroute: &dyn Fn(&str) -> String, flags: &[&str]) -> Process {
        let mut command = self.command(&sibling_binary("jetbox-bench"), &self.consumer, reroute);
        command.arg("worker").args(flags);
        Process::start(command)
    }

    /// A program with the URLs of `database` and the broker, after they have been through `reroute`.
    pub fn command(&self, program: &Path, database: &Database, reroute: &dyn Fn(&str) -> String) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("RUST_LOG", "info,async_nats=off,sqlx=error,jetbox_consumer::message=error");
        command.env("DATABASE_URL", reroute(database.url())).env("NATS_URL", reroute(&self.nats_url()));
        command
    }

    /// Waits until nothing is pending, unread or parked, or until nothing has moved for two minutes.
    pub async fn drain(&self) {
        let (mut state, mut changed) = (String::new(), Instant::now());
        while changed.elapsed() < STALL {
            let ask = async |database: &Database, sql| database.try_rows(sql).await.unwrap_or_default();
            let published = "select anchor_sequence, 0 from outbox.relay_state
                             where queue_id = 1 and not repairing
                                 and floor_position >= (select max(position) from outbox.message where queue_id = 1)";
            let read = "select min(coalesce(sequence, 0)), (select count(*) from inbox.parked) from inbox.place";
            let (published, read) = (ask(&self.producer, published).await, ask(&self.consumer, read).await);
            let committed = ask(&self.producer, "select sum(number) from counter").await;
            let sequence = |answer: &str| answer.strip_suffix("|0").and_then(|sequence| sequence.parse::<i64>().ok());
            if sequence(&published).is_some_and(|published| sequence(&read) >= Some(published))
                && ask(&self.consumer, "select count(*) from effect").await.parse::<i64>().ok()
                    >= committed.parse().ok()
            {
                return;
            }
            let floor = ask(&self.producer, "select floor_position from outbox.relay_state").await;
            let now = format!("{floor} {read} {}", ask(&self.consumer, "select max(id) from effect").await);
            if now != state {
                (state, changed) = (now, Instant::now());
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// What `written` says.
    pub(crate) async fn committed(&self) -> Vec<Fact> {
        let committed = sqlx::query_as("select aggregate, generate_series(first, last) as number, nonce from written");
        committed.fetch_all(self.producer.pool()).await.unwrap()
    }

    /// Compares `written` with `effect`.
    pub async fn verdict(&self) -> Verdict {
        let effects = sqlx::query_as("select aggregate, number, nonce from effect order by id");
        let committed = self.committed().await;
        checker::check(&committed, &effects.fetch_all(self.consumer.pool()).await.unwrap())
    }
}
