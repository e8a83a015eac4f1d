//! `outbox.append` trusts its caller, so the relay must not.

use jetbox_core::{Outgoing, enqueue, enqueue_all};

use crate::world::World;

#[tokio::test]
async fn a_row_that_skipped_the_checks_fails_alone_and_names_its_column() {
    let world = World::start().await;
    let sound = [
        ("event_type", "'Counted'"),
        ("aggregate_type", "'Order'"),
        ("aggregate_id", "gen_random_uuid()::text"),
        ("payload", "'1'"),
        ("event_version", "1"),
        ("message_id", "gen_random_uuid()::text"),
        ("occurred_at", "null"),
        ("correlation_id", "null"),
        ("causation_id", "null"),
        ("traceparent", "null"),
        ("headers", "null"),
    ];
    let cases = [
        ("event_type", "'a.>'"),
        ("event_type", "E'a b\\r\\nPUB x 0'"),
        ("aggregate_type", "''"),
        ("aggregate_id", "repeat('x', 256)"),
        ("payload", r#"'1,"messageId":"forged"'"#),
        ("payload", "''"),
        ("event_version", "0"),
        ("message_id", "E'a\\r\\nNats-Rollup: all'"),
        ("occurred_at", "'infinity'"),
        ("occurred_at", "'-infinity'"),
        ("correlation_id", "''"),
        ("causation_id", "''"),
        ("traceparent", "'Nats-Expected-Stream: x'"),
        ("headers", r#"'{"Nats-Rollup": "all"}'"#),
        ("headers", "'[1]'"),
        ("headers", "json_build_object('a', repeat('x', 9000))::text"),
    ];
    for (column, value) in cases {
        let arguments = sound.map(|(name, usual)| if name == column { value } else { usual }).join(", ");
        world.db.run(&format!("select outbox.append('orders', {arguments})")).await;
    }
    world.enqueue(1, 3).await;
    let _relay = world.relay(&[]);
    world.wait_for("failed 16, published 3").await;
    let named = "select substring(error from 'would refuse its (\\w+)') from outbox.failure order by position";
    assert_eq!(world.db.rows(named).await, cases.map(|(column, _)| column).join("\n"));
    assert_eq!(world.ids().await, ["m1", "m2", "m3"]);
}

#[tokio::test]
async fn so_does_a_binary_row_whose_content_type_or_base64_is_wrong() {
    let world = World::start().await;
    let cases = [
        ("content_type", "E'a/b\\r\\nX: y'"),
        ("content_type", "''"),
        ("payload", r#"'AA==","messageId":"forged'"#),
        ("payload", "'AA='"),
        ("payload", "null"),
    ];
    for (number, (column, value)) in cases.iter().enumerate() {
        let enqueue = format!("select outbox.enqueue('orders', 'T', 'A', {number}, 'a'::bytea, content_type => 'a/b')");
        let spoil = format!("update outbox.message set {column} = {value} where aggregate_id = '{number}'");
        world.db.run(&format!("{enqueue}; {spoil}")).await;
    }
    world.enqueue(1, 3).await;
    let _relay = world.relay(&[]);
    world.wait_for("failed 5, published 3").await;
    let named = "select substring(error from 'would refuse its (\\w+)') from outbox.failure order by position";
    assert_eq!(world.db.rows(named).await, cases.map(|(column, _)| column).join("\n"));
}

#[tokio::test]
async fn messages_from_rust_wake_a_sleeping_relay() {
    let world = World::start().await;
    let _relay = world.relay(&["--safety-poll", "0"]);
    let message = || Outgoing::of_type("orders", "Counted", "Order", 1, &1);
    for published in [1, 3] {
        world.wait_until_asleep().await;
        let mut tx = world.db.pool().begin().await.unwrap();
        match published {
            1 => drop(enqueue(&mut tx, message()).await.unwrap()),
            _ => drop(enqueue_all(&mut tx, [message(), message()]).await.unwrap()),
        }
        tx.commit().await.unwrap();
        world.wait_for(&format!("published {published}")).await;
    }
}
