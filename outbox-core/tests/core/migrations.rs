use jetbox_core::OUTBOX;
use jetbox_testkit::{Database, Postgres, Sandbox};
use sqlx::migrate::Migrator;

async fn check(database: &Database) -> Result<(), String> {
    OUTBOX.check(&mut database.pool().acquire().await.unwrap()).await.map_err(|error| error.to_string())
}

#[tokio::test]
async fn the_applications_own_migrations_can_run_before_or_after_ours() {
    let postgres = Postgres::start().await;
    let folder = Sandbox::new("migrations");
    folder.write("0001_orders.sql", "create table orders (id text)");
    let theirs = Migrator::new(folder.path()).await.unwrap();

    let (before, after) = (postgres.database("before").await, postgres.outbox("after").await);
    theirs.run(before.pool()).await.unwrap();
    for database in [before, after] {
        OUTBOX.migrate(database.pool()).await.unwrap();
        theirs.run(database.pool()).await.unwrap();
        assert_eq!(check(&database).await, Ok(()));
        assert_eq!(database.rows("select description from public._sqlx_migrations").await, "orders");
    }
}

#[tokio::test]
async fn many_processes_can_migrate_at_once() {
    let postgres = Postgres::start().await;
    let database = postgres.database("shop").await;
    let starts = (0..6).map(|_| database.pool().clone()).map(|pool| async move { OUTBOX.migrate(&pool).await });
    for result in starts.collect::<tokio::task::JoinSet<_>>().join_all().await {
        result.unwrap();
    }
    assert_eq!(database.number("select count(*) from outbox._sqlx_migrations").await, OUTBOX.version());
}

#[tokio::test]
async fn the_printed_sql_serves_another_migration_tool() {
    let postgres = Postgres::start().await;
    let database = postgres.database("shop").await;
    database.run(&OUTBOX.sql(0)).await;
    assert_eq!(OUTBOX.migrate(database.pool()).await.unwrap(), OUTBOX.version());
    assert_eq!(OUTBOX.sql(OUTBOX.version()), "");
}

#[tokio::test]
async fn a_mismatch_names_the_command_that_fixes_it() {
    let postgres = Postgres::start().await;
    let database = postgres.database("shop").await;
    assert!(check(&database).await.unwrap_err().ends_with("or run `jetbox migrate`"));

    OUTBOX.migrate(database.pool()).await.unwrap();
    database.run("update outbox.schema_version set version = 99").await;
    assert_eq!(check(&database).await, Ok(()), "a newer schema that still serves this program is fine");
    database.run("update outbox.schema_version set works_from = 99").await;
    assert!(check(&database).await.unwrap_err().contains("upgrade the program"));
}
