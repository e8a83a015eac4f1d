//! Faults in which the server still answers.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use jetbox_runtime::Broker;
use jetbox_runtime::nats::JetStream;
use jetbox_testkit::eventually;
use serde_json::json;
use tokio::time::sleep;

use super::cast::{Cast, Side, nats_users};

/// Their aggregates are apart from those of the steady load.
const FLOOD: &str = "select count(produce(n, 1, 'Single', $1)) from generate_series(10001, 11000) n";
/// An older node can go on calling itself unhealthy for a durable that is gone.
const CATCH_UP: Duration = Duration::from_secs(5);

impl Cast {
    /// The old primary comes back as a standby, so the first host in every URL answers and is of no use.
    pub async fn fail_over(&mut self, side: Side) {
        let (primary, standby) = (&mut self.rig.servers[side as usize], &mut self.standbys[side as usize]);
        let pool = [&self.rig.producer, &self.rig.consumer][side as usize].pool();
        pool.set_connect_options((*pool.connect_options()).clone().port(standby.port()));
        primary.fail_over_to(standby).await;
        std::mem::swap(primary, standby);
    }

    pub async fn make_read_only(&self, side: Side, hold: Duration) {
        for (value, wait) in [("on", hold), ("off", Duration::ZERO)] {
            self.insist(side, &format!("alter system set default_transaction_read_only = {value}")).await;
            self.insist(side, "select pg_reload_conf()").await;
            sleep(wait).await;
        }
    }

    pub async fn limit_connections(&self, side: Side, limit: u8, hold: Duration) {
        self.alter_role_and_disconnect(side, &format!("connection limit {limit}")).await;
        sleep(hold).await;
        self.insist(side, &format!("alter role {} connection limit -1", side.role())).await;
    }

    pub async fn lock(&self, side: Side, table: &str, hold: Duration) {
        let lock = async || {
            let mut tx = self.database(side).pool().begin().await?;
            sqlx::raw_sql(sqlx::AssertSqlSafe(format!("lock {table}"))).execute(&mut *tx).await?;
            // Not pg_sleep, which lasts an hour longer if the server's clock is still being stepped back.
            sleep(hold).await;
            tx.commit().await
        };
        eventually(None, async || lock().await.err().map(|error| error.to_string())).await;
    }

    /// The members get the new password only after `hold`.
    pub async fn rotate_database_password(&self, side: Side, password: &str, hold: Duration) {
        self.alter_role_and_disconnect(side, &format!("password '{password}'")).await;
        sleep(hold).await;
        self.give_password(side.role(), password);
    }

    pub async fn rotate_nats_password(&mut self, password: &str, hold: Duration) {
        for node in &mut self.rig.nodes {
            node.reload_with(&nats_users(password)).await;
        }
        sleep(hold).await;
        self.give_password("nats", password);
    }

    /// First brings every member to that node. It stays cut off until [`rejoin`](Self::rejoin).
    pub async fn isolate(&self, node: usize) {
        let members = || self.relays.iter().chain(&self.consumers);
        let others =
            || members().flat_map(|member| member.brokers.iter().enumerate()).filter(|(index, _)| *index != node);
        others().for_each(|(_, proxy)| proxy.refuse());
        sleep(Duration::from_secs(2)).await;
        others().for_each(|(_, proxy)| proxy.heal());
        self.routes[node].iter().for_each(|proxy| proxy.refuse());
        eventually(false, async || self.rig.nodes[node].is_healthy().await).await;

        // There is no working path until the other two have elected a leader for the stream, and one for the cluster.
        let other = Broker::new(&self.rig.nodes[(node + 1) % self.rig.nodes.len()].url()).unwrap();
        let stream = JetStream::connect(&other, "campaign").await.unwrap().stream("counts");
        eventually(true, async || tokio::try_join!(stream.info(), stream.durable_names()).is_ok()).await;
    }

    /// Also waits for a node that has restarted, or the next fault would take the cluster's majority.
    pub async fn rejoin(&self) {
        self.routes.iter().flatten().for_each(|proxy| proxy.heal());
        for node in &self.rig.nodes {
            let _ = tokio::time::timeout(CATCH_UP, node.wait_until_healthy()).await;
        }
    }

    /// They stay until the next ones replace them.
    pub async fn lower_limits(&mut self, batch: u32) {
        for node in &mut self.rig.nodes {
            node.configure(&format!("max_payload: {}", batch * 100));
            node.configure_jetstream(&format!(
                "limits {{ max_request_batch: {batch}, max_ack_pending: {} }}",
                batch * 2
            ));
            node.restart().await;
        }
    }

    /// An hour ahead, and then back.
    pub async fn step_clock(&self, side: Side, hold: Duration) {
        for ahead in [3600, 0] {
            self.clocks[side as usize].set_ahead(ahead);
            let is_ahead = format!("select now() > timestamptz '{}' + '30m'", chrono::Utc::now());
            self.database(side).wait_for(&is_ahead, if ahead > 0 { "t" } else { "f" }).await;
            sleep(if ahead > 0 { hold } else { Duration::ZERO }).await;
        }
    }

    /// Neither server recovers from failed writes by itself, so the fault ends with a restart.
    pub async fn fill_database_disk(&mut self, side: Side, hold: Duration) {
        let server = &mut self.rig.servers[side as usize];
        let first = server.process().id().expect("it runs");
        let children = std::fs::read_to_string(format!("/proc/{first}/task/{first}/children")).unwrap();
        assert!(refuse_writes(first), "prlimit failed");
        // One may have ended meanwhile.
        children.split_whitespace().for_each(|child| _ = refuse_writes(child.parse().unwrap()));
        sleep(hold).await;
        server.restart().await;
    }

    pub async fn fill_broker_disk(&mut self, node: usize, hold: Duration) {
        assert!(refuse_writes(self.rig.nodes[node].process().id().expect("it runs")), "prlimit failed");
        sleep(hold).await;
        self.rig.nodes[node].restart().await;
    }

    /// A thousand messages whose handler fails until the fault ends.
    pub async fn flood(&self, hold: Duration) {
        let extra = json!({ "failing_until": chrono::Utc::now() + hold });
        let pool = self.rig.producer.pool();
        eventually(true, async || sqlx::query(FLOOD).bind(&extra).execute(pool).await.is_ok()).await;
        sleep(hold).await;
    }

    async fn alter_role_and_disconnect(&self, side: Side, change: &str) {
        self.insist(side, &format!("alter role {} {change}", side.role())).await;
        let end = format!("select pg_terminate_backend(pid) from pg_stat_activity where usename = '{}'", side.role());
        self.insist(side, &end).await;
    }

    /// The last fault may have left the pool with a dead connection.
    async fn insist(&self, side: Side, sql: &str) {
        eventually(None, async || self.database(side).try_rows(sql).await.err().map(|error| error.to_string())).await;
    }
}

/// A limit on the size of its files stands in for a full disk, which only root could make.
fn refuse_writes(process: u32) -> bool {
    // As the process's own user: in a container, even root may not set another user's limits.
    let Ok(owner) = std::fs::metadata(format!("/proc/{process}")) else { return false };
    let mut prlimit = Command::new("prlimit");
    prlimit.uid(owner.uid()).gid(owner.gid()).args(["--fsize=1", "--pid", &process.to_string()]);
    prlimit.output().expect("cannot start prlimit").status.success()
}
