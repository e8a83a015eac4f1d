//! Progress: a server that answers and is of no use is left behind, with no restart. Meanwhile `status` names it.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;
use std::time::Duration;

use jetbox_testkit::{Database, Nats, Postgres, Process, Proxy, Sandbox, eventually, free_port};

use crate::served::{Served, answer};
use crate::world::World;

const PUBLISHED: &str = "select count(*) from outbox.message_status where status = 'published'";
const END_RELAY: &str = "select pg_terminate_backend(pid) from pg_stat_activity where usename = 'relay'";

async fn probes(relay: &Served) -> (u16, u16) {
    (answer(relay.get("/healthz")).await.0, answer(relay.get("/readyz")).await.0)
}

#[tokio::test]
async fn progress_a_relay_follows_a_failover_by_a_moved_address_or_by_a_list_of_hosts() {
    for has_list in [false, true] {
        let mut world = World::start().await;
        let (address, mut command) = (Proxy::to(world.postgres.port()).await, world.relay_command().await);
        let standby = world.postgres.standby(&["fsync=off"], &[]).await;
        let second = if has_list { format!(",127.0.0.1:{}", standby.port()) } else { String::new() };
        command.env("DATABASE_URL", format!("postgres://relay:pw@127.0.0.1:{}{second}/shop", address.port()));
        let mut relay = Process::start(command);
        world.enqueue("before", "{}").await;
        world.wait_until_published().await;

        relay.freeze();
        world.postgres.fail_over_to(&standby).await;
        relay.thaw();
        let old = std::mem::replace(&mut world.shop, Database::at(&standby.url("shop")));
        world.enqueue("after", "{}").await;
        if !has_list {
            let leads_there = "select exists (select from pg_locks where locktype = 'advisory')";
            eventually(true, async || relay.log().contains("is a standby") || old.rows(leads_there).await == "t").await;
            address.move_to(standby.port());
        }
        world.shop.wait_for(PUBLISHED, "2").await;
        let mut status = world.command("status");
        status.env("DATABASE_URL", old.url()).env_remove("JETBOX_INBOX_URL");
        crate::world::run(status).await.says(1, &["is read-only: its server is a standby"]);
    }
}

#[tokio::test]
async fn progress_a_read_only_spell_is_named_and_ends_for_sessions_that_began_in_it() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    let admin = Database::at(&world.postgres.url("postgres"));
    // Sessions that begin now stay read-only for good.
    admin.run("alter database shop set default_transaction_read_only = on").await;
    admin.run("alter database points set default_transaction_read_only = on").await;
    let end = "select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname in ('shop', 'points')";
    admin.run(end).await;
    world.wait_for_causes("producer database-read-only, consumer database-read-only").await;
    admin.run("alter database shop reset all; alter database points reset all").await;
    let shop = Database::at(world.shop.url());
    shop.run("select outbox.enqueue('orders', 'OrderPaid', 'Order', '1', '{}')").await;
    world.wait_for_effects(1).await;
}

#[tokio::test]
async fn progress_a_node_that_is_cut_off_from_its_cluster_is_left_for_another_or_for_a_standby() {
    let (postgres, (mut nodes, routes)) = tokio::join!(Postgres::start(), Nats::cluster_with_proxies());
    let (lonely, world) = (nodes.remove(0), World::on(postgres, nodes.remove(0)).await);
    world.shop.run("select outbox.create_queue('orders', replicas => 3, partitions => 16)").await;
    // These two know only the node that will be cut off.
    let mut command = world.relay_command().await;
    command.env("NATS_URL", lonely.url());
    let _stranded = (Process::start(command), world.run_at(world.points(), &lonely.url()));
    world.enqueue_many("a", 40, "n").await;
    world.wait_for_effects(40).await;
    // These know another too, and can reach it only once they are on the first.
    let other = Proxy::to(world.nats.port()).await;
    other.refuse();
    let both = format!("{},{}", lonely.url(), other.reroute(&world.nats.url()));
    let mut command = world.relay_command().await;
    command.env("NATS_URL", &both);
    let (standby, _second) = (Process::start(command), world.run_at(world.points(), &both));
    standby.wait_for_log("relay started").await;
    world.points.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    other.heal();

    routes[0].iter().for_each(|route| route.refuse());
    eventually(false, async || lonely.is_healthy().await).await;
    world.enqueue_many("b", 100, "n").await;
    world.wait_for_effects(140).await;
}

#[tokio::test]
async fn progress_a_changed_password_is_named_fails_liveness_but_not_readiness_and_is_read_from_its_file() {
    let users = |password| {
        format!(
            "no_auth_user: all\nauthorization {{ users: [{{user: all, password: x}}, \
             {{user: relay, password: {password}}}] }}"
        )
    };
    let (postgres, nats) = (Postgres::start().await, Nats::start_with(&users("first")).await);
    let (mut world, files) = (World::on(postgres, nats).await, Sandbox::new("secrets"));
    let (pgpass, mut command) = (files.write("pgpass", "*:*:*:relay:pw\n"), world.relay_command().await);
    std::fs::set_permissions(&pgpass, PermissionsExt::from_mode(0o600)).unwrap();
    command
        .env("DATABASE_URL", format!("postgres://relay@127.0.0.1:{}/shop", world.postgres.port()))
        .env("PGPASSFILE", pgpass);
    command
        .env("NATS_URL", world.nats.url().replace("//", "//relay:first@"))
        .env("NATS_PASSWORD_FILE", files.write("nats", "first\n"));
    let relay = Served::run(command).await;
    world.wait_for_causes("").await;

    world.shop.run("alter role relay password 'second'").await;
    world.shop.run(END_RELAY).await;
    world.enqueue("one", "{}").await;
    world
        .wait_for_causes("relay database-login")
        .await
        .says(1, &["password authentication failed", "docs/runbook.md#database-login"]);
    eventually((503, 200), async || probes(&relay).await).await;
    relay.wait_for("/metrics", r#"jetbox_relay_trouble_seconds{cause="database-login"} 3"#).await;
    files.write("pgpass", "*:*:*:relay:second\n");
    world.shop.wait_for(PUBLISHED, "1").await;
    eventually((200, 200), async || probes(&relay).await).await;

    world.nats.reload_with(&users("second")).await;
    world.wait_for_causes("relay broker-login").await.says(1, &["authorization violation"]);
    files.write("nats", "second\n");
    world.enqueue("two", "{}").await;
    world.shop.wait_for(PUBLISHED, "2").await;
    assert!(!relay.process.log().contains("second"));
}

#[tokio::test]
async fn progress_a_relay_waits_at_its_start_for_a_login_that_is_refused_after_a_wait_or_while_it_is_probed() {
    let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with("authorization { token: other }"));
    let mut world = World::on(postgres, nats).await;
    // A server whose auth callout is down refuses like this, after its timeout.
    let slow = Proxy::to(world.nats.port()).await;
    slow.delay(Duration::from_millis(400));
    let (mut unprobed, mut probed) = (world.relay_command().await, world.relay_command().await);
    unprobed.env("NATS_URL", slow.reroute(&world.nats.url()).replace("//", "//ours@"));
    probed.env("NATS_URL", world.nats.url().replace("//", "//ours@"));
    let (unprobed, probed) = (Process::start(unprobed), Served::run(probed).await);
    unprobed.wait_for_log("auth callout").await;
    probed.process.wait_for_log("check the login").await;
    eventually((200, 200), async || probes(&probed).await).await;
    // A reload refuses at once whoever is half-way through its login.
    slow.refuse();
    world.nats.reload_with("authorization { token: ours }").await;
    slow.heal();
    unprobed.wait_for_log("relay started").await;
    probed.process.wait_for_log("relay started").await;
}

#[tokio::test]
#[ignore = "needs PgBouncer; scripts/test --all provides it"]
async fn progress_a_relay_waits_at_its_start_for_a_server_that_is_down_behind_pgbouncer() {
    let mut world = World::start().await;
    let (port, files, mut command) = (free_port(), Sandbox::new("pgbouncer"), world.relay_command().await);
    std::fs::set_permissions(files.path(), PermissionsExt::from_mode(0o755)).unwrap();
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={} user=relay password=pw\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {port}\nunix_socket_dir =\nauth_type = any\nclient_login_timeout = 1\nserver_login_retry = 1\n",
        world.postgres.port()
    );
    let mut pgbouncer = Command::new(std::env::var_os("PGBOUNCER").unwrap_or("pgbouncer".into()));
    if files.path().metadata().unwrap().uid() == 0 {
        pgbouncer.args(["--user", "nobody"]);
    }
    pgbouncer.arg(files.write("pgbouncer.ini", config));
    world.enqueue("one", "{}").await;
    world.postgres.kill();
    let pgbouncer = Process::start(pgbouncer);
    pgbouncer.wait_for_log("process up").await;
    command.env("DATABASE_URL", format!("postgres://relay@127.0.0.1:{port}/shop"));
    let relay = Served::run(command).await;
    relay.process.wait_for_log("waiting for PostgreSQL").await;
    eventually((200, 200), async || probes(&relay).await).await;
    world.postgres.restart().await;
    world.shop.wait_for(PUBLISHED, "1").await;
}

#[tokio::test]
async fn progress_row_level_security_is_named_unless_its_policy_admits_every_row() {
    let world = World::start().await;
    let _relay = Process::start(world.relay_command().await);
    world.wait_for_causes("").await;
    world.shop.run("alter table outbox.message enable row level security").await;
    world.enqueue("one", "{}").await;
    world.wait_for_causes("producer row-security").await.says(1, &[r#"row-level security policy for table "message""#]);
    for command in ["status", "audit", "trace one"] {
        world.read(command).await.says(2, &["row-level security"]);
    }
    world.shop.run("create policy every_row on outbox.message using (true)").await;
    world.shop.wait_for(PUBLISHED, "1").await;
    world.read("trace one").await.says(0, &["Published"]);
}

#[tokio::test]
async fn progress_a_lock_on_either_side_is_named_with_its_session() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("").await;
    let locks =
        [(&world.shop, "outbox.packed_receipt", "producer"), (&world.points, "inbox.packed_outcome", "consumer")];
    for (effects, (database, table, stage)) in (1..).zip(locks) {
        let mut holder = database.pool().begin().await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(format!("lock {table}"))).execute(&mut *holder).await.unwrap();
        world.enqueue(stage, "{}").await;
        let status = world.wait_for_causes(&format!("{stage} database-blocked")).await;
        status.says(1, &["session", &format!("holds AccessExclusiveLock on {table}")]);
        holder.rollback().await.unwrap();
        world.wait_for_effects(effects).await;
    }
}

#[tokio::test]
async fn progress_a_clock_that_was_set_back_puts_off_neither_a_takeover_nor_a_retry() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("retried", r#"{"postpone": "not yet"}"#).await;
    world.points.wait_for("select attempts from inbox.parked", "1").await;
    consumer.stop().await;
    // These are the rows that an instance leaves if it dies while the clock is an hour ahead.
    world
        .points
        .run(
            "update inbox.parked set updated_at = now() + '1h', due_at = now() + '1h 1s';
             set local jetbox.schema_version = 99;
             insert into inbox.instance (id, consumer_id, name, expires_at, contract)
             values (gen_random_uuid(), 1, 'dead', now() + '1h', '{}');
             update inbox.partition set owner = (select id from inbox.instance), lease = gen_random_uuid()",
        )
        .await;
    world.fixed.store(true, std::sync::atomic::Ordering::SeqCst);
    let _consumer = world.consumer();
    world.wait_for_effects(1).await;
}

#[tokio::test]
async fn progress_a_clock_that_was_ahead_for_a_moment_puts_off_neither_a_retry_nor_a_released_message() {
    let world = World::start().await;
    let (_relay, _consumer) = (world.relay(), world.consumer());
    for id in ["retried", "released"] {
        world.enqueue(id, r#"{"postpone": "not yet"}"#).await;
    }
    world.points.wait_for("select sum(attempts) from inbox.parked", "2").await;
    world.fixed.store(true, std::sync::atomic::Ordering::SeqCst);
    // The running consumer never sees the clock go back. These rows are the only sign of it.
    world
        .points
        .run(
            "update inbox.parked set updated_at = now() + '1h', due_at = now() + '1h 1s' where message_id = 'retried';
             update inbox.parked set attempts = 0, last_error = null, due_at = now() + '1h'
             where message_id = 'released'",
        )
        .await;
    world.wait_for_effects(2).await;
}
