//! What each answer of the application's leads to. The database decides, not the answer.

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::stream;
use jetbox_testkit::{eventually, free_port};
use tokio::net::TcpListener;

use crate::world::{Call, World};

const ATTEMPTS: &str = "select message_id, coalesce(error, answer) from inbox.attempt
    where message_id <> 'm3' order by 1, number";

#[tokio::test]
async fn once_and_order_each_status_has_its_result_and_trace_shows_it() {
    let world = World::start().await;
    let elsewhere = world.app(Call::handle).await;
    let location = elsewhere.url.clone();
    let app = world.app(move |call: Call| {
        let location = location.clone();
        async move {
            match call.number() {
                1 if call.is_first() => (StatusCode::INTERNAL_SERVER_ERROR, "broken\n").into_response(),
                2 => (StatusCode::UNPROCESSABLE_ENTITY, "the amount is \u{1b}[31mnegative").into_response(),
                3 => StatusCode::NOT_IMPLEMENTED.into_response(),
                4 if call.is_first() => (StatusCode::SERVICE_UNAVAILABLE, [("Retry-After", "soon")]).into_response(),
                5 if call.is_first() => (StatusCode::TEMPORARY_REDIRECT, [("Location", location)]).into_response(),
                _ => call.handle().await,
            }
        }
    });
    let app = app.await;
    world.enqueue(1..=5, "n").await;
    world.enqueue(6..=7, "n - 5").await;
    let http = free_port();
    let _push = world.push(&app.url, &format!("--attempts 2 --http-addr 127.0.0.1:{http}"));
    world.wait_for_each("m1 processed, m2 dead, m3 retrying, m4 processed, m5 processed, m6 processed, m7 held").await;

    let expected = [
        "m1|HTTP 500 Internal Server Error: broken",
        "m1|HTTP 204 No Content",
        "m2|HTTP 422 Unprocessable Entity: the amount is \u{1b}[31mnegative",
        "m4|HTTP 503 Service Unavailable",
        "m4|HTTP 204 No Content",
        "m5|HTTP 307 Temporary Redirect: no redirect is followed, so give --to the final URL",
        "m5|HTTP 204 No Content",
    ];
    world.db.wait_for(ATTEMPTS, &expected.join("\n")).await;
    world.db.wait_for("select attempts > 5, strikes from inbox.parked where message_id = 'm3'", "t|0").await;
    assert_eq!(
        world.db.rows("select string_agg(number::text, ' ' order by id) from effect where aggregate = '1'").await,
        "1 6"
    );
    assert!(elsewhere.calls().is_empty());

    let (code, trace) = world.jetbox("trace m1").await;
    assert!(code == 0 && trace.contains("failed: HTTP 500") && trace.contains("succeeded: HTTP 204"), "{trace}");
    let (code, status) = world.jetbox("status").await;
    assert!(code == 1 && status.contains("1 dead letter") && !status.contains('\u{1b}'), "{status}");
    let metrics = reqwest::get(format!("http://127.0.0.1:{http}/metrics")).await.unwrap().text().await.unwrap();
    assert!(metrics.contains(r#"jetbox_consumer_dead_letters_total{queue="orders",consumer="points"} 1"#), "{metrics}");
    assert_eq!(world.jetbox("dlq discard m2 m3 --retrying --reason test --yes").await.0, 0);
    world.db.wait_for("select count(*) from effect where number = 7", "1").await;
    assert_eq!(world.jetbox("audit").await.0, 0);
}

#[tokio::test]
async fn an_answer_that_never_ends_is_read_only_so_far() {
    let world = World::start().await;
    let app = world.app(async |call: Call| {
        let (status, body) = match call.number() {
            1 => (422, Body::from_stream(stream::repeat(Ok::<_, String>([0xff, 0, b'x'].repeat(1000))))),
            _ => (200, Body::from_stream(stream::pending::<Result<String, String>>())),
        };
        (StatusCode::from_u16(status).unwrap(), body).into_response()
    });
    let app = app.await;
    world.enqueue(1..=2, "n").await;
    let _push = world.push(&app.url, "--ack after-call --timeout 1h");
    world.wait_for_each("m1 dead, m2 processed").await;
    assert!(world.db.number("select length(last_error) from inbox.parked").await < 4100);
}

#[tokio::test]
async fn honest_status_a_refused_connection_is_an_outage_that_spends_no_attempt() {
    let (world, port) = (World::start().await, free_port());
    world.enqueue(1..=30, "n % 3").await;
    let push = world.push(&format!("http://user:hunter2@127.0.0.1:{port}/events?key=hunter2"), "--attempts 1");
    let is_named = |(code, status): (i32, String)| {
        assert!(!status.contains("hunter2"));
        code == 1 && status.contains(&format!("cannot connect to http://127.0.0.1:{port}"))
    };
    eventually(true, async || is_named(world.jetbox("status").await)).await;
    assert_eq!(world.db.rows("select count(*) from inbox.message_status").await, "0");

    let app = world.app_on(TcpListener::bind(("127.0.0.1", port)).await.unwrap(), Call::handle);
    world.wait_for_each_once_in_order(30).await;
    assert!(app.calls().iter().all(|call| call.is_first() && call.header("authorization") == "Basic dXNlcjpodW50ZXIy"));
    eventually(0, async || world.jetbox("status").await.0).await;
    assert!(!push.log().contains("hunter2"));
}

#[tokio::test]
async fn a_filter_ignores_the_other_types_and_a_replay_is_not_sent_again() {
    let world = World::start().await;
    let app = world.app(Call::handle).await;
    world.enqueue(1..=1, "n").await;
    let others = "select outbox.enqueue('orders', type, 'Order', '1', n::text, 7, 'm' || n)
                  from unnest('{Viewed, Paid}'::text[], '{2, 3}'::integer[]) m (type, n)";
    world.shop.run(others).await;
    let _push = world.push(&app.url, "--type counted,PAID");
    world.wait_for_each("m1 processed, m2 ignored, m3 processed").await;
    assert_eq!(world.jetbox("replay m1 --reason test --yes").await.0, 0);
    world.shop.wait_for("select count(*) from outbox.replay", "0").await;
    world.enqueue(4..=4, "1").await;
    world.db.wait_for("select count(*) from effect", "3").await;
    assert_eq!(Vec::from_iter(app.calls().iter().map(Call::number)), [1, 3, 4]);
}

#[tokio::test]
async fn an_answer_that_quotes_the_request_leaves_its_secrets_out_of_the_error() {
    let world = World::start().await;
    const QUOTE: &str = "Cannot POST ?key=secret-in-url, with secret-in-header";
    let app = world.app(async |_: Call| (StatusCode::UNPROCESSABLE_ENTITY, QUOTE).into_response()).await;
    world.enqueue(1..=1, "n").await;
    let push = world.push(&format!("{}?key=secret-in-url", app.url), "--header X-Key:secret-in-header");
    world.db.wait_for(ATTEMPTS, "m1|HTTP 422 Unprocessable Entity: Cannot POST ?key=***, with ***").await;
    assert!(!push.log().contains("secret-in"));
}
