//! Nothing is sent again once it is past the outbox's retention, whether or not it has been pruned.

use jetbox_testkit::eventually;
use sqlx::{Executor, PgTransaction};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::world::{World, numbered, relay};

const REPAIRS: &str = "select repairs, repairing from outbox.relay_state";

/// An old transaction keeps the gap of a rollback open, at position 1. The floor stays under it, and pruning with it.
async fn pin_floor(world: &World) -> PgTransaction<'static> {
    let mut old = world.db.pool().begin().await.unwrap();
    old.execute("select pg_current_xact_id()").await.unwrap();
    world.db.run(&format!("begin; {}; rollback", numbered(0, 0))).await;
    old
}

#[tokio::test]
async fn once_what_pruning_has_left_past_its_retention_is_not_sent_again_even_if_that_is_lengthened() {
    let world = World::start().await;
    let _old = pin_floor(&world).await;
    let mut relay = world.relay(&[]);
    world.publish(1, 11).await;
    relay.terminate().await;
    world.age(11, "11 days").await;
    world.db.run("select outbox.create_queue('orders', outbox_retention => '30 days')").await;
    world.db.run("insert into outbox.replay values (1, 2, 77)").await;
    world.wreck_stream("DELETE").await;
    relay.restart();
    world.db.wait_for(REPAIRS, "1|f").await;
    world.publish(12, 12).await;
    world.db.wait_for("select count(*) from outbox.replay", "0").await;
    assert_eq!(world.ids().await, ["m11", "m12"]);
}

#[tokio::test]
async fn once_retention_counts_from_the_first_publication_through_repairs_and_while_a_copy_waits() {
    let mut world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 4).await;
    world.age(4, "2 days").await;
    let times = "select array_agg(published_at order by position) from outbox.message_status";
    let first = world.db.rows(times).await;
    world.wreck_stream("DELETE").await;
    world.db.wait_for(REPAIRS, "1|f").await;
    world.db.wait_for(times, &first).await;

    // The new broker takes the stream, and at most the first message. Two days pass for the next two.
    world.nats.replace_store(None);
    world.nats.configure_jetstream("max_file_store: 1");
    world.nats.restart().await;
    world.db.wait_for("select count(*) from outbox.taken_back where position > 1", "3").await;
    let two_days =
        "update outbox.taken_back set recorded_at = recorded_at - interval '2 days' where position in (2, 3)";
    world.db.run(two_days).await;
    world.db.wait_for("select lost from outbox.relay_state", "2").await;
    world.nats.configure_jetstream("max_file_store: 10000000");
    world.nats.restart().await;
    world.wait_for("published 4").await;
    assert_eq!(world.ids().await, ["m1", "m4"]);
}

#[tokio::test]
async fn with_the_floor_pinned_a_new_round_fetches_only_the_positions_of_what_has_a_receipt() {
    let world = World::start().await;
    let _old = pin_floor(&world).await;
    let mut first = world.relay(&[]);
    world.publish(1, 20_000).await;
    first.terminate().await;

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (port, server) = (listener.local_addr().unwrap().port(), world.postgres.port());
    let (counts, mut counted) = tokio::sync::mpsc::unbounded_channel();
    let carrier = tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (server, counts) = (TcpStream::connect(("127.0.0.1", server)).await.unwrap(), counts.clone());
            let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
                (client.into_split(), server.into_split());
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
            tokio::spawn(async move {
                let (mut buffer, mut bytes) = (vec![0; 65536], 0);
                while let Ok(read @ 1..) = from_server.read(&mut buffer).await
                    && to_client.write_all(&buffer[..read]).await.is_ok()
                {
                    bytes += read;
                }
                counts.send(bytes)
            });
        }
    });
    let mut second =
        relay(&world.db.url().replace(&format!(":{server}/"), &format!(":{port}/")), &world.nats.url(), &[]);
    world.publish(20_001, 20_001).await;
    second.terminate().await;
    carrier.abort();
    let mut bytes = 0;
    while let Some(more) = counted.recv().await {
        bytes += more;
    }
    assert!((200_000..600_000).contains(&bytes), "{bytes} bytes, where a position takes 12 and a row over 100");
}

#[tokio::test]
async fn a_sweep_of_pruning_reads_no_more_for_what_is_held() {
    let world = World::start_with("max_payload: 4096").await;
    let mut relay = world.relay(&[]);
    world.db.run("select outbox.enqueue('orders', 'T', 'Order', 'stuck', to_json(repeat('x', 5000)))").await;
    world.wait_for("failed 1").await;
    world.db.run("select count(outbox.enqueue('orders', 'T', 'Order', 'stuck')) from generate_series(1, 20000)").await;
    // Apart, so that each has a row of the log to itself.
    for (number, position) in [(1, "20002"), (2, "20003")] {
        world.enqueue(number, number).await;
        world.db.wait_for("select floor_position from outbox.relay_state", position).await;
    }
    // A session's counts are in when it has ended.
    let sessions = "select count(*) from pg_stat_activity where application_name = 'jetbox-relay'";
    relay.terminate().await;
    world.db.wait_for(sessions, "0").await;
    let fetched = async || {
        world.db.number("select idx_tup_fetch from pg_stat_user_tables where relid = 'outbox.message'::regclass").await
    };
    let mut before = -1;
    eventually(true, async || {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        std::mem::replace(&mut before, fetched().await) == before
    })
    .await;

    relay.restart();
    for (position, left) in [(20_002, "1"), (20_003, "0")] {
        world
            .db
            .run(&format!("update outbox.log set recorded_at = '2000-01-01' where {position} = any(positions)"))
            .await;
        world.db.wait_for("select count(*) from outbox.receipt", left).await;
    }
    relay.terminate().await;
    world.db.wait_for(sessions, "0").await;
    eventually(true, async || fetched().await > before).await;
    let read = fetched().await - before;
    assert!(read < 10_000, "{read} rows");
}

#[tokio::test]
async fn the_receipts_of_a_truncated_message_table_are_pruned() {
    let world = World::start().await;
    let _relay = world.relay(&[]);
    world.publish(1, 2500).await;
    world.db.run("truncate outbox.message").await;
    world.age(2500, "4 days").await;
    world.db.wait_for("select count(*) from outbox.receipt", "0").await;
    world.enqueue(2501, 2501).await;
    world.wait_for("published 1").await;
}

#[tokio::test]
async fn what_has_expired_does_not_count_as_lost_when_the_streams_retention_is_lengthened() {
    let world = World::start().await;
    world.db.run("select outbox.create_queue('orders', outbox_retention => '1s', stream_retention => '5s')").await;
    let mut relay = world.relay(&[]);
    world.enqueue(1, 10).await;
    world.db.wait_for("select anchor_sequence from outbox.relay_state", "10").await;
    relay.terminate().await;
    world.wait_for_stored(0).await;

    world
        .db
        .run("select outbox.create_queue('orders', outbox_retention => '3 days', stream_retention => '7 days')")
        .await;
    relay.restart();
    world.db.wait_for("select accounted_through from outbox.relay_state", "10").await;
    world.enqueue(11, 11).await;
    world.wait_for_stored(1).await;
    assert_eq!(world.db.rows("select lost, repairs from outbox.relay_state").await, "0|0");

    // A loss under the new retention still counts.
    world.db.wait_for("select anchor_sequence from outbox.relay_state", "11").await;
    world.wreck_stream("PURGE").await;
    world.db.wait_for(REPAIRS, "1|f").await;
}
