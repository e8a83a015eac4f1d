use jetbox_testkit::{Nats, Postgres, Proxy, eventually};

use crate::world::{World, assert_whole_and_in_order, info, numbered, relay, stream_at, wait_for_statuses};

#[tokio::test]
async fn a_broker_outage_is_waited_out_and_charged_to_no_message() {
    let mut world = World::start().await;
    let relay = world.relay(&[]);
    world.publish(1, 10).await;
    world.nats.kill();
    world.enqueue(11, 2000).await;
    relay.wait_for_log("no longer leading").await;
    let pending = "select distinct status, last_error like 'NATS is unavailable%' from outbox.message_status
                   where stream_sequence is null";
    assert_eq!(world.db.rows(pending).await, "pending|t");
    world.nats.restart().await;
    world.wait_for("published 2000").await;
    world.assert_whole_and_in_order(2000).await;
    world.db.wait_for("select last_error is null from outbox.relay_state", "t").await;
}

#[tokio::test]
async fn a_relay_started_before_its_servers_waits_for_them() {
    let mut world = World::start().await;
    world.enqueue(1, 10).await;
    world.postgres.kill();
    world.nats.kill();
    let relay = world.relay(&[]);
    relay.wait_for_log("waiting for PostgreSQL").await;
    world.postgres.restart().await;
    relay.wait_for_log("waiting for NATS").await;
    world.nats.restart().await;
    world.wait_for("published 10").await;
}

#[tokio::test]
async fn a_database_crash_in_mid_backlog_loses_and_reorders_nothing() {
    let mut world = World::start().await;
    world.enqueue(1, 15_000).await;
    let relay = world.relay(&[]);
    world.db.wait_for("select exists (select from outbox.receipt)", "t").await;
    world.postgres.restart().await;
    world.wait_for("published 15000").await;
    assert!(relay.log().contains("session ended"));
    world.assert_whole_and_in_order(15_000).await;
}

#[tokio::test]
async fn a_server_that_vanishes_without_closing_the_socket_is_given_up_on() {
    let world = World::start().await;
    let (database, broker) = (Proxy::to(world.postgres.port()).await, Proxy::to(world.nats.port()).await);
    let _relay = relay(&database.reroute(world.db.url()), &broker.reroute(&world.nats.url()), &[]);
    world.publish(1, 10).await;
    for (proxy, first) in [(&broker, 11), (&database, 21)] {
        proxy.black_hole();
        world.enqueue(first, first + 9).await;
        eventually(true, async || proxy.silenced() > 0).await;
        proxy.heal();
        world.wait_for(&format!("published {}", first + 9)).await;
    }
    world.assert_whole_and_in_order(30).await;
}

#[tokio::test]
async fn an_error_in_a_background_task_is_reported_and_the_task_resumes() {
    let world = World::start().await;
    let relay = world.relay(&[]);
    world.publish(1, 10).await;
    world
        .db
        .run(
            "create function fail() returns trigger language plpgsql as $$ begin raise 'pruning is broken'; end $$;
             create trigger fail before delete on outbox.message for each row execute function fail();
             update outbox.log set recorded_at = now() - interval '4 days'",
        )
        .await;
    world.wait_for_error("pruning is broken").await;
    world.enqueue(11, 3000).await;
    world.wait_for("published 3000").await;
    assert!(!relay.log().contains("publishing is interrupted"));
    world.db.run("drop trigger fail on outbox.message").await;
    world.wait_for("published 2990").await;
    world.db.wait_for("select last_error is null from outbox.relay_state", "t").await;
}

#[tokio::test]
async fn a_cluster_with_three_replicas_carries_on_as_each_node_is_killed() {
    let (postgres, mut nodes) = tokio::join!(Postgres::start(), Nats::cluster());
    let db = postgres.outbox("shop").await;
    db.run("select outbox.create_queue('orders')").await;
    let urls = nodes.iter().map(Nats::url).collect::<Vec<_>>().join(",");
    let _relay = relay(db.url(), &urls, &[]);
    let stream = stream_at(&urls, "orders").await;
    assert_eq!(info(&stream).await.config.num_replicas, 1);
    db.run("select outbox.create_queue('orders', replicas => 3)").await;
    let current_replicas = async || {
        let reply = stream.jetstream.client.request("$JS.API.STREAM.INFO.outbox_orders", "".into()).await.ok()?;
        let info: serde_json::Value = serde_json::from_slice(&reply.payload).ok()?;
        Some(info["cluster"]["replicas"].as_array()?.iter().filter(|replica| replica["current"] == true).count())
    };

    for (round, node) in (0..).zip(&mut nodes) {
        eventually(Some(2), &current_replicas).await;
        db.run(&numbered(round * 1000 + 1, round * 1000 + 1000)).await;
        node.kill();
        wait_for_statuses(&db, &format!("published {}", round * 1000 + 1000)).await;
        node.restart().await;
    }
    eventually(Some(2), &current_replicas).await;
    wait_for_statuses(&db, "published 3000").await;
    assert_whole_and_in_order(&db, &stream, 3000).await;
}
