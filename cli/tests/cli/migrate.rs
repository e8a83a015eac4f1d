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
async fn a_new_feature_needs_a_finalized_upgrade_only_where_an_old_program_has_been() {
    let postgres = Postgres::start().await;
    let feature = "select outbox.require_version(2, 'a feature')";
    let works_from = "select works_from from outbox.schema_version";
    let as_old_relay = "set local application_name = 'jetbox-relay'; update outbox.relay_state set leader = 'old'";
    let (new, visited) = (postgres.outbox("new").await, postgres.outbox("visited").await);
    for database in [&new, &visited] {
        database.run("select outbox.create_queue('orders')").await;
    }
    new.run(feature).await;
    assert_eq!(new.number(works_from).await, 2);
    assert!(new.refusal(as_old_relay).await.contains("too old"));

    visited.run(as_old_relay).await;
    assert!(visited.refusal(feature).await.starts_with("a feature cannot be used while a relay of an older release"));
    assert_eq!(visited.number(works_from).await, 1);
    for expected in ["are now shut out", "were already shut out"] {
        run(bare(&format!("migrate --finalize --database-url {}", visited.url()))).await.says(0, &[expected]);
    }
    visited.run(feature).await;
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
