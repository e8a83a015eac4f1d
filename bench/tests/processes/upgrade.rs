//! The first release's programs are replaced by today's while messages flow. Every migration must pass this.

use std::path::PathBuf;

use jetbox_bench::load::{Load, Shape};
use jetbox_bench::{Rig, Topology};
use jetbox_testkit::{Database, Process, eventually, sibling_binary};
use tokio::sync::oneshot;

const ROLES: &str = "create role shop login password 'pw'; create role relay login password 'pw';
                     create role points login password 'pw'; create role on_call login password 'pw'";
const FILES: &str = "select relname, pg_relation_filenode(oid) from pg_class
                     where relkind = 'r' and relnamespace::regnamespace::text in ('outbox', 'inbox') order by 1";
const GRANTS: &str = "select oid::regclass::text, (aclexplode(relacl)).* from pg_class
                      union all select oid::regprocedure::text, (aclexplode(proacl)).* from pg_proc
                      union all select attrelid::regclass || attname, (aclexplode(attacl)).* from pg_attribute";

#[derive(Clone, Copy)]
enum Release {
    First,
    Today,
}

impl Release {
    fn program(self, name: &str) -> PathBuf {
        match self {
            Self::First => {
                let tools = std::env::var_os("JETBOX_TOOLS").expect("run this with scripts/test --all");
                PathBuf::from(tools).join("first-release/bin").join(name)
            }
            Self::Today => sibling_binary(name),
        }
    }

    async fn migrate(self, rig: &Rig, flags: &[&str]) {
        for (database, schema) in [(&rig.producer, None), (&rig.consumer, Some("--inbox"))] {
            let mut command = rig.command(&self.program("jetbox"), database, &|url| url.to_owned());
            command.arg("migrate").args(schema).args(flags);
            let mut migration = Process::start(command);
            assert!(migration.exit().await.success(), "{}", migration.log());
        }
    }

    fn relay(self, rig: &Rig) -> Process {
        Process::start(rig.command(&self.program("jetbox-relay"), &rig.producer, &|url| logged_in(url, "relay")))
    }

    fn worker(self, rig: &Rig) -> Process {
        let mut command = rig.command(&self.program("jetbox-bench"), &rig.consumer, &|url| logged_in(url, "points"));
        command.args(["worker", "--fail-one-in", "30"]);
        Process::start(command)
    }
}

/// A URL with no login stays as it is.
fn logged_in(url: &str, role: &str) -> String {
    url.split_once('@').map_or(url.to_owned(), |(_, server)| format!("postgres://{role}:pw@{server}"))
}

/// Lets the writers commit more, and waits until some of that has had its effect. The rest is still under way.
async fn flow(rig: &Rig, load: &Load) {
    let before = rig.consumer.number("select count(*) from effect").await;
    load.allow(1000);
    rig.consumer.wait_for(&format!("select count(*) > {} from effect", before + 700), "t").await;
}

async fn wait_until_leading(rig: &Rig, relay: &Process) {
    let leads = format!("select leader like '%:{}' from outbox.relay_state where queue_id = 1", relay.id().unwrap());
    rig.producer.wait_for(&leads, "t").await;
}

async fn wait_for_owners(rig: &Rig, workers: &[&Process]) {
    let mut ids: Vec<_> = workers.iter().map(|worker| worker.id().unwrap()).collect();
    ids.sort_unstable();
    let owners = "select array_agg(distinct substring(name from '[0-9]+$')::integer)
                  from inbox.partition left join inbox.instance i on i.id = owner";
    let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
    rig.consumer.wait_for(owners, &format!("{{{}}}", ids.join(","))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the first release's programs; scripts/test --all builds them"]
async fn an_upgrade_from_the_first_release_under_load_loses_nothing_and_keeps_no_producer_waiting() {
    let rig = Rig::start_empty(Topology::Single).await;
    Release::First.migrate(&rig, &[]).await;
    rig.create_tables().await;
    let (producer, consumer) = (&rig.producer, &rig.consumer);
    let outbox = "select outbox.grant_access('shop', 'producer'), outbox.grant_access('relay', 'relay'),
                      outbox.grant_access('on_call', 'reader');
                  grant all on counter, written to shop;
                  alter role shop set lock_timeout = '1s';
                  select outbox.create_queue('archive');
                  update outbox.queue set paused = true where name = 'archive';
                  insert into outbox.message
                  select n, now(), now(), 2, 1, 'm' || n, 'Kept', 'Order', n::text from generate_series(1, 1000000) n";
    producer.run(&format!("{ROLES}; {outbox}")).await;
    let inbox = "select inbox.grant_access('points', 'consumer'), inbox.grant_access('on_call', 'reader');
                 grant all on effect, effect_id_seq to points";
    consumer.run(&format!("{ROLES}; {inbox}")).await;

    let mut old_leader = Release::First.relay(&rig);
    wait_until_leading(&rig, &old_leader).await;
    let mut relay = Release::First.relay(&rig);
    let (mut old_worker, mut worker) = (Release::First.worker(&rig), Release::First.worker(&rig));
    wait_for_owners(&rig, &[&old_worker, &worker]).await;
    let shop = Database::at(&logged_in(producer.url(), "shop"));
    let load = Load::start(&shop, Shape { aggregates: 100, largest: 4, bulk: 0.5 }, 1);
    // The load tries again after an error. This producer panics, as it does if it waits a second for a lock.
    let (stop_producing, mut stopped) = oneshot::channel::<()>();
    let impatient = tokio::spawn(async move {
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            shop.run("select produce(-1, 1, 'Bulk'); select from outbox.pressure('counts'), pg_sleep(0.05)").await;
        }
    });
    flow(&rig, &load).await;

    let state = async || {
        [
            producer.rows(FILES).await,
            consumer.rows(FILES).await,
            producer.rows(GRANTS).await,
            consumer.rows(GRANTS).await,
        ]
    };
    let before = state().await;
    tokio::join!(Release::Today.migrate(&rig, &[]), flow(&rig, &load));
    for (before, after) in before.iter().zip(state().await) {
        let after: std::collections::HashSet<_> = after.lines().collect();
        assert_eq!(
            Vec::from_iter(before.lines().filter(|line| !after.contains(line))),
            [""; 0],
            "rewritten or revoked"
        );
    }

    // An old program still starts, and then works beside new ones.
    old_worker.terminate().await;
    old_worker.restart();
    flow(&rig, &load).await;
    worker.terminate().await;
    worker = Release::Today.worker(&rig);
    relay.terminate().await;
    relay = Release::Today.relay(&rig);
    wait_for_owners(&rig, &[&old_worker, &worker]).await;
    flow(&rig, &load).await;

    let features = [(producer, "outbox"), (consumer, "inbox")]
        .map(|(database, schema)| (database, format!("select {schema}.require_version(2, 'a new feature')")));
    for (database, feature) in &features {
        assert!(database.refusal(feature).await.ends_with("--finalize`"));
    }
    wait_until_leading(&rig, &old_leader).await;
    tokio::join!(Release::Today.migrate(&rig, &["--finalize"]), flow(&rig, &load));
    for (database, feature) in &features {
        database.run(feature).await;
    }
    wait_until_leading(&rig, &relay).await;
    wait_for_owners(&rig, &[&worker]).await;
    flow(&rig, &load).await;
    for old in [&mut old_leader, &mut old_worker] {
        old.wait_for_log("which has been finalized; upgrade the").await;
        old.restart();
        assert!(!old.exit().await.success() && old.log().contains("too new for this program"), "{}", old.log());
    }

    drop(stop_producing);
    impatient.await.unwrap();
    eventually(0, async || load.behind()).await;
    let verdict = crate::verdict(&rig).await;
    assert!(verdict.is_clean() && verdict.committed > 6000, "{verdict}");
    let mut status = rig.command(&sibling_binary("jetbox"), producer, &|url| logged_in(url, "on_call"));
    status.args(["status", "--queue", "counts", "--inbox-url", &logged_in(consumer.url(), "on_call")]);
    let mut status = Process::start(status);
    assert!(status.exit().await.success(), "{}", status.log());
}
