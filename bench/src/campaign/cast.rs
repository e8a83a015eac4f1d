//! Everything that a fault can hit.

use std::path::PathBuf;
use std::sync::Arc;

use jetbox_testkit::{Database, Nats, Postgres, Process, Proxy, Sandbox, free_port, sibling_binary};

use super::clock::Clock;
use super::honesty::OBJECTIVE;
use super::losses::Losses;
use super::workers::Workers;
use crate::{Rig, Topology};

/// The standby must be able to follow after a failover.
const SETTINGS: [&str; 1] = ["wal_keep_size=2GB"];

/// The producer's database with the relays, or the consumer's with the consumers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Side {
    Producer,
    Consumer,
}

/// A process, and the proxies that its connections go through.
pub(super) struct Member {
    pub process: Process,
    pub http_port: u16,
    /// To the primary and the standby, in the order in which they were first.
    pub databases: Vec<Proxy>,
    pub brokers: Vec<Proxy>,
}

pub(super) struct Cast {
    pub relays: Vec<Member>,
    pub consumers: Vec<Member>,
    pub losses: Losses,
    /// How many aggregates have been erased.
    pub erased: i32,
    pub rig: Rig,
    /// These two are by side, like the rig's servers.
    pub standbys: [Postgres; 2],
    pub clocks: [Clock; 2],
    /// For each node of a cluster, what carries its routes.
    pub routes: Vec<Vec<Arc<Proxy>>>,
    /// The members' password files, by the name of a role, and `nats`.
    secrets: Sandbox,
}

impl Side {
    /// Of its members in PostgreSQL.
    pub fn role(self) -> &'static str {
        ["relay", "counter"][self as usize]
    }

    pub fn database(self) -> &'static str {
        ["producer", "consumer"][self as usize]
    }
}

/// The campaign's own connections need no login.
pub(super) fn nats_users(password: &str) -> String {
    format!(
        "no_auth_user: bench\nauthorization {{ users: [{{user: bench, password: x}}, \
         {{user: member, password: {password}}}] }}"
    )
}

impl Cast {
    pub async fn start(topology: Topology, workers: Workers, has_tenants: bool) -> Self {
        let (nodes, routes) = match topology {
            Topology::Single => (vec![Nats::start().await], Vec::new()),
            Topology::Cluster => Nats::cluster_with_proxies().await,
        };
        let clocks = [Clock::new(), Clock::new()];
        let variables = clocks.each_ref().map(Clock::variables);
        let servers =
            tokio::join!(Postgres::start_in(&SETTINGS, &variables[0]), Postgres::start_in(&SETTINGS, &variables[1]));
        let mut rig = Rig::on(servers.into(), nodes).await;
        rig.migrate().await;
        rig.producer
            .run("create role relay login password 'first'; select outbox.grant_access('relay', 'relay')")
            .await;
        rig.consumer
            .run(
                "create role counter login password 'first'; select inbox.grant_access('counter', 'consumer');
                 select inbox.grant_access('counter', 'application');
                 grant all on effect, effect_id_seq to counter; create index on effect (aggregate, number)",
            )
            .await;
        let standbys = [
            rig.servers[0].standby(&SETTINGS, &variables[0]).await,
            rig.servers[1].standby(&SETTINGS, &variables[1]).await,
        ];
        rig.nodes.iter().for_each(|node| node.configure(&nats_users("first")));
        // This restarts the nodes, and so comes after their users are set.
        let losses = Losses::start(&mut rig).await;

        let (relays, consumers, secrets) = (Vec::new(), Vec::new(), Sandbox::new("secrets"));
        let mut cast = Self { relays, consumers, losses, erased: 0, rig, standbys, clocks, routes, secrets };
        for side in [Side::Producer, Side::Producer, Side::Consumer, Side::Consumer, Side::Consumer] {
            let member = cast.member(side, workers, has_tenants).await;
            if side == Side::Producer { cast.relays.push(member) } else { cast.consumers.push(member) }
        }
        cast.rig.consumer.wait_for("select count(distinct owner), count(sequence) from inbox.place", "3|16").await;
        cast.losses = Losses::start(&mut cast.rig).await;
        cast
    }

    async fn member(&self, side: Side, workers: Workers, has_tenants: bool) -> Member {
        let (mut databases, mut brokers, http_port) = (Vec::new(), Vec::new(), free_port());
        for port in self.ports(side) {
            databases.push(Proxy::to(port).await);
        }
        for node in &self.rig.nodes {
            brokers.push(Proxy::to(node.port()).await);
        }
        let mut command = match side {
            Side::Producer => self.rig.command(&sibling_binary("jetbox-relay"), &self.rig.producer, &str::to_owned),
            Side::Consumer => workers.command(&self.rig, self.consumers.len()),
        };
        if side == Side::Consumer {
            command.args(["--fail-one-in", "200", "--objective", &format!("{}s", OBJECTIVE.as_secs())]);
            // The first has no group commit.
            command.args(["--group", if self.consumers.is_empty() { "1" } else { "32" }]);
            command.args(has_tenants.then_some("--tenant-header=tenant"));
        }
        let hosts = Vec::from_iter(databases.iter().map(|proxy| format!("127.0.0.1:{}", proxy.port()))).join(",");
        let nodes = Vec::from_iter(brokers.iter().map(|proxy| format!("nats://member@127.0.0.1:{}", proxy.port())));
        command.args(["--http-addr", &format!("127.0.0.1:{http_port}")]);
        if (side, workers) == (Side::Consumer, Workers::Libraries) {
            command.env("DATABASE_URL", format!("postgres://counter:first@127.0.0.1:{}/consumer", databases[0].port()));
        } else {
            command.env("DATABASE_URL", format!("postgres://{}@{hosts}/{}", side.role(), side.database()));
            command.env("DATABASE_PASSWORD_FILE", self.give_password(side.role(), "first"));
        }
        command.env("NATS_URL", nodes.join(",")).env("NATS_PASSWORD_FILE", self.give_password("nats", "first"));
        Member { process: Process::start(command), http_port, databases, brokers }
    }

    /// Replaces the file in one step, as Kubernetes does.
    pub fn give_password(&self, name: &str, password: &str) -> PathBuf {
        let path = self.secrets.path().join(name);
        std::fs::rename(self.secrets.write("next", password), &path).unwrap();
        path
    }

    pub fn database(&self, side: Side) -> &Database {
        [&self.rig.producer, &self.rig.consumer][side as usize]
    }

    /// The primary's, and the standby's.
    fn ports(&self, side: Side) -> [u16; 2] {
        [self.rig.servers[side as usize].port(), self.standbys[side as usize].port()]
    }

    /// The superuser's, with both hosts and no proxy.
    pub fn url(&self, side: Side) -> String {
        let [primary, standby] = self.ports(side).map(|port| format!("127.0.0.1:{port}"));
        self.rig.servers[side as usize].url(side.database()).replace(&primary, &format!("{primary},{standby}"))
    }

    /// What the `jetbox` command needs.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        let (producer, consumer) = (self.url(Side::Producer), self.url(Side::Consumer));
        [("DATABASE_URL", producer), ("JETBOX_INBOX_URL", consumer), ("NATS_URL", self.rig.nats_url())]
    }

    /// Which relay leads, as far as the database knows.
    pub async fn leading_relay(&self) -> Option<usize> {
        let leader =
            self.rig.producer.try_rows("select substring(leader from '[0-9]+$') from outbox.relay_state").await;
        let leader = leader.ok()?.parse().ok();
        self.relays.iter().position(|relay| relay.process.id() == leader)
    }

    /// The test kit keeps logs and data when it is dropped during a panic.
    pub fn keep_evidence(self) {
        let unwind = std::panic::AssertUnwindSafe(move || {
            let _cast = self;
            std::panic::resume_unwind(Box::new(()));
        });
        let _: Result<(), _> = std::panic::catch_unwind(unwind);
    }
}
