//! Databases whose encoding is not UTF8.

use jetbox_core::OUTBOX;
use jetbox_relay::FailedPublishes;
use jetbox_testkit::Database;

use crate::world::{World, envelope, messages};

async fn world_in(encoding: &str) -> World {
    let mut world = World::start().await;
    world.db.run(&format!("create database other encoding '{encoding}' locale 'C' template template0")).await;
    world.db = Database::at(&world.postgres.url("other"));
    OUTBOX.migrate(world.db.pool()).await.unwrap();
    world.db.run("select outbox.create_queue('orders')").await;
    world
}

#[tokio::test]
async fn in_sql_ascii_other_bytes_than_utf8_are_refused_and_a_row_that_has_them_fails_alone() {
    let world = world_in("SQL_ASCII").await;
    // As a LATIN1 client sends it.
    let cafe = r"convert_from('caf\351', 'SQL_ASCII')";
    for (arguments, name) in [(cafe.to_owned(), "aggregate_id"), (format!("'1', '\"' || {cafe} || '\"'"), "payload")] {
        let refusal = world.db.refusal(&format!("select outbox.enqueue('orders', 'T', 'Order', {arguments})")).await;
        assert!(refusal.starts_with(&format!("{name} must be text that")) && refusal.contains("351"), "{refusal}");
    }

    // An earlier release let them in.
    world.enqueue(1, 14).await;
    let damage = format!(
        r#"update outbox.message set payload = '"' || {cafe} || '"' where message_id = 'm1';
           update outbox.message set aggregate_id = {cafe} where message_id = 'm9';
           update outbox.message set aggregate_id = 'café' where message_id = 'm10'"#
    );
    world.db.run(&damage).await;
    let _relay = world.relay(&[]);
    world.wait_for("failed 2, held 1, published 11").await;
    let failed = FailedPublishes::new(world.db.pool().clone());
    let mut listed = failed.list(0, 10).await.unwrap();
    listed.sort_by_key(|one| one.message_id.clone());
    assert!(listed[0].error.starts_with("its payload is not UTF-8"), "{}", listed[0].error);
    assert_eq!(listed[1].aggregate_id, r"caf\351");
    assert!(failed.discard("orders", "m1", "sam", "unreadable").await.unwrap());
    world.wait_for("discarded 1, failed 1, published 12").await;
}

#[tokio::test]
async fn an_outbox_in_another_encoding_publishes_utf8_and_refuses_what_has_none() {
    let world = world_in("WIN1252").await;
    let _relay = world.relay(&[]);
    world.db.run(r#"select outbox.enqueue('orders', 'T', 'Order', 'café', '"5 €"')"#).await;
    world.wait_for("published 1").await;
    let sent = envelope(&messages(&world.stream().await).await[0]);
    assert_eq!((&*sent.aggregate_id, &*sent.payload_as::<String>().unwrap()), ("café", "5 €"));
    let unassigned = r"select outbox.enqueue('orders', 'T', 'Order', convert_from('\x81', 'WIN1252'))";
    assert!(world.db.refusal(unassigned).await.starts_with("aggregate_id must be text that this WIN1252 database"));
}
