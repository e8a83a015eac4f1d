use futures_util::StreamExt;
use jetbox_testkit::in_time;

use crate::world::{World, apply, points};

/// A message may be large. A relay and a consumer that kept fetching one would load the broker with nothing to do.
#[tokio::test]
async fn with_nothing_to_do_no_message_is_fetched_again_even_beside_a_stopped_consumer() {
    let world = World::start().await;
    let stopped = world.run(jetbox_consumer::Consumer::new("mail", "orders", jetbox_consumer::Start::Now).on(apply));
    let _consumer = world.run(points().on(apply));
    world.shop.wait_for("select count(*) from outbox.consumer", "2").await;
    stopped.stop().await;
    world.enqueue(1..=1, "1").await;
    world.wait_for("processed 1").await;
    world.shop.wait_for("select name, oldest_age > '0' from outbox.consumer where backlog > 0", "mail|t").await;

    let client = world.stream().await.jetstream.client;
    let mut requests = client.subscribe("$JS.API.>").await.unwrap();
    in_time(async {
        // The consumer asks for the stream's state at most once a second, and the relay as often.
        let mut looks_since_a_fetch = 0;
        while looks_since_a_fetch < 16 {
            match requests.next().await.unwrap().subject {
                subject if subject.contains("MSG.GET") => looks_since_a_fetch = 0,
                subject => looks_since_a_fetch += usize::from(subject.contains("STREAM.INFO")),
            }
        }
    })
    .await;
}
