use jetbox_testkit::Sandbox;
use serde_json::json;

use crate::world::World;

#[tokio::test]
async fn it_reports_missing_extra_and_different_whatever_the_keys_and_types() {
    let world = World::start().await;
    let keys = "(array['a', 'B', 'é', '주문 '])[n % 4 + 1] || n";
    for (database, table, kind) in [(&world.shop, "owed", "bigint"), (&world.points, "ledger", "numeric(9, 2)")] {
        let rows = format!("select {keys} id, n::{kind} points from generate_series(1, 12000) n");
        database.run(&format!("create table {table} as {rows}; grant select on {table} to on_call")).await;
    }
    let files = Sandbox::new("sql");
    let file = files.write("owed.sql", "\u{feff}-- what is owed\r\nselect * from owed;\r\n");
    let command = format!(
        "reconcile --expected @{} --actual 'select * from ledger -- as it is' --recheck-after 10ms",
        file.display()
    );
    world.read(&command).await.says(0, &["12000 keys agree; 0 missing, 0 extra, 0 different"]);

    let damage = "delete from ledger where id = 'B1'; update ledger set points = null where id = 'é2';
        insert into ledger values ('a4', 4), (null, 1)";
    world.points.run(damage).await;
    world.read(&command).await.says(
        1,
        &["1 missing, 2 extra, 1 different", "extra null", "missing B1 1 -", "extra a4", "different é2 2 null"],
    );
    let first = &world.read(&format!("{command} --json")).await.json()["mismatches"][1];
    assert_eq!(*first, json!({"kind": "missing", "key": ["B1"], "expected": ["1"], "actual": null}));
}

#[tokio::test]
async fn a_file_may_have_comments_after_its_semicolon_and_semicolons_in_its_strings_and_comments() {
    let (world, files) = (World::start().await, Sandbox::new("sql"));
    let query = "-- one; two\nselect 'a;--' -- no; end\n, 2";
    for (end, code) in [("; -- it's done; really\n/* ; */\n", 0), (";;", 0), (" -- done;", 0), ("; select 'b', 3", 2)] {
        let file = files.write("expected.sql", format!("{query}{end}"));
        world
            .jetbox(&format!("reconcile --expected @{} --actual 'select $$a;--$$, 2'", file.display()))
            .await
            .says(code, &[]);
    }
}

#[tokio::test]
async fn it_only_reads_and_names_the_query_that_is_wrong() {
    let world = World::start().await;
    world.shop.run("create sequence counter").await;
    for (expected, error) in [
        ("select nextval($$counter$$)", "read-only transaction"),
        ("select 1) q; commit; drop sequence counter; select * from (select 1", "the expected query"),
        ("select * from nowhere", "the expected query"),
        ("select 1, 2", "has 2 columns and the actual one has 1"),
        ("@/nowhere.sql", "cannot read /nowhere.sql"),
    ] {
        world.jetbox(&format!("reconcile --expected '{expected}' --actual 'select 1'")).await.says(2, &[error]);
    }
    assert_eq!(world.shop.rows("select is_called from counter").await, "f");
}
