use jetbox_testkit::Sandbox;

use crate::jobs::kill_at;
use crate::world::World;

#[tokio::test]
async fn once_a_consumer_waits_for_every_import_that_has_begun() {
    let (world, files) = (World::start().await, Sandbox::new("ids"));
    let _relay = world.relay();
    world.enqueue_many("old", 3, "n").await;
    world.enqueue("new", "{}").await;
    let import = |name: &str, text: &str| {
        format!(
            "consumer import points --queue orders --ids @{} --reason move --yes",
            files.write(name, text).display()
        )
    };
    let (large, small) = (import("large", "old1\rold2\r"), import("small", "processed_at,event_id\n2026-01-01,old3\n"));
    kill_at(&world, &large, (&world.points, "lock inbox.outcome in share mode"), "continue_import").await;
    let _consumer = world.consumer();
    world.points.wait_for("select count(*) from inbox.instance where beat > 0", "1").await;
    world.jetbox(&small).await.says(0, &["Imported 1 id", "still waits for the import of 2 ids from old1 to old2"]);
    let beat = world.points.number("select beat from inbox.instance").await;
    world.points.wait_for(&format!("select beat > {beat} + 2 from inbox.instance"), "t").await;
    assert_eq!(world.points.number("select count(owner) from inbox.partition").await, 0);
    world
        .jetbox("status")
        .await
        .says(1, &["the import of consumer points has not finished", "2 ids from old1 to old2"]);

    world.jetbox(&large).await.says(0, &["Start points now"]);
    world.wait_until_reported().await;
    world.wait_for_order("new").await;
}
