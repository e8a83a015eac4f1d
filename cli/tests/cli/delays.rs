use crate::world::World;

#[tokio::test]
async fn a_delayed_message_is_traced_and_is_neither_lag_nor_lost() {
    let world = World::start().await;
    let (relay, _consumer) = (world.relay(), world.consumer());
    let delay = "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'ord-' || id, message_id => id,
                     deliver_at => '2999-01-02 03:04Z') from unnest(array['later', 'off']) id;
                 select outbox.cancel('orders', 'off');
                 update outbox.message set enqueued_at = now() - interval '1 day'";
    world.shop.run(delay).await;
    world.shop.wait_for("select backlog from outbox.consumer", "0").await;
    world
        .read("trace ord-later")
        .await
        .says(0, &["Not due yet", "is scheduled for 2999-01-02 03:04:00.000Z", "scheduled"]);
    world.read("trace off").await.says(0, &["Done, but off was cancelled at"]);
    world.read("status").await.says(0, &["0 pending;"]);
    assert_eq!(world.read("audit").await.code, 0);

    relay.stop().await;
    world.shop.run("update outbox.schedule set deliver_at = now() - interval '1h'").await;
    world.read("trace later").await.says(1, &["Stuck", "no relay leads this queue"]);
    world.read("audit").await.says(1, &["1 of 1 message is stuck", "no relay leads"]);
    world.read("status").await.says(1, &["1 pending, the oldest 1h"]);
    assert_eq!(world.shop.rows("select slow_down from outbox.pressure('orders')").await, "t");
}
