use std::process::Command;

use jetbox_testkit::Postgres;

use crate::world::{bare, run};

#[tokio::test]
async fn it_applies_either_schema_or_prints_its_sql() {
    let postgres = Postgres::start().await;
    let (applied, printed) = (postgres.database("applied").await, postgres.database("printed").await);
    let jetbox = async |arguments: &str, url: &str| run(bare(&format!("{arguments} --database-url {url}"))).await;
    jetbox("status", applied.url()).await.says(2, &["run `jetbox migrate`"]);
    for (flag, schema) in [("", "outbox"), ("--inbox", "inbox")] {
        jetbox(&format!("migrate {flag}"), applied.url())
            .await
            .says(0, &[&format!("migrated the {schema} schema from version 0 to 1")]);
        printed.run(&run(bare(&format!("migrate {flag} --print"))).await.text).await;
        for database in [&applied, &printed] {
            jetbox(&format!("migrate {flag}"), database.url()).await.says(0, &["up to date"]);
        }
    }
    jetbox("status", printed.url()).await.says(0, &["There are no queues"]);
    run(bare("migrate")).await.says(2, &["DATABASE_URL"]);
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
