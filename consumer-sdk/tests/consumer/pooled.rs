//! Every program behind PgBouncer in transaction mode.

use std::process::Command;

use jetbox_consumer::INBOX;
use jetbox_core::OUTBOX;
use jetbox_testkit::{Database, Postgres, Process, Proxy, Sandbox, free_port, in_time};
use tokio::task::JoinSet;

use crate::production::{assert_flows, flaky, world_with};
use crate::world::{Counted, Running, points};

struct PgBouncer {
    port: u16,
    _running: (Process, Sandbox),
}

impl PgBouncer {
    fn before(postgres: &Postgres) -> Self {
        Self::keeping(100, postgres)
    }

    fn keeping(prepared_statements: u32, postgres: &Postgres) -> Self {
        let (port, files) = (free_port(), Sandbox::new("pgbouncer"));
        std::fs::set_permissions(files.path(), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let (server, password) = (postgres.port(), postgres.password());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={server} user=jetbox password={password}\n[pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\n\
         default_pool_size = 6\nmax_prepared_statements = {prepared_statements}\nignore_startup_parameters = extra_float_digits\n"
        );
        let mut command = Command::new(std::env::var_os("PGBOUNCER").unwrap_or("pgbouncer".into()));
        // It refuses to run as root, and only root may name another user.
        if std::os::unix::fs::MetadataExt::uid(&files.path().metadata().unwrap()) == 0 {
            command.args(["--user", "nobody"]);
        }
        command.arg(files.write("pgbouncer.ini", config));
        Self { port, _running: (Process::start(command), files) }
    }

    async fn database(&self, name: &str) -> Database {
        let database = Database::at(&format!("postgres://jetbox@127.0.0.1:{}/{name}", self.port));
        database.wait_for("select 1", "1").await;
        database
    }
}

/// Keeps the pooler's sessions changing hands, until it is dropped.
fn keep_busy(database: &Database) -> JoinSet<()> {
    let ask =
        |database: Database| async move { while database.try_rows("select pg_sleep(random() / 500)").await.is_ok() {} };
    (0..4).map(|_| ask(database.clone())).collect()
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later; scripts/test --all provides it"]
async fn behind_transaction_mode_pgbouncer_producers_and_consumers_work_and_the_relay_refuses() {
    let world = world_with("").await;
    let pooler = PgBouncer::before(&world.postgres);
    let (shop, db) = (pooler.database("shop").await, pooler.database("points").await);

    let error = Running::relay(&shop, world.broker()).error().await;
    assert!(error.contains("pooler in transaction mode"), "{error}");
    let _running = assert_flows(&world, (&world.shop, world.broker()), (&db, world.broker())).await;
    let _second = Running::consumer(points().on(flaky), &db, world.broker());
    for number in 201..=300 {
        let mut tx = shop.pool().begin().await.unwrap();
        jetbox_core::enqueue(
            &mut tx,
            jetbox_core::Outgoing::new("orders", number % 30, &Counted(number)).message_id(format!("m{number}")),
        )
        .await
        .unwrap();
        tx.commit().await.unwrap();
    }
    world.db.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    world.wait_for("processed 300").await;
    world.assert_once_each_in_order(300).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later; scripts/test --all provides it"]
async fn many_processes_migrate_through_a_busy_pooler_and_leave_no_lock() {
    let postgres = Postgres::start().await;
    let (direct, pooler) = (postgres.database("shop").await, PgBouncer::before(&postgres));
    let shop = pooler.database("shop").await;
    let _busy = keep_busy(&shop);
    let migrate = |schema: &'static jetbox_core::Schema| {
        let pool = shop.pool().clone();
        async move { schema.migrate(&pool).await.unwrap() }
    };
    in_time([&OUTBOX, &INBOX].repeat(3).into_iter().map(migrate).collect::<JoinSet<_>>().join_all()).await;
    assert_eq!(direct.number("select count(*) from pg_locks where locktype = 'advisory'").await, 0);
    jetbox_core::Queue::new("orders").create(shop.pool()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later; scripts/test --all provides it"]
async fn a_relay_refuses_a_busy_pooler_at_each_start_and_for_each_new_session_and_sets_nothing_there() {
    let world = world_with("").await;
    let pooler = PgBouncer::before(&world.postgres);
    let shop = pooler.database("shop").await;
    let _busy = keep_busy(&shop);
    for _ in 0..150 {
        let error = Running::relay(&shop, world.broker()).error().await;
        assert!(error.contains("pooler in transaction mode"), "{error}");
    }

    // Its address is moved to the pooler while it runs.
    let address = Proxy::to(world.postgres.port()).await;
    let _relay = Running::relay(&Database::at(&address.reroute(world.shop.url())), world.broker());
    world.enqueue(1..=1, "1").await;
    world.wait_until_published().await;
    address.move_to(pooler.port);
    address.cut();
    let says = "select bool_or(report::text like '%pooler in transaction mode%') from outbox.trouble";
    world.shop.wait_for(says, "t").await;
    let setting = "select current_setting('enable_seqscan') from pg_sleep(0.2)";
    let of_each_session = futures_util::future::join_all((0..12).map(|_| shop.rows(setting))).await;
    assert_eq!(of_each_session, ["on"; 12]);
}

#[tokio::test]
#[ignore = "needs PgBouncer 1.21 or later; scripts/test --all provides it"]
async fn a_pooler_that_keeps_no_prepared_statements_is_named_with_the_remedy() {
    let world = world_with("").await;
    let pooler = PgBouncer::keeping(0, &world.postgres);
    let (shop, db) = (pooler.database("shop").await, pooler.database("points").await);
    let push = "jetbox-push --queue orders --consumer points --to http://127.0.0.1:9/";
    for (line, database) in [("jetbox status", &shop), (push, &db)] {
        // An earlier client has left its statements on the pooler's sessions.
        let mut sessions = Vec::new();
        for _ in 0..6 {
            sessions.push(database.pool().begin().await.unwrap());
            let prepare = "deallocate all; prepare sqlx_s_1 as select";
            sqlx::Executor::execute(&mut **sessions.last_mut().unwrap(), prepare).await.unwrap();
        }
        futures_util::future::try_join_all(sessions.into_iter().map(sqlx::Transaction::commit)).await.unwrap();
        let mut words = line.split(' ');
        let mut command = Command::new(jetbox_testkit::sibling_binary(words.next().unwrap()));
        command.args(words).env("DATABASE_URL", database.url()).env("NATS_URL", world.nats.url());
        Process::start(command).wait_for_log("a max_prepared_statements above 0").await;
    }
}
