//! `--tenant-header`.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use jetbox_runtime::program::CancellationToken;

use crate::world::{Call, World};

/// `tenant` is an SQL expression of the message's number, `n`, which is also its aggregate.
async fn enqueue(world: &World, numbers: &str, tenant: &str) {
    let headers = format!("json_build_object('merchant', ({tenant})::text)");
    let enqueue =
        format!("outbox.enqueue('orders', 'Counted', 'Order', n, n::text, 1, 'm' || n, headers => {headers})");
    world.shop.run(&format!("select count({enqueue}) from generate_series({numbers}) n")).await;
}

#[tokio::test]
async fn isolation_a_410_or_a_429_stops_only_its_tenant() {
    let world = World::start().await;
    let app = world.app(async |call: Call| match call.envelope()["headers"]["merchant"].as_str() {
        Some("gone") => StatusCode::GONE.into_response(),
        Some("busy") => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3600")]).into_response(),
        _ => call.handle().await,
    });
    let app = app.await;
    enqueue(&world, "1, 20", "case when n <= 10 then 'gone' else 'busy' end").await;
    let _push = world.push(&app.url, "--tenant-header Merchant --attempts 1 --concurrency 1");
    world.db.wait_for("select count(last_error), sum(strikes) from inbox.parked", "2|0").await;
    enqueue(&world, "21, 60", "n % 4").await;
    world.wait_for_each_once_in_order(40).await;
    assert_eq!(app.calls().len(), 42);
    assert_eq!(world.db.rows("select paused_at is null from inbox.consumer").await, "t");
}

#[tokio::test]
async fn isolation_a_quick_tenant_whose_requests_begin_to_hang_leaves_a_request_to_the_others() {
    let (world, released) = (World::start().await, CancellationToken::new());
    let gate = released.clone();
    let app = world.app(move |call: Call| {
        let gate = gate.clone();
        async move {
            if (301..=400).contains(&call.number()) {
                gate.cancelled().await;
            }
            call.handle().await
        }
    });
    let app = app.await;
    let _push = world.push(&app.url, "--tenant-header merchant --timeout 1h --concurrency 4");
    enqueue(&world, "1, 300", "'big'").await;
    world.wait_for_each_once_in_order(300).await;
    enqueue(&world, "301, 400", "'big'").await;
    app.wait_for_calls(303).await;
    enqueue(&world, "401, 420", "n").await;
    world.wait_for_each_once_in_order(320).await;
    released.cancel();
    world.wait_for_each_once_in_order(420).await;
}

#[tokio::test]
async fn a_header_that_no_message_can_have_is_refused() {
    let world = World::start().await;
    let mut push = world.push(&world.app(Call::handle).await.url, "--tenant-header merchant:");
    assert!(!push.exit().await.success());
    assert!(push.log().contains(r#"no message can have the tenant header "merchant:""#), "{}", push.log());
}
