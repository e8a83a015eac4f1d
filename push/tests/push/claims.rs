//! Where the claim and the answer disagree. No work is lost or repeated without a report that says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jetbox_testkit::free_port;
use sqlx::{AssertSqlSafe, Executor};

use crate::world::{Call, LEVELS, World};

#[tokio::test]
async fn once_a_claim_that_would_commit_by_itself_or_for_another_message_is_refused() {
    let world = World::start().await;
    let app = world.app(async |_| std::future::pending().await).await;
    world.enqueue(1..=5, "n").await;
    let _push = world.push(&app.url, "--timeout 1h");
    let mut calls = app.wait_for_calls(5).await;
    calls.sort_by_key(Call::number);
    let claim = |index: usize| format!("inbox.claim_delivery('{}')", calls[index].header("jetbox-delivery"));
    let (db, remedy) = (&world.app_db, "claim and write in one transaction");

    let prepared = sqlx::query("select inbox.claim_delivery($1)").bind(calls[0].header("jetbox-delivery"));
    assert!(prepared.execute(db.pool()).await.unwrap_err().to_string().contains(remedy));
    assert!(db.refusal(&format!("select {}", claim(0))).await.ends_with(remedy));
    let swapped = format!("select inbox.claim_delivery('{}', 'm2')", calls[0].header("jetbox-delivery"));
    assert!(db.refusal(&swapped).await.contains(r#"is for another message, and not for "m2""#));
    assert_eq!(world.db.number("select count(*) from inbox.outcome").await, 0);

    // One statement that claims and writes, a function of the user's, and transactions with nothing else to do.
    db.run(&format!("insert into effect (number) select 1 where {}", claim(0))).await;
    db.run(&format!("do $$ begin perform {}; end $$", claim(1))).await;
    for (index, before) in [(2, "select"), (3, "set constraints all immediate")] {
        let mut tx = db.pool().begin().await.unwrap();
        tx.execute(before).await.unwrap();
        tx.execute(AssertSqlSafe(format!("select {}", claim(index)))).await.unwrap();
        tx.commit().await.unwrap();
    }
    world.wait_for_each("m1 processed, m2 processed, m3 processed, m4 processed").await;
}

#[tokio::test]
async fn once_a_claim_that_commits_counts_though_it_comes_after_the_answer_or_no_answer_comes() {
    let world = World::start().await;
    let app = world.app(async |call: Call| {
        if call.number() == 2 {
            call.handle().await;
            return std::future::pending().await;
        }
        let mut tx = call.begin(LEVELS[0]).await;
        assert!(call.work(&mut tx).await.unwrap());
        tokio::spawn(async {
            tokio::time::sleep(Duration::from_millis(200)).await;
            tx.commit().await
        });
        StatusCode::OK.into_response()
    });
    let app = app.await;
    world.enqueue(1..=3, "'one'").await;
    let push = world.push(&app.url, "--timeout 3s");
    world.wait_for_each_once_in_order(3).await;
    push.wait_for_log("no answer within 3s").await;
    assert_eq!(app.calls().len(), 3);
    world.db.wait_for("select count(*) from inbox.parked union all select count(*) from inbox.delivery", "0\n0").await;
    world.wait_for_status(0, &[]).await;
}

#[tokio::test]
async fn accounted_for_an_error_with_a_committed_claim_is_a_problem_until_it_is_rerun_accepted_or_erased() {
    let (world, http) = (World::start().await, free_port());
    let app = world.app(async |call: Call| {
        let attempt: i64 = call.header("jetbox-attempt").parse().unwrap();
        // The third fails in the ordinary way first, and so is parked when it claims.
        match attempt - i64::from(call.number() == 3) {
            0 => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
            1 => {
                let mut tx = call.begin(LEVELS[0]).await;
                let claim = sqlx::query("select inbox.claim_delivery($1)").bind(call.header("jetbox-delivery"));
                claim.execute(&mut *tx).await.unwrap();
                tx.commit().await.unwrap();
                (
                    [StatusCode::SERVICE_UNAVAILABLE, StatusCode::UNPROCESSABLE_ENTITY][call.number() as usize % 2],
                    "no ledger",
                )
                    .into_response()
            }
            _ => call.handle().await,
        }
    });
    let app = app.await;
    world.enqueue(1..=4, "case when n < 4 then 'one' else 'two' end").await;
    let _push = world.push(&app.url, &format!("--http-addr 127.0.0.1:{http}"));
    world.wait_for_status(1, &["the work of 4 messages may be lost", "no ledger", "--claimed-but-failed"]).await;
    let (code, trace) = world.jetbox("trace m1").await;
    assert!(code == 1 && trace.contains("work may be lost") && trace.contains("failed: HTTP 422"), "{trace}");
    let metrics = reqwest::get(format!("http://127.0.0.1:{http}/metrics")).await.unwrap().text().await.unwrap();
    assert!(metrics.contains(r#"claimed_but_failed_total{queue="orders",consumer="points"} 4"#), "{metrics}");

    assert_eq!(world.jetbox("erase --aggregate Order:two --reason asked --yes").await.0, 0);
    assert_eq!(world.jetbox("consumer rerun points --claimed-but-failed --reason mended").await.0, 2);
    // The inbox has their content.
    world.shop.run("delete from outbox.message").await;
    let (code, text) =
        world.jetbox("consumer rerun points --queue orders --claimed-but-failed --reason mended --yes").await;
    assert!(code == 0 && text.contains("run 3 messages again"), "{text}");
    world.db.wait_for("select string_agg(number::text, ' ' order by id) from effect", "1 2 3").await;
    world.wait_for_status(0, &[]).await;

    world.enqueue(5..=5, "n").await;
    world.wait_for_status(1, &["the work of 1 message may be lost"]).await;
    assert_eq!(world.jetbox("consumer accept points --queue orders --reason 'checked' --yes").await.0, 0);
    world.wait_for_status(0, &[]).await;
    assert_eq!(world.effects().await, "1 2 3");
}

#[tokio::test]
async fn once_a_success_with_no_claim_is_never_sent_again_and_after_a_run_of_those_only_a_rare_probe_is_sent() {
    let (world, mended) = (World::start().await, Arc::new(AtomicBool::new(false)));
    let is_mended = mended.clone();
    let app = world.app(move |call: Call| {
        let is_mended = is_mended.load(SeqCst);
        async move { if is_mended { call.handle().await } else { StatusCode::OK.into_response() } }
    });
    let app = app.await;
    world.enqueue(1..=60, "n").await;
    let _push = world.push(&app.url, "--concurrency 2");
    world.wait_for_status(1, &["HTTP 200 OK, but no claim has committed", "--ack after-call"]).await;
    mended.store(true, SeqCst);
    world.db.wait_for("select count(*) from inbox.message_status", "60").await;
    world.db.wait_for("select count(*) from inbox.parked where not dead or failed_handler is not null", "0").await;
    let dead = world.db.number("select count(*) from inbox.parked").await;
    assert!((5..20).contains(&dead), "{dead} dead letters");
    assert_eq!(app.calls().len(), 60);
}

#[tokio::test]
async fn once_a_success_whose_token_a_crash_has_revoked_is_sent_again() {
    let world = World::start().await;
    let database = world.db.clone();
    let app = world.app(move |call: Call| {
        let database = database.clone();
        async move {
            // What a crash or a failover does to an unlogged table, here only once.
            database.run("delete from inbox.delivery where nextval('effect_id_seq') = 1").await;
            call.handle().await
        }
    });
    let app = app.await;
    world.enqueue(1..=1, "n").await;
    let _push = world.push(&app.url, "--attempts 1");
    world.wait_for_each_once_in_order(1).await;
    assert_eq!(app.calls().len(), 2);
}
