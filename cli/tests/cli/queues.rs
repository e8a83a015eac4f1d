use jetbox_testkit::eventually;

use crate::jobs::{Flow, holding, kill_at};
use crate::world::World;

#[tokio::test]
async fn a_queue_is_deleted_only_with_nothing_unprocessed_or_by_force_and_others_flow_on() {
    let world = World::start().await;
    let (flow, _running) = (Flow::start(&world).await, (world.relay(), world.consumer()));
    let enqueue = "select outbox.enqueue('mail', 'Sent', 'Mail', 'm1', '{}'";
    world
        .shop
        .run(&format!("select outbox.create_queue('mail'); {enqueue}); {enqueue}, deliver_at => '2999-01-01')"))
        .await;
    let stream = world.stream().await.jetstream.stream("mail");
    eventually(Some(1), async || Some(stream.info().await.ok()??.state.messages)).await;

    let delete = "queue delete mail --reason unused --yes";
    world
        .jetbox(delete)
        .await
        .says(2, &["1 message scheduled", "1 message on the stream", "nothing was changed", "--force"]);
    world.read("queue delete mail --force --dry-run").await.says(0, &["stream outbox_mail, with 1 message", "Dry run"]);
    let forced = format!("{delete} --force");
    kill_at(&world, &forced, (&world.shop, "select from outbox.schedule for key share"), "sweep_queue").await;
    assert!(world.shop.refusal(&format!("{enqueue})")).await.contains("does not exist"));
    world.jetbox("erase --aggregate Mail:m1 --reason x --yes").await.says(2, &["run: jetbox queue delete mail"]);
    world.jetbox(&forced).await.says(0, &["Nothing is left of it"]);

    let left = "select count(*) from (select queue_id from outbox.message union all select queue_id from outbox.receipt
        union all select queue_id from outbox.schedule union all select id from outbox.deleted_queue) r where queue_id > 1";
    assert!(world.shop.number(left).await == 0 && stream.info().await.unwrap().is_none());
    world.read("history --queue mail").await.says(0, &["sam: delete", "why: unused", r#""partitions": 16"#]);
    flow.finish(&world).await;
    world.shop.run(&format!("select outbox.create_queue('mail', 4); {enqueue})")).await;
    eventually(Some(1), async || Some(stream.info().await.ok()??.state.messages)).await;
}

#[tokio::test]
async fn a_message_that_commits_after_the_check_stops_the_deletion() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("first", "{}").await;
    world.wait_for_effects(1).await;
    eventually(0, async || world.jetbox("queue delete orders --dry-run").await.code).await;

    let delete = "queue delete orders --reason unused --yes";
    let open = holding(&world.shop, "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'late', '{}')").await;
    let commit = async {
        world.shop.wait_for("select count(*) from pg_locks where not granted and locktype = 'relation'", "1").await;
        open.commit().await.unwrap();
    };
    tokio::join!(world.jetbox(delete), commit).0.says(2, &["nothing was changed", "has new messages"]);
    world.wait_for_effects(2).await;
    eventually(0, async || world.jetbox("queue delete orders --dry-run").await.code).await;
    world.jetbox(delete).await.says(0, &["Deleted queue orders", "jetbox consumer delete points --queue orders"]);
}
