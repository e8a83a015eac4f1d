//! An erasure takes a name as it is meant, and reaches every place or names it.

use jetbox_testkit::{Nats, Postgres, Sandbox};

use crate::world::World;

const ERASE: &str = "erase --aggregate Order:ord-c --reason request --yes";

#[tokio::test]
async fn erased_a_name_keeps_its_spaces_if_an_aggregate_has_them() {
    let (world, files) = (World::start().await, Sandbox::new("names"));
    let _relay = world.relay();
    let ids = "array['a ', 'a', 'b', 'c ', 'd ', 'e']";
    world.shop.run(&format!("select outbox.enqueue('orders', 'T', 'Order', id, '1') from unnest({ids}) id")).await;
    world.wait_until_published().await;
    world.jetbox("erase --aggregate 'Order:a ' --aggregate ' Order:b ' --reason x --yes").await.says(0, &["Erased 2"]);
    world.jetbox("erase --aggregate Order:c --reason x --yes").await.says(1, &[r#"There is "Order:c ""#]);
    for text in ["Order:d \n", "aggregate_type;aggregate_id\r\nOrder;e\r\n"] {
        let file = files.write("names", text);
        world.jetbox(&format!("erase --aggregate @{} --reason x --yes", file.display())).await.says(0, &["Erased 1"]);
    }
    let left = "select string_agg(aggregate_id, '|' order by position) from outbox.message where payload is not null";
    assert_eq!(world.shop.rows(left).await, "a|c ");

    let colons: String = (0..20_000).map(|number| format!("T{}{number}\n", ":".repeat(250))).collect();
    let file = files.write("colons", colons);
    world.jetbox(&format!("erase --aggregate @{} --dry-run", file.display())).await.says(2, &["so many colons"]);
}

#[tokio::test]
async fn erased_the_inbox_of_a_forgotten_consumer_and_the_stream_from_before_a_move_are_named() {
    let world = World::start().await;
    let (relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("c", r#"{"reject": "Marta"}"#).await;
    world.wait_until_reported().await;
    consumer.stop().await;
    world.jetbox("queue forget orders points").await.says(0, &[]);
    world.without("JETBOX_INBOX_URL", ERASE).await.says(2, &["the inbox of consumer points, which was forgotten"]);
    world.jetbox(ERASE).await.says(0, &[]);
    assert_eq!(world.points.number("select count(*) from inbox.parked").await, 0);
    world.without("JETBOX_INBOX_URL", "queue forget orders points --inbox-is-gone").await.says(0, &[]);
    world.without("JETBOX_INBOX_URL", ERASE).await.says(0, &[]);

    world.enqueue("c.2", "{}").await;
    world.wait_until_published().await;
    relay.stop().await;
    world.shop.run("select outbox.move_queue('orders', 'moved')").await;
    let _relay = world.relay_of(&world.shop, "moved");
    world.shop.wait_for("select repairs, repairing from outbox.relay_state", "1|f").await;
    let erase = async || world.without("JETBOX_INBOX_URL", ERASE).await;
    erase().await.says(2, &["stream outbox_orders, which the queue had before it was moved"]);
    world.stream().await.delete().await.unwrap();
    erase().await.says(0, &[]);
}

#[tokio::test]
async fn erased_a_replica_that_is_down_is_named_until_it_has_caught_up() {
    let (postgres, mut nodes) = tokio::join!(Postgres::start(), Nats::cluster());
    let world = World::on(postgres, nodes.remove(0)).await;
    world.shop.run("select outbox.create_queue('orders', replicas => 3)").await;
    let _relay = world.relay();
    world.enqueue("c", r#"{"name": "Marta"}"#).await;
    world.wait_until_published().await;
    jetbox_testkit::eventually(true, async || nodes[0].has_in_files("Marta")).await;
    nodes[0].kill();
    let named = format!("the replica of stream outbox_orders on {}", nodes[0].name());
    let is_named = async || {
        Some(world.jetbox(ERASE).await).filter(|ran| ran.code != 2 || ran.text.contains(&named)).map(|ran| ran.code)
    };
    // Until the other two have a leader again, it cannot reach the stream at all.
    let mut code = None;
    jetbox_testkit::eventually(true, async || {
        code = is_named().await;
        code.is_some()
    })
    .await;
    assert_eq!(code, Some(2));
    nodes[0].restart().await;
    jetbox_testkit::eventually(0, async || world.jetbox(ERASE).await.code).await;
}
