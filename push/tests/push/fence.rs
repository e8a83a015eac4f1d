//! A request that outlives its timeout, its attempt or its lease cannot claim, at any isolation level.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jetbox_testkit::{Database, Process};
use tokio::sync::Semaphore;

use crate::world::{Call, LEVELS, World, logged_in};

/// The first message of each aggregate is numbered 0, 1 or 2, for the level that it is handled at.
fn level(call: &Call) -> Option<&'static str> {
    LEVELS.get(call.number() as usize).copied()
}

/// Each of the first messages has taken its snapshot, and now tries to claim and commit.
async fn assert_late_claims_fail(late: Vec<(Call, sqlx::PgTransaction<'static>)>) {
    assert_eq!(late.len(), 3);
    for (call, mut tx) in late {
        match call.work(&mut tx).await {
            Ok(is_claimed) => assert!(!is_claimed && call.number() == 0),
            Err(error) => assert!(error.to_string().contains("could not serialize") && call.number() > 0, "{error}"),
        }
        let _ = tx.commit().await;
        assert!(!call.work(&mut call.begin(LEVELS[0]).await).await.unwrap(), "nor in a transaction of its own");
    }
}

/// An application whose first attempts at the first messages never answer, and hand their transactions to the test.
async fn stalling(world: &World) -> (String, tokio::sync::mpsc::Receiver<(Call, sqlx::PgTransaction<'static>)>) {
    let (stalled, receiver) = tokio::sync::mpsc::channel(3);
    let stalls = Arc::new(Semaphore::new(3));
    let app = world.app(move |call: Call| {
        let (stalled, stalls) = (stalled.clone(), stalls.clone());
        async move {
            let Some(level) = level(&call) else { return call.handle().await };
            let Ok(_stall) = stalls.try_acquire() else { return StatusCode::UNPROCESSABLE_ENTITY.into_response() };
            stalled.send((call.clone(), call.begin(level).await)).await.unwrap();
            std::future::pending().await
        }
    });
    (app.await.url, receiver)
}

async fn three<T>(receiver: &mut tokio::sync::mpsc::Receiver<T>) -> Vec<T> {
    let mut all = Vec::new();
    while all.len() < 3 {
        all.push(jetbox_testkit::in_time(receiver.recv()).await.unwrap());
    }
    all
}

const OVERTAKEN: &str = "m0 dead, m1 dead, m2 dead, m3 processed, m4 processed, m5 processed";

#[tokio::test]
async fn order_a_request_cannot_claim_after_its_timeout() {
    let world = World::start().await;
    let (url, mut stalled) = stalling(&world).await;
    world.enqueue(0..=5, "n % 3").await;
    let _push = world.push(&url, "--timeout 3s --attempts 1 --order past-dead-letters");
    let late = three(&mut stalled).await;
    world.wait_for_each(OVERTAKEN).await;
    assert_late_claims_fail(late).await;
    world.wait_for_each_once_in_order(3).await;
}

#[tokio::test]
async fn order_a_request_cannot_claim_after_a_takeover_from_a_frozen_sidecar() {
    let world = World::start().await;
    let (url, mut stalled) = stalling(&world).await;
    world.enqueue(0..=5, "n % 3").await;
    let flags = "--timeout 1h --lease 2s --order past-dead-letters";
    let mut frozen = world.push(&url, flags);
    let late = three(&mut stalled).await;
    frozen.freeze();
    let _successor = world.push(&url, flags);
    world.wait_for_each(OVERTAKEN).await;
    assert_late_claims_fail(late).await;
    frozen.thaw();
    world.db.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    world.wait_for_each_once_in_order(3).await;
}

#[tokio::test]
async fn once_a_request_cannot_claim_what_an_operator_has_discarded_meanwhile() {
    let world = World::start().await;
    let app = world.app(async |call: Call| match call.is_first() {
        true => StatusCode::BAD_GATEWAY.into_response(),
        false => std::future::pending().await,
    });
    let app = app.await;
    world.enqueue(1..=1, "n").await;
    let _push = world.push(&app.url, "--timeout 1h");
    let running = app.wait_for_calls(2).await.remove(1);
    assert_eq!(world.jetbox("dlq discard m1 --retrying --reason test --yes").await.0, 0);
    assert_eq!(running.handle().await.status(), 204);
    world.wait_for_each("m1 discarded").await;
    assert_eq!(world.effects().await, "");
}

#[tokio::test]
async fn progress_a_claim_that_hangs_is_ended_whether_it_is_idle_or_busy() {
    let world = World::start().await;
    let app = world.app(async |call: Call| {
        if call.number() >= 6 || !call.is_first() {
            return call.handle().await;
        }
        let mut tx = call.begin(LEVELS[call.number() as usize % 3]).await;
        assert!(call.work(&mut tx).await.unwrap());
        if call.number() < 3 {
            sqlx::query("select pg_sleep(3600)").execute(&mut *tx).await.unwrap_err();
        }
        std::future::pending().await
    });
    let app = app.await;
    world.enqueue(0..=11, "n % 6").await;
    // The application's own role may end its sessions.
    world.db.run("select inbox.grant_access('app', 'consumer')").await;
    let _push = Process::start(world.push_command("app", &app.url, "--timeout 3s"));
    world.wait_for_each_once_in_order(12).await;
    assert_eq!(world.db.number("select count(*) from inbox.attempt where error = 'no answer within 3s'").await, 6);
}

#[tokio::test]
async fn progress_an_idle_claim_ends_with_no_sidecar_running() {
    let world = World::start().await;
    let app = world.app(async |_| std::future::pending().await).await;
    world.enqueue(1..=1, "n").await;
    let mut push = world.push(&app.url, "--timeout 3s");
    let call = app.wait_for_calls(1).await.remove(0);
    push.kill();
    let mut tx = call.begin(LEVELS[0]).await;
    assert!(call.work(&mut tx).await.unwrap());
    world
        .db
        .wait_for("select count(*) from pg_stat_activity where usename = 'app' and xact_start is not null", "0")
        .await;
    assert!(tx.commit().await.is_err());
}

#[tokio::test]
async fn isolation_a_claim_that_cannot_be_ended_holds_only_its_aggregate_and_never_dies() {
    let world = World::start().await;
    let app = world.app(async |call: Call| match call.number() {
        1 => std::future::pending().await,
        _ => call.handle().await,
    });
    let app = app.await;
    world.enqueue(1..=2, "'hung'").await;
    let _push = world.push(&app.url, "--timeout 2s --attempts 1 --order past-dead-letters");
    let call = app.wait_for_calls(1).await.remove(0);
    // Only a superuser can end a superuser's session.
    let mut tx = world.db.pool().begin().await.unwrap();
    assert!(call.work(&mut tx).await.unwrap());
    sqlx::query("set local idle_in_transaction_session_timeout = 0").execute(&mut *tx).await.unwrap();
    world.db.wait_for("select count(*) > 1 from inbox.attempt where error like '%could not be ended: %'", "t").await;

    world.enqueue(3..=20, "n").await;
    world.db.wait_for("select count(*) from effect", "18").await;
    assert_eq!(
        world.db.rows("select status from inbox.message_status where aggregate_id = 'hung' order by 1").await,
        "held\nretrying"
    );
    tx.commit().await.unwrap();
    world.wait_for_each_once_in_order(20).await;
    assert_eq!(app.calls().len(), 20);
}

#[tokio::test]
async fn the_application_can_only_claim_and_only_with_a_genuine_token() {
    let world = World::start().await;
    let app = world.app(async |_| std::future::pending().await).await;
    world.enqueue(1..=1, "n").await;
    let _push = world.push(&app.url, "--timeout 1h");
    let token = app.wait_for_calls(1).await[0].header("jetbox-delivery").to_owned();
    let other = world.postgres.inbox("other").await;
    let flipped =
        |at: usize| format!("'{}{}{}'", &token[..at], if &token[at..=at] == "0" { 1 } else { 0 }, &token[at + 1..]);
    let stored = world.db.rows("select quote_literal(key) from inbox.delivery").await;
    for forged in [flipped(0), flipped(token.len() - 1), stored, "''".into(), "null".into(), "'m1'".into()] {
        let refusal = world.app_db.refusal(&format!("select inbox.claim_delivery({forged})")).await;
        assert!(refusal.contains("no delivery token of database points"), "{refusal}");
    }
    let claim = format!("select inbox.claim_delivery('{token}')");
    assert!(other.refusal(&claim).await.contains("no delivery token of database other"));
    assert!(Database::at(&logged_in(&world.db, "sidecar")).refusal(&claim).await.starts_with("permission denied"));
    for sql in ["select from inbox.delivery", "select from inbox.parked", "select inbox.revoke_tokens(null)"] {
        assert!(world.app_db.refusal(sql).await.starts_with("permission denied"), "{sql}");
    }
    let call = app.calls().remove(0);
    let mut tx = call.begin(LEVELS[0]).await;
    assert_eq!([call.work(&mut tx).await.unwrap(), call.work(&mut tx).await.unwrap()], [true, false]);
}

#[tokio::test]
async fn once_no_request_of_a_killed_sidecar_takes_effect_after_a_pause_has_returned() {
    let world = World::start().await;
    let stalls = Arc::new(Semaphore::new(5));
    let app = world.app(move |call: Call| {
        let stall = stalls.clone().try_acquire_owned();
        async move { if stall.is_ok() { std::future::pending().await } else { call.handle().await } }
    });
    let app = app.await;
    world.enqueue(1..=5, "n").await;
    let mut push = world.push(&app.url, "--timeout 1h --lease 2s");
    let waiting = app.wait_for_calls(5).await;
    push.kill();
    // One has claimed, and the pause must wait for it.
    let mut open = waiting[0].begin(LEVELS[0]).await;
    assert!(waiting[0].work(&mut open).await.unwrap());
    let commit = async {
        world.db.wait_for("select count(*) from inbox.delivery", "1").await;
        let is_pausing = "select count(*) > 0 from pg_stat_activity where application_name = 'jetbox-cli'";
        assert_eq!(world.db.rows(is_pausing).await, "t");
        open.commit().await.unwrap();
    };
    assert_eq!(tokio::join!(world.jetbox("consumer pause points --reason rebuild"), commit).0.0, 0);
    world.db.run("truncate effect").await;
    for call in waiting {
        assert_eq!(call.handle().await.status(), 204);
    }
    assert_eq!(world.effects().await, "");

    for job in ["reset", "resume"] {
        assert_eq!(world.jetbox(&format!("consumer {job} points --reason rebuild --yes")).await.0, 0);
    }
    push.restart();
    world.wait_for_each_once_in_order(5).await;
}
