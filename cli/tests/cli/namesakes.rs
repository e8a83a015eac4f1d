//! Two databases that run a consumer of one name.

use std::collections::BTreeSet;

use jetbox_consumer::INBOX;
use jetbox_testkit::{Database, eventually};

use crate::world::World;

async fn durables(world: &World) -> BTreeSet<String> {
    let stream = world.stream().await;
    eventually(32, async || stream.durable_names().await.unwrap().len()).await;
    stream.durable_names().await.unwrap().into_iter().collect()
}

async fn wait_for_both(world: &World, other: &Database, effects: u32) {
    world.wait_for_effects(effects).await;
    other.wait_for("select count(*) from effect", &effects.to_string()).await;
}

#[tokio::test]
async fn they_are_two_consumers_each_with_its_own_durables_lag_and_hold_on_the_outbox() {
    let world = World::start().await;
    let other = world.postgres.database("other").await;
    INBOX.migrate(other.pool()).await.unwrap();
    other.run("create table effect (message_id text)").await;
    let (_running, second) = ((world.relay(), world.consumer()), world.run_on(world.points(), &other));
    world.enqueue_many("a", 50, "n").await;
    wait_for_both(&world, &other, 50).await;
    let before = durables(&world).await;
    world.shop.wait_for("select count(*) from outbox.consumer", "2").await;
    world.wait_until_reported().await;
    assert_eq!(durables(&world).await, before);
    world.jetbox("status").await.says(2, &["was not checked"]);

    second.stop().await;
    world.enqueue_many("b", 7, "n").await;
    world.wait_for_effects(57).await;
    world.shop.wait_for("select array_agg(backlog order by backlog) from outbox.consumer", "{0,7}").await;
    let status =
        world.jetbox(&format!("status --json --inbox-url {} --inbox-url {}", world.points.url(), other.url())).await;
    let consumers = status.json()["queues"][0]["consumers"].as_array().unwrap().clone();
    let lags = consumers
        .iter()
        .map(|one| format!("{} {}", one["title"].as_str().unwrap().rsplit('/').next().unwrap(), one["lag"]));
    assert_eq!(Vec::from_iter(lags), ["points 0", "other 7"]);

    world.jetbox("queue forget orders points").await.says(0, &[]);
    world.shop.wait_for("select array_agg(backlog) from outbox.consumer", "{0}").await;
    world.wait_for_causes("").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_an_inbox_leaves_the_originals_durables_alone_and_the_slower_one_counts() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let copy = world.postgres.database("staging").await;
    tokio::task::block_in_place(|| world.postgres.restore(&world.postgres.dump("points"), "staging"));
    let _copy = world.run_on(world.points(), &copy);
    world.enqueue("a.2", "{}").await;
    wait_for_both(&world, &copy, 2).await;
    let before = durables(&world).await;

    copy.run("select inbox.set_paused('points', 'orders', true, 'sam', 'x')").await;
    copy.wait_for("select inbox.is_working(1)", "f").await;
    world.enqueue("a.3", "{}").await;
    world.shop.wait_for("select is_shared, backlog from outbox.consumer", "t|1").await;
    world.jetbox("status").await.says(0, &["runs on two copies of one database"]);
    assert_eq!(durables(&world).await, before);
}
