//! `history` and `tail`.

use jetbox_testkit::Process;
use serde_json::{Value, json};

use crate::jobs::holding;
use crate::world::World;

#[tokio::test]
async fn a_changed_setting_is_on_record_with_its_old_and_its_new_value() {
    let world = World::start().await;
    let set = "queue set orders --owner team-shop --stream-retention 2d --replicas 1 --reason handover";
    world.jetbox(&format!("{set} --dry-run")).await.says(0, &["owner: from team-orders to team-shop", "Dry run"]);
    world.read("history").await.says(0, &["No change is on record"]);
    world.jetbox(set).await.says(0, &["stream_retention: from 7 days to 2 days"]);
    world.jetbox(set).await.says(0, &[]);
    world.jetbox("queue pause orders").await.says(0, &["paused"]);

    let history = world.read("history --json").await.json();
    let [pause, set] = &history["changes"].as_array().unwrap()[..] else { panic!("{history}") };
    assert_eq!((&pause["old"], &pause["new"]), (&json!({"paused": false}), &json!({"paused": true})));
    assert_eq!((&set["actor"], &set["reason"]), (&json!("sam"), &json!("handover")));
    assert_eq!(set["old"], json!({"owner": "team-orders", "stream_retention": "7 days"}));
    assert_eq!(set["new"], json!({"owner": "team-shop", "stream_retention": "2 days"}));

    let first = world.read("history --limit 1").await.text;
    let older = first.split("add ").last().unwrap();
    world.read(&format!("history --limit 1 {older}")).await.says(0, &["sam: set, queue orders"]);
    world.read("history --queue other").await.says(0, &["No change"]);
    world.without("JETBOX_INBOX_URL", "history").await.says(2, &["sam: pause", "not checked: changes to consumers"]);
}

#[tokio::test]
async fn tail_shows_each_step_also_of_a_message_that_commits_late_and_outlasts_an_outage() {
    let mut world = World::start().await;
    let _running = (world.relay(), world.consumer());
    world.enqueue("before", "{}").await;
    world.wait_for_effects(1).await;
    world.read("tail orders --consumer pionts").await.says(2, &[r#"it has ["points"]"#]);
    let tail = Process::start(world.command("tail orders --payloads"));
    let lines = Process::start(world.command("tail orders --json --last 0"));
    tail.wait_for_log("OrderPaid Order:ord-before before  published, points: processed").await;

    let open =
        holding(&world.shop, "select outbox.enqueue('orders', 'OrderPaid', 'Order', 'x', '{}', 1, 'slow')").await;
    world.enqueue("bad", "{\"reject\": \"\u{9b}31m\"}").await;
    tail.wait_for_log("bad  published, points: dead").await;
    open.commit().await.unwrap();
    tail.wait_for_log("slow  published, points: processed").await;
    world.postgres.kill();
    tail.wait_for_log("trying again").await;
    world.postgres.restart().await;
    world.jetbox("dlq discard bad --reason bad").await.says(0, &[]);
    tail.wait_for_log("bad  published, points: discarded").await;
    assert!(tail.log().contains(r#"{"reject": "\u{9b}31m"}"#), "{}", tail.log());

    world.enqueue("last", "{}").await;
    lines.wait_for_log(r#""messageId":"last""#).await;
    let mut parsed =
        lines.log().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).collect::<Vec<_>>();
    assert!(parsed.iter().all(|line| line["messageId"] != "before"));
    assert_eq!(parsed.pop().unwrap()["aggregateId"], "ord-last");
}
