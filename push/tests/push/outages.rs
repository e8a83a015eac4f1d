//! A target that throttles, is badly deployed, is down, or has one broken replica costs good messages nothing.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use axum::response::IntoResponse;

use crate::world::{App, Call, World};

/// It answers `status` to everything until the switch is turned off.
async fn broken(world: &World, status: StatusCode) -> (App, Arc<AtomicBool>) {
    let switch = Arc::new(AtomicBool::new(true));
    let is_broken = switch.clone();
    let app = world.app(move |call: Call| {
        let is_broken = is_broken.load(SeqCst);
        async move { if is_broken { status.into_response() } else { call.handle().await } }
    });
    (app.await, switch)
}

#[tokio::test]
async fn progress_a_target_that_throttles_gets_its_rest_and_every_message() {
    let (world, window) = (World::start().await, Arc::new(Mutex::new((Instant::now(), 0))));
    let app = world.app(move |call: Call| {
        let (since, taken) = &mut *window.lock().unwrap();
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *taken) = (Instant::now(), 0);
        }
        *taken += 1;
        let is_over = *taken > 10;
        async move {
            if is_over {
                (StatusCode::TOO_MANY_REQUESTS, [("Retry-After", "1")]).into_response()
            } else {
                call.handle().await
            }
        }
    });
    let app = app.await;
    world.enqueue(1..=60, "n % 30").await;
    let _push = world.push(&app.url, "--attempts 1 --concurrency 3");
    world.wait_for_each_once_in_order(60).await;
    // Only the requests that are under way when a back-off begins are refused.
    assert!((61..=60 + 6 * 3 * 2).contains(&app.calls().len()), "{} requests", app.calls().len());
}

#[tokio::test]
async fn a_long_rest_holds_for_every_message_and_is_named() {
    let world = World::start().await;
    let app = world.app(async |_| (StatusCode::SERVICE_UNAVAILABLE, [("Retry-After", "3600")]).into_response()).await;
    world.enqueue(1..=1, "n").await;
    let _push = world.push(&app.url, "--attempts 1 --ack after-call");
    world.db.wait_for("select strikes, due_at > now() + '59 min' from inbox.parked", "0|t").await;
    world.enqueue(2..=20, "n").await;
    world.wait_for_status(1, &["asked for a back-off of 3600 s: HTTP 503"]).await;
    world.shop.wait_for("select backlog from outbox.consumer", "19").await;
    assert_eq!(app.calls().len(), 1);
}

#[tokio::test]
async fn progress_the_dead_letters_of_a_bad_deploy_run_by_themselves_once_it_is_rolled_back() {
    let world = World::start().await;
    let (app, is_broken) = broken(&world, StatusCode::UNPROCESSABLE_ENTITY).await;
    world.enqueue(1..=150, "n % 50").await;
    let mut push = world.push(&app.url, "");
    world.wait_for_status(1, &["50 dead letters", "another try comes for 50 of them"]).await;
    // The sidecar restarts with the application, and no new message comes to show that it works.
    assert!(push.terminate().await.success());
    is_broken.store(false, SeqCst);
    push.restart();
    world.wait_for_each_once_in_order(150).await;
    world.wait_for_status(0, &[]).await;
}

#[tokio::test]
async fn progress_a_lone_message_that_has_died_while_its_target_was_down_runs_once_it_is_back() {
    let world = World::start().await;
    let (app, is_broken) = broken(&world, StatusCode::BAD_GATEWAY).await;
    world.enqueue(1..=2, "'one'").await;
    let _push = world.push(&app.url, "--attempts 2");
    world.wait_for_each("m1 dead, m2 held").await;
    is_broken.store(false, SeqCst);
    world.wait_for_each_once_in_order(2).await;
}

#[tokio::test]
async fn progress_a_sidecar_whose_proxy_refuses_everything_hands_its_partitions_over() {
    let world = World::start().await;
    let (sound, (proxy, _)) = (world.app(Call::handle).await, broken(&world, StatusCode::SERVICE_UNAVAILABLE).await);
    let _sidecars = [&proxy, &sound].map(|app| world.push(&app.url, "--lease 2s --attempts 3"));
    world.db.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    world.enqueue(1..=80, "n % 40").await;
    world.wait_for_each_once_in_order(80).await;
    assert!(!proxy.calls().is_empty());
    world.wait_for_status(0, &[]).await;
}

#[tokio::test]
async fn a_target_that_is_gone_pauses_the_consumer_until_an_operator_resumes_it() {
    let world = World::start().await;
    let (app, is_gone) = broken(&world, StatusCode::GONE).await;
    world.enqueue(1..=20, "n").await;
    let _push = world.push(&app.url, "--attempts 1 --concurrency 1");
    world.wait_for_status(1, &["consumer points is paused", "the target is gone: HTTP 410"]).await;
    world.db.wait_for("select count(owner) from inbox.partition", "0").await;
    assert_eq!(app.calls().len(), 1);
    is_gone.store(false, SeqCst);
    assert_eq!(world.jetbox("consumer resume points --reason back").await.0, 0);
    world.wait_for_each_once_in_order(20).await;
}

#[tokio::test]
async fn honest_status_a_trace_says_that_a_message_was_not_sent_to_a_target_that_refuses_connections() {
    let world = World::start().await;
    let _push = world.push(&format!("http://127.0.0.1:{}/events", jetbox_testkit::free_port()), "");
    world.enqueue(1..=20, "n").await;
    world.wait_for_status(1, &["has failed for every message"]).await;
    for number in 1..=20 {
        let (code, trace) = world.jetbox(&format!("trace m{number}")).await;
        let summary = trace.lines().next().unwrap();
        assert!(
            code == 1
                && summary.contains("not sent: ")
                && summary.contains("refused")
                && !summary.contains("delivered"),
            "{trace}"
        );
    }
    let (code, audit) = world.jetbox("audit").await;
    assert!(code == 1 && audit.contains("20 of 20 messages are stuck") && audit.contains("refused"), "{audit}");
}

#[tokio::test]
async fn honest_status_a_finding_quotes_the_targets_present_answer() {
    let (world, is_missing) = (World::start().await, Arc::new(AtomicBool::new(true)));
    let switch = is_missing.clone();
    let app = world.app(move |_| {
        let status = if switch.load(SeqCst) { StatusCode::NOT_FOUND } else { StatusCode::UNPROCESSABLE_ENTITY };
        async move { status.into_response() }
    });
    let _push = world.push(&app.await.url, "");
    world.enqueue(1..=20, "n").await;
    world.wait_for_status(1, &["HTTP 404"]).await;
    is_missing.store(false, SeqCst);
    jetbox_testkit::eventually(None, async || {
        let text = world.jetbox("status").await.1;
        let findings = String::from_iter(text.lines().filter(|line| line.contains("problem:")));
        (!findings.contains("HTTP 422") || findings.contains("HTTP 404")).then_some(text)
    })
    .await;
}
