//! A chain that goes through two services, each with an outbox of its own.

use jetbox_consumer::Broker;
use jetbox_core::OUTBOX;
use jetbox_relay::Relay;
use tokio_util::task::AbortOnDropHandle;

use crate::served::Served;
use crate::world::World;

#[tokio::test]
async fn reports_follow_a_chain_across_databases_and_say_where_their_view_ends() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    OUTBOX.migrate(world.points.pool()).await.unwrap();
    let grant = "select outbox.create_queue('rewards');
        select outbox.enqueue('rewards', 'PointsGranted', 'Customer', 'c1', message_id => 'granted', causation_id => 'paid');
        select outbox.enqueue('rewards', 'TierReached', 'Customer', 'c2', message_id => 'tier', causation_id => 'granted')";
    world.points.run(grant).await;
    world.enqueue("paid", "{}").await;
    world.wait_for_effects(1).await;

    let there = format!("127.0.0.1:{}/points", world.postgres.port());
    world
        .jetbox("trace paid")
        .await
        .says(2, &["Not fully checked", "all is done", "the chain goes on in the outbox of", &there]);
    world.jetbox("trace tier").await.says(2, &["nothing has that id", &there, "--database-url"]);
    world.read("trace paid").await.says(0, &["Done", "The view ends here", &there, "could not be read"]);
    world.jetbox("trace nothing").await.says(1, &["Never enqueued", "/shop", "another database"]);
    let second = format!("--database-url {}", world.points.url());
    world.jetbox(&format!("trace granted {second}")).await.says(1, &["The view ends here: its cause, paid"]);
    world.jetbox(&format!("trace ord-paid {second}")).await.says(1, &["a consumer knows it from queue orders"]);

    let both = format!("--database-url {} {second}", world.shop.url());
    let chain = [
        "Stuck: PointsGranted granted is pending in the outbox: no relay",
        "TierReached tier on rewards",
        "caused by granted",
    ];
    world.jetbox(&format!("trace paid {both}")).await.says(1, &chain);
    world.jetbox(&format!("status {both}")).await.says(1, &["Queue orders", "Queue rewards", "no relay leads"]);
    world.jetbox(&format!("queue pause rewards {both}")).await.says(0, &["paused"]);
    world.jetbox(&format!("queue resume rewards {both}")).await.says(0, &["open"]);
    let relay = Relay::new(world.points.pool().clone(), Broker::new(&world.nats.url()).unwrap());
    let _relay = AbortOnDropHandle::new(tokio::spawn(relay.run(std::future::pending())));
    world.points.wait_for("select count(*) from outbox.receipt", "2").await;
    world.jetbox(&format!("audit {both}")).await.says(2, &["3 messages", "Queue orders: 1", "Queue rewards: 2"]);

    // Queues of one name are told apart, and a database that is down hides nothing of the others.
    world.points.run("select outbox.create_queue('orders'); select outbox.move_queue('orders', 'loyalty')").await;
    world.jetbox(&format!("queue pause orders {both}")).await.says(2, &["give only one --database-url"]);
    let down = format!("{both} --database-url postgres://app@127.0.0.1:{}/gone", jetbox_testkit::free_port());
    world.jetbox(&format!("status {down}")).await.says(1, &["/gone", "Queue orders@", "/shop", "Queue rewards"]);
    let served = Served::start(&world, &both).await;
    served.wait_for("/", &format!("orders@{there}")).await;
    served.wait_for("/metrics", r#"jetbox_queue_has_leader{queue="rewards"} 1"#).await;
    served.wait_for("/trace?id=paid", "TierReached").await;
}
