//! Both databases are migrated from the first version while producers write. Every migration must pass this.

use jetbox_bench::load::{Load, Shape};
use jetbox_bench::{Rig, Topology};
use jetbox_testkit::{Database, Process, eventually, sibling_binary};
use tokio::sync::oneshot;

const ROLES: &str = "create role shop login password 'pw'; create role relay login password 'pw';
                     create role points login password 'pw'; create role on_call login password 'pw'";
/// The receipts and the outcomes are packed into new tables, for which no producer waits. No other table may be rewritten.
const FILES: &str = "select relname, pg_relation_filenode(oid) from pg_class
                     where relkind = 'r' and relnamespace::regnamespace::text in ('outbox', 'inbox') order by 1";
const GRANTS: &str = "select oid::regclass::text, (aclexplode(relacl)).* from pg_class
                      where relname <> 'receipt'
                      union all select oid::regprocedure::text, (aclexplode(proacl)).* from pg_proc
                      union all select attrelid::regclass || attname, (aclexplode(attacl)).* from pg_attribute";

async fn migrate(rig: &Rig, database: &Database, flag: Option<&str>) {
    let mut command = rig.command(&sibling_binary("jetbox"), database, &|url| url.to_owned());
    command.arg("migrate").args(flag);
    let mut migration = Process::start(command);
    assert!(migration.exit().await.success(), "{}", migration.log());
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

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_under_load_loses_nothing_and_keeps_no_producer_waiting_and_new_programs_wait_for_it() {
    let rig = Rig::start_empty(Topology::Single).await;
    for (database, schema) in [(&rig.producer, &jetbox_core::OUTBOX), (&rig.consumer, &jetbox_consumer::INBOX)] {
        database.run(schema.sql(0).strip_suffix(&schema.sql(1)).unwrap()).await;
    }
    rig.create_tables().await;
    let (producer, consumer) = (&rig.producer, &rig.consumer);
    let outbox = "select outbox.grant_access('shop', 'producer'), outbox.grant_access('relay', 'relay'),
                      outbox.grant_access('on_call', 'reader');
                  grant all on counter, written to shop;
                  alter role shop set lock_timeout = '1s';
                  select outbox.create_queue('archive');
                  update outbox.queue set paused = true where name = 'archive';
                  insert into outbox.message
                  select n, now(), now(), 2, 1, 'm' || n, 'Kept', 'Order', n::text from generate_series(1, 1000000) n;
                  insert into outbox.receipt select n, n, now(), 2, n from generate_series(1, 1000000) n";
    producer.run(&format!("{ROLES}; {outbox}")).await;
    let inbox = "select inbox.grant_access('points', 'consumer'), inbox.grant_access('on_call', 'reader');
                 grant all on effect, effect_id_seq to points";
    consumer.run(&format!("{ROLES}; {inbox}")).await;

    let relay = Process::start(rig.command(&sibling_binary("jetbox-relay"), producer, &|url| logged_in(url, "relay")));
    let mut worker = rig.command(&sibling_binary("jetbox-bench"), consumer, &|url| logged_in(url, "points"));
    worker.args(["worker", "--fail-one-in", "30"]);
    let worker = Process::start(worker);
    for program in [&relay, &worker] {
        program.wait_for_log("waiting for the migration").await;
    }
    let shop = Database::at(&logged_in(producer.url(), "shop"));
    let load = Load::start(&shop, Shape { aggregates: 100, largest: 4, bulk: 0.5, has_tenants: false }, 1);
    // The load tries again after an error. This producer panics, as it does if it waits a second for a lock.
    let (stop_producing, mut stopped) = oneshot::channel::<()>();
    let impatient = tokio::spawn(async move {
        while stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            shop.run("select produce(-1, 1, 'Bulk'); select from outbox.pressure('counts'), pg_sleep(0.05)").await;
        }
    });
    load.allow(3000);

    let state = async || {
        [
            producer.rows(FILES).await,
            consumer.rows(FILES).await,
            producer.rows(GRANTS).await,
            consumer.rows(GRANTS).await,
        ]
    };
    let before = state().await;
    migrate(&rig, consumer, Some("--inbox")).await;
    migrate(&rig, producer, None).await;
    for (before, after) in before.iter().zip(state().await) {
        let after: std::collections::HashSet<_> = after.lines().collect();
        // Some functions are gone, or have other arguments now.
        let names: std::collections::HashSet<_> = after.iter().filter_map(|line| line.split('|').next()).collect();
        let is_changed = |line: &&str| names.contains(line.split('|').next().unwrap()) && !after.contains(line);
        assert_eq!(Vec::from_iter(before.lines().filter(is_changed)), [""; 0], "rewritten or revoked");
    }

    let receipts =
        "select count(*) from outbox.receipt where queue_id = 2 and (stream_sequence, tag) = (position, position)";
    assert_eq!(producer.number(receipts).await, 1_000_000);
    flow(&rig, &load).await;

    drop(stop_producing);
    impatient.await.unwrap();
    eventually(0, async || load.behind()).await;
    let verdict = crate::verdict(&rig).await;
    assert!(verdict.is_clean() && verdict.committed > 4000, "{verdict}");
    let mut status = rig.command(&sibling_binary("jetbox"), producer, &|url| logged_in(url, "on_call"));
    status.args(["status", "--queue", "counts", "--inbox-url", &logged_in(consumer.url(), "on_call")]);
    let mut status = Process::start(status);
    assert!(status.exit().await.success(), "{}", status.log());
}
