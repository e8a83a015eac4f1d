//! Databases that ordinary tools have copied, or that hold bytes which are not UTF-8.

use jetbox_testkit::{Database, Nats, Postgres};

use crate::world::World;

const WORK: &str = "select string_agg(message_id, ' ' order by message_id) from effect";

async fn migrate(world: &World) {
    for flag in ["", "--inbox"] {
        world.jetbox(&format!("migrate {flag}")).await.says(0, &[]);
    }
}

/// Makes `subscriber` follow a database of `publisher`, with all of its rows.
async fn follow(publisher: &Postgres, name: &str, subscriber: &Database) {
    Database::at(&publisher.url(name)).run("create publication everything for all tables").await;
    let connection = publisher.url(name);
    subscriber.run(&format!("create subscription {name} connection '{connection}' publication everything")).await;
    subscriber.wait_for("select count(*) from pg_subscription_rel where srsubstate <> 'r'", "0").await;
}

#[tokio::test]
async fn both_databases_move_by_logical_replication_as_the_manual_says() {
    let logical = ["fsync=off", "wal_level=logical", "wal_retrieve_retry_interval=100", "max_replication_slots=30"];
    let (old, new, nats) = tokio::join!(
        Postgres::start_with(&logical),
        Postgres::start_with(&logical),
        Nats::start_with("max_payload: 8192")
    );
    let mut world = World::on(old, nats).await;
    let running = (world.relay(), world.consumer());
    let large = format!(r#"{{"pad": "{}"}}"#, "x".repeat(9000));
    world.enqueue("before", "{}").await;
    world.wait_for_effects(1).await;

    let (shop, points) = (new.outbox("shop").await, new.inbox("points").await);
    points.run("create table effect (message_id text)").await;
    follow(&world.postgres, "shop", &shop).await;
    follow(&world.postgres, "points", &points).await;
    // Each of these statements could stop the replication, or fail for lack of a replica identity.
    world.shop.run("select outbox.create_queue('mail'); update outbox.schema_version set version = version").await;
    world.points.run("update inbox.schema_version set version = version").await;
    for database in [&world.shop, &world.points] {
        let without_identity = "select count(*) from pg_class c
            where relkind = 'r' and relnamespace::regnamespace::text in ('outbox', 'inbox') and relreplident = 'd'
                and not exists (select from pg_index where indrelid = c.oid and indisprimary)";
        assert_eq!(database.number(without_identity).await, 0);
    }
    for (id, payload) in [("refused", &*large), ("dead", r#"{"reject": "no"}"#), ("dead.held", "{}")] {
        world.enqueue(id, payload).await;
    }
    world.shop.wait_for("select count(*) from outbox.failure", "1").await;
    world.points.wait_for("select count(*), count(*) filter (where dead) from inbox.parked", "2|1").await;
    world.jetbox("queue pause mail --reason unused").await.says(0, &[]);
    tokio::join!(running.0.stop(), running.1.stop());
    world.enqueue("pending", "{}").await;
    shop.wait_for("select count(*) from outbox.message where message_id = 'pending'", "1").await;
    points.wait_for("select count(*) from inbox.instance", "0").await;
    for (database, name) in [(&shop, "shop"), (&points, "points")] {
        database.run(&format!("drop subscription {name}")).await;
    }

    (world.shop, world.points) = (shop, points);
    migrate(&world).await;
    world.shop.run("select outbox.create_queue('more'), outbox.enqueue('mail', 'T', 'A', '1')").await;
    world.enqueue("refused2", &large).await;
    world.enqueue("after", "{}").await;
    world.jetbox("dlq discard --publishes refused --reason large").await.says(0, &[]);
    world.fixed.store(true, std::sync::atomic::Ordering::SeqCst);
    world.jetbox("dlq retry dead --reason fixed").await.says(0, &[]);
    let _running = (world.relay(), world.consumer());
    world.points.wait_for(WORK, "after before dead dead.held pending").await;
    world.shop.wait_for("select message_id from outbox.message_status where status = 'failed'", "refused2").await;
    assert_eq!(world.shop.rows("select sum(repairs) from outbox.relay_state").await, "0");
}

#[tokio::test]
async fn starting_a_program_repairs_the_sequences_of_a_copy_that_has_only_the_rows() {
    let (mut world, relay, consumer) = World::with_every_state().await;
    tokio::join!(relay.stop(), consumer.stop());
    for name in ["shop", "points"] {
        let dump = world.postgres.dump(name);
        let rows: Vec<_> = dump.lines().filter(|line| !line.contains("pg_catalog.setval(")).collect();
        let copy = world.postgres.database(&format!("{name}_copy")).await;
        world.postgres.restore(&rows.join("\n"), &format!("{name}_copy"));
        *(if name == "shop" { &mut world.shop } else { &mut world.points }) = copy;
    }
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("relay failed-publishes, consumer dead-letters").await;
    world.enqueue("new", "{}").await;
    world.enqueue("large", &format!(r#"{{"pad": "{}"}}"#, "x".repeat(9000))).await;
    world.points.wait_for("select count(*) from effect where message_id = 'new'", "1").await;
    world.shop.wait_for("select count(*) from outbox.failure", "2").await;
    world.jetbox("dlq discard dead --reason junk").await.says(0, &[]);
}

#[tokio::test]
async fn a_dump_of_the_schemas_alone_works_as_it_is_and_one_of_any_release_is_migrated() {
    for version in ["today", "1", "2", "3"] {
        let mut world = World::start().await;
        for (name, schema) in [("shop", "outbox"), ("points", "inbox")] {
            let source = if version == "today" { name } else { schema };
            if version != "today" {
                world.postgres.database(source).await;
                world.postgres.restore(&crate::stored::released_dump(version.parse().unwrap(), schema), source);
            }
            let copy = world.postgres.database(&format!("{name}_test")).await;
            world.postgres.restore(&world.postgres.dump_schema(source), &format!("{name}_test"));
            *(if name == "shop" { &mut world.shop } else { &mut world.points }) = copy;
        }
        if version != "today" {
            migrate(&world).await;
        }
        let _running = (world.relay(), world.consumer());
        world.shop.run("select outbox.create_queue('orders')").await;
        world.enqueue("one", "{}").await;
        world.points.wait_for(WORK, "one").await;
        world.jetbox("migrate").await.says(0, &["up to date"]);
    }
}

#[tokio::test]
async fn every_report_shows_a_row_that_is_not_utf8() {
    let mut world = World::start().await;
    world.shop.run("create database raw encoding 'SQL_ASCII' locale 'C' template template0").await;
    world.shop = Database::at(&world.postgres.url("raw"));
    migrate(&world).await;
    world.shop.run("select outbox.create_queue('orders')").await;
    world.enqueue("bad", "{}").await;
    let damage = r#"update outbox.message set aggregate_id = cafe, correlation_id = cafe, payload = '"' || cafe || '"'
                    from convert_from('caf\351', 'SQL_ASCII') cafe"#;
    world.shop.run(damage).await;
    let _running = (world.relay(), world.consumer());
    world.wait_for_causes("relay failed-publishes").await;
    for command in ["dlq list", "dlq show bad", "trace bad"] {
        world.jetbox(command).await.says(if command == "dlq show bad" { 0 } else { 1 }, &["its aggregate_id is not"]);
    }
    world.jetbox("audit").await.says(1, &["Nothing is lost, but", "stuck"]);
    assert!(!world.jetbox("doctor").await.text.contains("invalid byte"));
}
