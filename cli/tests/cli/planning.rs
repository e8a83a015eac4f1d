use serde_json::json;

use crate::world::{World, bare, run};

const EXAMPLE: &str = "capacity --peak-tps 500 --fanout 4 --consumer-rate 120 --headroom 0.3";

#[tokio::test]
async fn capacity_counts_consumers_and_names_the_real_limit() {
    let ran = run(bare(EXAMPLE)).await;
    ran.says(
        0,
        &["2,000 messages/s need 17 consumers", "23 with 30% headroom", "The real limit is the partitions: 1,920"],
    );
    ran.says(0, &["23 instances need more than 16 partitions, spread evenly"]);
    for (flags, limit, rate, suffices) in [
        ("--partitions 32", "partitions", 1920.0, false),
        ("--partitions 46", "partitions", 2760.0, true),
        ("--partitions 46 --max-connections 100", "database pool", 960.0, false),
        ("--partitions 46 --max-connections 400 --rate-limit 1500", "outside rate limit", 1500.0, false),
        ("--partitions 46 --hot-share 5%", "hottest aggregate", 300.0, false),
    ] {
        let lowest = &run(bare(&format!("{EXAMPLE} {flags} --json"))).await.json()["limits"][0];
        assert_eq!(
            json!([lowest["name"], lowest["messagesPerSecond"], lowest["suffices"]]),
            json!([limit, rate, suffices]),
            "{flags}"
        );
    }
    run(bare("capacity --peak-tps 100 --consumer-rate 10 --headroom 10%")).await.says(0, &["10 consumers", "11 with"]);
    run(bare("capacity --peak-tps 1 --consumer-rate 0")).await.says(2, &["above zero"]);
    run(bare("capacity --peak-tps 1 --consumer-rate 1 --headroom 30")).await.says(2, &["0.3 or 30%"]);
}

#[tokio::test]
async fn capacity_saves_a_group_its_commits_and_none_of_its_handlers_time() {
    let plan = async |flags| run(bare(&format!("capacity --peak-tps 20000 {flags}"))).await;
    plan("--consumer-rate 2000").await.says(0, &["need 10 consumers", "add --group-commit 32"]);
    // Each of 8 workers takes 4 ms for a message, and then 1 ms and a thirtieth of 3 ms.
    let grouped = "--consumer-rate 2000 --group-commit 30 --commit-time 3ms";
    plan(grouped).await.says(0, &["need 3 consumers at 7,272 messages/s each", "an estimate for groups of up to 30"]);
    plan("--consumer-rate 100 --group-commit 30").await.says(0, &["need 200 consumers at 100 messages/s each"]);
    plan("--consumer-rate 2000 --group-commit 30 --commit-time 5ms").await.says(2, &["takes 4.00 ms in all"]);
}

#[tokio::test]
async fn capacity_gives_the_disk_for_both_databases_and_the_stream() {
    let plan = async |flags| run(bare(&format!("capacity --peak-tps 1000 --consumer-rate 2000 {flags}"))).await;
    plan("")
        .await
        .says(0, &["outbox 130.64 GB kept for 3d", "stream, for each replica", "inbox, for each consumer 603.94 GB"]);
    let bytes = async |flags| {
        let disk = &plan(flags).await.json()["disk"];
        ["outbox", "stream", "inbox"].map(|place| disk[place]["bytes"].as_u64().unwrap())
    };
    let (usual, larger) = (bytes("--json").await, bytes("--json --payload-bytes 1150").await);
    assert_eq!([0, 1, 2].map(|place| (larger[place] - usual[place]) / 86_400_000_000), [3, 7, 0]);
    assert_eq!(bytes("--json --average-rate 100").await, usual.map(|bytes| bytes / 10));
}

#[tokio::test]
async fn capacity_takes_its_rates_from_a_live_queue() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world
        .shop
        .run(
            "select outbox.enqueue('orders', 'OrderPaid', 'Order', (n % 4)::text, '{}') from generate_series(1, 200) n",
        )
        .await;
    world.points.wait_for("select count(*) from effect", "200").await;
    consumer.stop().await;
    world
        .shop
        .run("update outbox.message set enqueued_at = date_trunc('hour', now()) - position % 2 * interval '1s'")
        .await;
    world
        .points
        .run("update inbox.outcome set resolved_at = date_trunc('hour', now()) - stream_sequence % 5 * interval '1s'")
        .await;
    world.read("capacity --queue orders").await.says(
        1,
        &[
            "100 messages/s need 3 consumers at 40.0 messages/s each",
            "the hottest aggregate: 20.0",
            "payloads of 2 bytes",
        ],
    );
}

#[tokio::test]
async fn queue_creates_changes_pauses_resumes_and_forgets() {
    let world = World::start().await;
    let (_relay, consumer) = (world.relay(), world.consumer());
    world.jetbox("queue create Mail").await.says(2, &["1 to 64 of a-z 0-9 _ -"]);
    world
        .jetbox("queue create mail --partitions 4 --owner team-mail")
        .await
        .says(0, &["mail open team-mail 4 1 3days 7days"]);
    world
        .jetbox("queue set mail --stream-retention 14D --max-backlog 50")
        .await
        .says(0, &["mail open team-mail 4 1 3days 14days - 50 or 10m"]);
    world.jetbox("queue set post --owner x").await.says(2, &["there is no queue"]);
    world.read("queue").await.says(0, &["mail", "orders"]);

    world.jetbox("queue pause orders --reason 'broker upgrade'").await.says(0, &["orders paused"]);
    world.shop.wait_for("select last_error like '%paused%' from outbox.relay_state where queue_id = 1", "t").await;
    world.enqueue("one", "{}").await;
    world.read("trace one").await.says(1, &["is pending in the outbox: publishing is paused"]);
    world.jetbox("queue resume orders").await.says(0, &["orders open"]);
    world.points.wait_for("select count(*) from effect", "1").await;
    world.wait_until_published().await;

    world.shop.wait_for("select count(*) from outbox.consumer", "1").await;
    world.jetbox("queue forget orders points").await.says(2, &["still running"]);
    consumer.stop().await;
    jetbox_testkit::eventually(0, async || world.jetbox("queue forget orders points").await.code).await;
    assert_eq!(
        world.read("status --queue orders --json").await.says(0, &[]).json()["queues"][0]["consumers"],
        json!([])
    );
    assert_eq!(world.points.number("select count(*) from inbox.processed_message").await, 1);
}

#[tokio::test]
async fn completions_know_the_commands() {
    for shell in ["bash", "Zsh", "fish"] {
        run(bare(&format!("completions {shell}"))).await.says(0, &["reconcile"]);
    }
}
