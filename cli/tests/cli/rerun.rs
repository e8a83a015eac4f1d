use jetbox_testkit::Sandbox;

use crate::world::World;

#[tokio::test]
async fn a_rerun_takes_content_from_the_outbox_or_the_stream_for_one_consumer_and_never_an_erased_messages() {
    let world = World::start().await;
    let _running = (world.relay(), world.consumer());
    for id in ["a.1", "a.2", "b.1", "c.1"] {
        world.enqueue(id, r#"{"n": 1.50}"#).await;
        world.wait_until_reported().await;
    }
    let rerun =
        async |ids: &str| world.jetbox(&format!("consumer rerun points --queue orders {ids} --reason bug")).await;
    rerun("ord-a --dry-run").await.says(0, &["a.1", "a.2", "would rerun 2 messages"]);
    rerun("ord-a").await.says(2, &["--yes"]);
    rerun("a.1 nothing --yes").await.says(2, &["nothing was changed", "no processed message \"nothing\""]);
    world
        .without("NATS_URL", "consumer rerun points a.2 a.1 --reason bug --yes")
        .await
        .says(0, &["run 2 messages again"]);
    world.wait_for_order("a.1 a.2 b.1 c.1 a.1 a.2").await;
    world.jetbox("trace a.1").await.says(0, &["rerun", "by sam: bug", "attempt 2", "processed"]);

    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    rerun("b.1").await.says(0, &[]);
    world.wait_for_order("a.1 a.2 b.1 c.1 a.1 a.2 b.1").await;
    world.jetbox("erase --aggregate Order:ord-c --reason asked --yes").await.says(0, &[]);
    rerun("c.1").await.says(2, &["has been erased"]);
    world.purge_stream("").await;
    rerun("b.1").await.says(2, &["gone from the outbox and the stream"]);
    assert_eq!(world.points.number("select count(*) from inbox.processed_message").await, 4);
}

#[tokio::test]
async fn a_corrected_payload_may_be_any_json_within_the_queues_limit_and_is_what_a_rerun_runs() {
    let (world, files) = (World::start().await, Sandbox::new("payload"));
    let _running = (world.relay(), world.consumer());
    world.enqueue("a", r#"{"reject": "no", "half": "\ud83d"}"#).await;
    world.points.wait_for("select count(*) from inbox.parked where dead", "1").await;
    let correct = |text: String| {
        format!("dlq retry a --payload @{} --reason typo --json", files.write("payload", text).display())
    };
    let large = correct(format!(r#"{{"pad": "{}"}}"#, "x".repeat(600_000)));
    world.jetbox(&large).await.says(2, &["600011 bytes", "max_payload_bytes allows 524288"]);
    world.jetbox(&correct(r#"{"half": "\udc00"}"#.into())).await.says(0, &[r"\ud83d", r"\udc00"]);
    world.wait_for_order("a").await;
    for report in ["trace a", "trace a --json", "history", "history --json"] {
        world.jetbox(report).await.says(0, &[r"\udc00"]);
    }
    // The original would be rejected again.
    world.jetbox("consumer rerun points a --reason bug").await.says(0, &[]);
    world.wait_for_order("a a").await;
}
