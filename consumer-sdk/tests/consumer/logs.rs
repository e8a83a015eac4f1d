use jetbox_consumer::{Failure, Message, Transaction};
use jetbox_testkit::eventually;
use serde_json::{Value, json};

use crate::world::{Counted, World, logs, points};

#[tokio::test]
async fn success_and_failure_are_separate_events_with_the_three_ids() {
    let (world, lines) = (World::start().await, logs());
    let _consumer =
        world.run(points().on(
            async |_: Transaction, message: Message<Counted>| {
                if message.attempt == 1 { Err(Failure::retry("ledger is locked")) } else { Ok(()) }
            },
        ));
    world
        .shop
        .run("select outbox.enqueue('orders', 'Counted', 'Order', 'ord-1', '1', 1, 'm1', null, 'req-logged')")
        .await;

    let events = async || -> Vec<Value> {
        let ours = lines.all().into_iter().filter(|line| line.contains("req-logged"));
        let pick = |event: Value| {
            let fields = ["outcome", "message_id", "aggregate_id", "correlation_id", "attempt", "error"];
            json!([event["level"], fields.map(|field| &event["fields"][field])])
        };
        ours.map(|line| pick(serde_json::from_str(&line).unwrap())).collect()
    };
    let failed = json!(["WARN", ["retrying", "m1", "ord-1", "req-logged", 1, "ledger is locked"]]);
    let processed = json!(["INFO", ["processed", "m1", "ord-1", "req-logged", 2, null]]);
    eventually(vec![failed, processed], events).await;
}
