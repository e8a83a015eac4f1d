use std::sync::atomic::Ordering;

use crate::world::World;

#[tokio::test]
async fn list_groups_by_error_and_selects_by_id_consumer_type_time_and_text() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    let all = world.read("dlq list").await;
    all.says(
        1,
        &[
            "2 dead letters of consumer points on orders, holding 1 more: account # is closed",
            "1 failed publish on orders",
        ],
    );
    for (selector, total) in [
        ("ord-dead also", 2),
        ("--consumer POINTS", 2),
        ("--publishes", 1),
        ("--retrying", 4),
        ("--type orderpaid", 3),
        ("--type Other", 0),
        ("--error 'Account 17'", 1),
        ("--since '2H ago'", 3),
        ("--until 2020-01-01", 0),
    ] {
        let ran = world.read(&format!("dlq list --json {selector}")).await;
        assert_eq!((ran.json()["total"].as_i64(), ran.code), (Some(total), i32::from(total > 0)), "{selector}");
    }
    world.read("dlq list --since 01/02/2026").await.says(2, &["2026-06-30"]);
    world.read("dlq list --consumer pionts").await.says(2, &[r#"only ["points"] are known"#]);
    world.read("dlq show failed").await.says(0, &["1 failed publish", "failed.held", "of 9011 bytes"]);
    world.read("dlq show processed").await.says(2, &["try: jetbox trace processed"]);
    let original =
        world.points.rows("select convert_from(body, 'UTF8') from inbox.parked where message_id = 'also'").await;
    assert_eq!(world.read("dlq show also --raw").await.text, original);
}

#[tokio::test]
async fn bulk_changes_need_confirmation_and_every_change_records_who_and_why() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    world.fixed.store(true, Ordering::SeqCst);
    world.jetbox("dlq retry --reason x").await.says(2, &["say which"]);
    world.jetbox("dlq retry --error closed --reason x").await.says(2, &["nothing was changed; add --yes"]);
    world.jetbox("dlq retry dead").await.says(2, &["say why with --reason"]);
    world.read("dlq retry --error closed --dry-run").await.says(0, &["Dry run: would retry 2 messages"]);
    world.read("dlq retry dead --reason x").await.says(2, &["permission denied"]);
    world.jetbox("dlq retry nothing --reason x").await.says(1, &["No dead letter or failed publish matches"]);
    assert_eq!(world.points.number("select count(*) from inbox.action where action = 'retry'").await, 0);

    world
        .jetbox("dlq retry --error closed --yes --reason 'accounts opened'")
        .await
        .says(0, &["dead letters", "Retried 2 messages"]);
    world
        .jetbox("dlq discard failed --reason 'too large'")
        .await
        .says(0, &["failed publish", "releases 1 held message", "Discarded 1 message"]);
    world
        .points
        .wait_for(
            "select string_agg(message_id, ' ' order by message_id) from effect",
            "also dead dead.held failed.held processed",
        )
        .await;
    world.read("trace dead").await.says(0, &["Done", "retry by sam: accounts opened", "attempt 3 succeeded"]);
    world.read("trace failed").await.says(0, &["was discarded before it was published", "discard by sam: too large"]);
    world.read("dlq list").await.says(0, &["No dead letter"]);
}

#[tokio::test]
async fn a_change_leaves_alone_what_fails_after_the_listing_and_keeps_what_fails_again() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    // Failed publishes come first, so the command waits there with its listing made.
    let busy = crate::jobs::holding(&world.shop, "select from outbox.failure for update").await;
    let meanwhile = async {
        world.shop.wait_for("select count(*) from pg_locks where not granted", "1").await;
        world.enqueue("newcomer", r#"{"reject": 5}"#).await;
        world.points.run("select inbox.retry('points', 'orders', 'retrying', 'kim', 'again')").await;
        world
            .points
            .wait_for("select sum(attempts) from inbox.parked where message_id in ('retrying', 'newcomer')", "3")
            .await;
        busy.rollback().await.unwrap();
    };
    let (ran, ()) = tokio::join!(world.jetbox("dlq discard --all --retrying --yes --reason junk"), meanwhile);
    ran.says(0, &["Discarded 4 messages"]);
    world.points.wait_for("select message_id from inbox.parked", "newcomer").await;
}
