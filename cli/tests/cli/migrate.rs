use std::collections::BTreeSet;
use std::process::Command;

use jetbox_testkit::Postgres;

use crate::world::{bare, portable, run};

#[tokio::test]
async fn it_applies_either_schema_or_prints_its_sql() {
    let postgres = Postgres::start().await;
    let (applied, printed) = (postgres.database("applied").await, postgres.database("printed").await);
    let jetbox = async |arguments: &str, url: &str| run(bare(&format!("{arguments} --database-url {url}"))).await;
    jetbox("status", applied.url()).await.says(2, &["run `jetbox migrate`"]);
    for (flag, schema) in [("", "outbox"), ("--inbox", "inbox")] {
        jetbox(&format!("migrate {flag}"), applied.url())
            .await
            .says(0, &[&format!("migrated the {schema} schema from version 0 to {}", jetbox_core::OUTBOX.version())]);
        printed.run(&run(bare(&format!("migrate {flag} --print"))).await.text).await;
        for database in [&applied, &printed] {
            jetbox(&format!("migrate {flag}"), database.url()).await.says(0, &["up to date"]);
        }
    }
    jetbox("status", printed.url()).await.says(0, &["There are no queues"]);
    run(bare("migrate")).await.says(2, &["DATABASE_URL"]);
}

#[tokio::test]
async fn a_database_that_is_typed_beats_the_inboxes_of_the_variable() {
    let postgres = Postgres::start().await;
    let (typed, other) = (postgres.database("typed").await, postgres.database("other").await);
    for (arguments, migrated) in [(format!("--database-url {}", typed.url()), "/typed:"), (String::new(), "/other:")] {
        let mut command = bare(&format!("migrate --inbox {arguments}"));
        command.env("JETBOX_INBOX_URL", other.url()).env("DATABASE_URL", postgres.url("nowhere"));
        assert_eq!(run(command).await.says(0, &[&format!("{migrated} migrated the inbox")]).text.lines().count(), 1);
    }
}

#[tokio::test]
#[ignore = "needs sqlx-cli; scripts/test --all provides it"]
async fn sqlx_cli_applies_both_schemas_to_an_empty_database_with_the_history_that_we_would_write() {
    let postgres = Postgres::start().await;
    let (theirs, ours) = (postgres.database("theirs").await, postgres.database("ours").await);
    for (flag, schema) in [("", "outbox"), ("--inbox", "inbox")] {
        let mut sqlx = Command::new("sqlx");
        sqlx.current_dir(format!("{}/../migrations/{schema}", env!("CARGO_MANIFEST_DIR")));
        sqlx.args(["migrate", "run", "--database-url", theirs.url()]);
        run(sqlx).await.says(0, &["Applied 1"]);
        run(bare(&format!("migrate {flag} --database-url {}", theirs.url()))).await.says(0, &["up to date"]);
        run(bare(&format!("migrate {flag} --database-url {}", ours.url()))).await.says(0, &["migrated"]);
        let history = format!("select version, checksum from {schema}._sqlx_migrations");
        assert_eq!(theirs.rows(&history).await, ours.rows(&history).await);
    }
    assert_eq!(theirs.rows("select to_regclass('public._sqlx_migrations') is null").await, "t");
}

#[tokio::test]
async fn a_migrated_database_equals_the_files_in_the_schema_folder() {
    let postgres = Postgres::start().await;
    let (migrated, written) = (postgres.outbox("migrated").await, postgres.database("written").await);
    jetbox_consumer::INBOX.migrate(migrated.pool()).await.unwrap();
    migrated.run("drop table outbox._sqlx_migrations, inbox._sqlx_migrations").await;
    for schema in ["outbox", "inbox"] {
        let files = std::fs::read_dir(format!("{}/../schema/{schema}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        for file in BTreeSet::from_iter(files.map(|file| file.unwrap().path())) {
            written.run(&std::fs::read_to_string(file).unwrap()).await;
        }
    }
    let [migrated, written] = ["migrated", "written"].map(|name| portable(&postgres.dump(name)));
    assert_eq!(migrated.lines().zip(written.lines()).find(|(one, other)| one != other), None);
    assert_eq!(migrated.len(), written.len());
}

#[tokio::test]
async fn a_migration_shuts_out_running_relays_and_consumers_of_older_releases_but_no_producer() {
    let postgres = Postgres::start().await;
    let database = at_version(&postgres, "shop", 4).await;
    let as_version_4 = "set local application_name = 'jetbox-relay'; set local jetbox.schema_version = 4";
    let lead = format!("{as_version_4}; update outbox.relay_state set leader = 'old'");
    let join = format!(
        "{as_version_4}; insert into inbox.instance (id, consumer_id, name, expires_at, contract)
         values (gen_random_uuid(), 1, 'old', now() + '1h', '{{}}')"
    );
    let consumer = "insert into inbox.consumer (name, queue, namespace, ordering, retention, contract)
                    values ('points', 'orders', 'outbox', 'strict', '1 day', '{}')";
    database.run(&format!("select outbox.finalize(); {consumer}; {lead}; {join}")).await;

    for flag in ["", "--inbox"] {
        run(bare(&format!("migrate {flag} --database-url {}", database.url()))).await.says(0, &["from version 4"]);
    }
    assert!(database.refusal(&lead).await.ends_with("upgrade the relay"));
    assert!(database.refusal(&format!("{as_version_4}; select outbox.mend()")).await.ends_with("upgrade the relay"));
    assert!(database.refusal(&join).await.ends_with("upgrade the consumer"));
    // An instance claims a message only while it has its row. A released producer starts only if it reads a low number.
    assert_eq!(
        database.rows("select (select count(*) from inbox.instance), works_from from outbox.schema_version").await,
        "0|1"
    );
}

#[tokio::test]
async fn an_upgrade_keeps_the_schemas_owner_whoever_applies_it_and_passes_a_publication_of_all_tables() {
    let postgres = Postgres::start().await;
    let database = postgres.database("shop").await;
    database
        .run(
            "create role keeper; grant create on database shop to keeper; create publication everything for all tables",
        )
        .await;
    for schema in [&jetbox_core::OUTBOX, &jetbox_consumer::INBOX] {
        let all = schema.sql(0);
        database.run(&format!("set local role keeper; {}", all.strip_suffix(&schema.sql(1)).unwrap())).await;
        database.run(&schema.sql(1)).await;
    }
    let owners = "select proowner::regrole from pg_proc where pronamespace::regnamespace::text in ('outbox', 'inbox')
                  union select relowner from pg_class where relnamespace::regnamespace::text in ('outbox', 'inbox')";
    assert_eq!(database.rows(owners).await, "keeper");
}

async fn at_version(postgres: &Postgres, name: &str, version: i64) -> jetbox_testkit::Database {
    let database = postgres.database(name).await;
    for schema in [&jetbox_core::OUTBOX, &jetbox_consumer::INBOX] {
        database.run(schema.sql(0).strip_suffix(&schema.sql(version)).unwrap()).await;
    }
    database.run("select outbox.create_queue('orders')").await;
    database
}

#[tokio::test]
async fn many_outcomes_are_packed_with_progress_and_a_consumer_whose_id_is_high_keeps_all_that_it_has() {
    let postgres = Postgres::start().await;
    let database = at_version(&postgres, "shop", 4).await;
    let fill = "insert into inbox.consumer (id, name, queue, namespace, ordering, retention, contract) overriding system value
        select id, 'c' || id, 'orders', '', 'strict', '0', '{}' from unnest('{1, 32767, 40000, 90000}'::integer[]) id;
        insert into inbox.partition (consumer_id, partition, generation, sequence) select id, 0, 1, id from inbox.consumer;
        insert into inbox.outcome (consumer_id, message_id, status, attempts, event_type, stream_sequence, enqueued_at, delivered_at)
        select id, lpad(n::text, 100, '0'), 'processed', 1 + n % 2, name, id, now(), now() from inbox.consumer, generate_series(1, 15000) n;
        insert into inbox.parked (consumer_id, message_id, partition, rank, event_type, stream_sequence, enqueued_at,
            delivered_at, body, holds) select id, 'parked', 0, 0, name, id, now(), now(), '', false from inbox.consumer;
        insert into inbox.attempt select id, lpad('1', 100, '0'), 1, now(), now(), '', name from inbox.consumer";
    database.run(fill).await;
    let summary =
        "select consumer, event_type, stream_sequence, status, attempts, last_error, count(*) from inbox.message_status
                   group by 1, 2, 3, 4, 5, 6 order by 1, 2, 3, 4, 5, 6";
    let before = database.rows(summary).await;
    let migrated = run(bare(&format!("migrate --inbox --database-url {}", database.url()))).await;
    migrated.says(0, &["packing outcomes: 0 %", "indexing outcomes: 4 of 4"]);
    assert_eq!(database.rows(summary).await, before);

    // The ids start over after the highest, and skip those that are in use.
    let add = "select inbox.mend(); insert into inbox.consumer (name, queue, namespace, ordering, retention, contract)
               values ('new', 'orders', '', 'strict', '0', '{}')";
    database.run(add).await;
    let places = "select id, name, sequence from inbox.consumer left join inbox.place on consumer_id = id order by 1";
    assert_eq!(database.rows(places).await, "1|c1|1\n2|c40000|40000\n3|c90000|90000\n4|new|\n32767|c32767|32767");
}

#[tokio::test]
async fn erased_no_content_is_in_the_planners_statistics_or_else_an_erasure_says_so() {
    let postgres = Postgres::start().await;
    let fill = r#"select outbox.finalize();
        select outbox.enqueue('orders', 'T', 'A', n::text, '"secret"', headers => '{"a": "secret"}') from generate_series(1, 9) n;
        insert into inbox.consumer (name, queue, namespace, ordering, retention, contract) values ('c', 'q', '', 'none', '0', '{}');
        insert into inbox.parked (consumer_id, message_id, partition, rank, stream_sequence, enqueued_at, delivered_at, body,
            holds, last_error) select 1, n, 0, 0, 0, now(), now(), 'secret', false, 'secret' from generate_series(1, 9) n;
        insert into inbox.attempt select 1, n, 1, now(), now(), '', 'secret', 'secret' from generate_series(1, 9) n"#;
    let quoting = "select count(*) from pg_stats s where s::text like '%secret%' or s::text like '%736563726574%'";
    for (name, view, left) in
        [("plain", "", 0), ("viewed", "create view peek as select payload from outbox.message", 2)]
    {
        let database = at_version(&postgres, name, 4).await;
        database.run(&format!("{fill}; analyze; {view}")).await;
        assert_eq!(database.number(quoting).await, 6);
        let jetbox = async |arguments: &str| run(bare(&format!("{arguments} --database-url {}", database.url()))).await;
        jetbox("migrate").await.says(0, &[]);
        jetbox("migrate --inbox").await.says(0, &[]);
        database.run("analyze").await;
        assert_eq!(database.number(quoting).await, left);
        assert_eq!(database.number("select count(*) from inbox.message_status where last_error = 'secret'").await, 9);
        let erased = jetbox("erase --aggregate A:1 --dry-run").await;
        assert_eq!(erased.text.contains("has samples of outbox.message."), left > 0, "{}", erased.text);
    }
}

#[tokio::test]
async fn an_index_that_was_begun_ahead_of_the_migration_and_cancelled_is_built_again() {
    let postgres = Postgres::start().await;
    let database = at_version(&postgres, "shop", 3).await;
    let writer = crate::jobs::holding(&database, "select outbox.enqueue('orders', 'T', 'A', '1')").await;
    let mut operator = database.pool().acquire().await.unwrap();
    sqlx::Executor::execute(&mut *operator, "set statement_timeout = '1s'").await.unwrap();
    let build =
        "create index concurrently message_causation on outbox.message (causation_id) where causation_id is not null";
    sqlx::Executor::execute(&mut *operator, build).await.unwrap_err();
    operator.close().await.unwrap();
    writer.commit().await.unwrap();
    let is_valid = "select indisvalid from pg_index where indexrelid = 'outbox.message_causation'::regclass";
    assert_eq!(database.rows(is_valid).await, "f");
    run(bare(&format!("migrate --database-url {}", database.url()))).await.says(0, &["from version 3"]);
    assert_eq!(database.rows(is_valid).await, "t");
}
