//! A copy of the producer's database cannot touch the original's stream. A restore or a failover can take it over.

use jetbox_testkit::{Database, eventually};

use crate::world::{Ran, World, run};

async fn copy_of(world: &World, dump: &str, name: &str) -> Database {
    let copy = world.postgres.database(name).await;
    tokio::task::block_in_place(|| world.postgres.restore(dump, name));
    copy
}

async fn on(world: &World, database: &Database, arguments: &str) -> Ran {
    let mut command = world.command(arguments);
    command.env("DATABASE_URL", database.url());
    run(command).await
}

async fn enqueue(database: &Database, id: &str) {
    database.run(&format!("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-a', '{{}}', 1, '{id}')")).await;
}

async fn wait_until_refused(copy: &Database, sign: &str) {
    copy.wait_for(&format!("select strpos(last_error, '{sign}') > 0 from outbox.relay_state"), "t").await;
}

async fn assert_changes_are_refused(world: &World, copy: &Database) {
    let before = world.stream().await.info().await.unwrap().unwrap();
    for change in [
        "erase --aggregate Order:ord-a",
        "queue delete orders --force",
        "queue grow orders --partitions 32",
        "replay --queue orders a.1",
    ] {
        on(world, copy, &format!("{change} --reason test --yes"))
            .await
            .says(2, &["nothing was changed", "a copy", "move_queue"]);
    }
    assert_eq!(world.stream().await.info().await.unwrap().unwrap().state.messages, before.state.messages);
    assert_eq!(copy.number("select count(erased_at) from outbox.message").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_beside_the_leading_relay_stays_out_for_good_until_it_has_a_namespace_of_its_own() {
    let world = World::start().await;
    let (relay, consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let copy = copy_of(&world, &world.postgres.dump("shop"), "staging").await;
    assert_changes_are_refused(&world, &copy).await;
    enqueue(&copy, "staged").await;
    let copys_relay = world.relay_of(&copy, "outbox");
    copy.wait_for("select is_copy from outbox.relay_state", "t").await;
    on(&world, &copy, "status").await.says(1, &["taken for a copy", "move_queue", "jetbox queue adopt orders"]);
    world.wait_for_causes("").await.says(0, &["of another database asks to lead this queue, and is kept out"]);

    tokio::join!(relay.stop(), consumer.stop());
    wait_until_refused(&copy, "has led this queue").await;
    assert_changes_are_refused(&world, &copy).await;
    for change in ["queue forget orders points", "consumer delete points"] {
        on(&world, &copy, &format!("{change} --reason test --yes")).await.says(2, &["nothing was changed", "a copy"]);
    }
    let _running = (world.relay(), world.consumer());
    world.enqueue("a.2", "{}").await;
    world.wait_for_order("a.1 a.2").await;

    copys_relay.stop().await;
    copy.run("select outbox.move_queue('orders', 'staging')").await;
    let _relay = world.relay_of(&copy, "staging");
    copy.wait_for("select count(*) from outbox.message_status where status = 'published'", "2").await;
    on(&world, &copy, "queue forget orders points").await;
    world.wait_for_order("a.1 a.2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_that_is_behind_the_stream_waits_until_it_is_adopted_and_then_shuts_the_other_out() {
    let world = World::start().await;
    let (relay, _consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let backup = world.postgres.dump("shop");
    world.enqueue("a.2", "{}").await;
    world.wait_until_reported().await;
    relay.stop().await;

    let restored = copy_of(&world, &backup, "restored").await;
    enqueue(&restored, "a.3").await;
    let _relay = world.relay_of(&restored, "outbox");
    wait_until_refused(&restored, "has messages that this outbox never had").await;
    assert_changes_are_refused(&world, &restored).await;
    let _old_relay = world.relay();
    world.shop.wait_for("select leader is not null and last_error is null from outbox.relay_state", "t").await;
    wait_until_refused(&restored, "leads this queue from another database").await;
    on(&world, &restored, "queue adopt orders --dry-run").await.says(0, &["counts as a copy", "Dry run"]);
    world.wait_for_order("a.1 a.2").await;

    on(&world, &restored, "queue adopt orders --reason restored --yes").await.says(0, &["Adopted"]);
    world.wait_for_order("a.1 a.2 a.3").await;
    world.shop.wait_for("select is_copy from outbox.relay_state", "t").await;
    world.enqueue("a.stale", "{}").await;
    enqueue(&restored, "a.4").await;
    world.wait_for_order("a.1 a.2 a.3 a.4").await;
    eventually(0, async || on(&world, &restored, "status").await.code).await;
    on(&world, &restored, "history").await.says(0, &["sam", "adopt", "restored"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_database_may_lack_a_minute_of_messages_as_after_a_failover_but_no_more() {
    let world = World::start().await;
    let (relay, _consumer) = (world.relay(), world.consumer());
    world.enqueue("a.1", "{}").await;
    world.wait_until_reported().await;
    let replica = world.postgres.dump("shop");
    world.enqueue("a.2", "{}").await;
    world.wait_until_reported().await;
    relay.stop().await;
    tokio::task::block_in_place(|| world.postgres.restore(&replica, "shop"));
    let is_behind = |span| format!("select outbox.is_behind(1, 'a.2', now(), now(), '{span}')");
    assert_eq!([world.shop.rows(&is_behind("59s")).await, world.shop.rows(&is_behind("61s")).await], ["f", "t"]);

    let _relay = world.relay();
    world.enqueue("a.3", "{}").await;
    world.wait_for_order("a.1 a.2 a.3").await;
}
