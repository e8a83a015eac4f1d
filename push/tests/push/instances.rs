//! Several sidecars, and the limits on each.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::serve::ListenerExt;
use jetbox_testkit::free_port;
use tokio::net::TcpListener;

use crate::world::{Call, World};

#[tokio::test(flavor = "multi_thread")]
async fn once_and_order_two_sidecars_share_the_work_and_keep_to_their_concurrency_on_few_connections() {
    let world = World::start().await;
    let (mut sidecars, mut apps) = (Vec::new(), Vec::new());
    for _ in 0..2 {
        let (running, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let connections = Arc::new(Mutex::new(HashSet::new()));
        let (seen, highest) = (connections.clone(), peak.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let listener = listener.tap_io(move |socket| _ = seen.lock().unwrap().insert(socket.peer_addr().unwrap()));
        let app = world.app_on(listener, move |call: Call| {
            let (running, highest) = (running.clone(), highest.clone());
            async move {
                highest.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                let answer = call.handle().await;
                running.fetch_sub(1, SeqCst);
                answer
            }
        });
        sidecars.push(world.push(&app.url, "--concurrency 3"));
        apps.push((app, peak, connections));
    }
    world.db.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    world.enqueue(1..=2000, "n % 200").await;
    world.db.wait_for("select count(*) > 1200 from effect", "t").await;
    assert!(sidecars[0].terminate().await.success());
    world.wait_for_each_once_in_order(2000).await;
    assert_eq!(apps.iter().map(|(app, ..)| app.calls().len()).sum::<usize>(), 2000, "a handover repeats no request");
    for (app, peak, connections) in apps {
        assert!(app.calls().len() > 100 && (2..=3).contains(&peak.load(SeqCst)));
        assert!(connections.lock().unwrap().len() < 30);
    }
}

#[tokio::test]
async fn progress_a_sidecar_whose_application_is_down_hands_its_partitions_to_the_others() {
    let world = World::start().await;
    let app = world.app(Call::handle).await;
    let flags = "--lease 2s --attempts 1";
    let _sidecars = [world.push(&format!("http://127.0.0.1:{}/", free_port()), flags), world.push(&app.url, flags)];
    world.db.wait_for("select count(distinct owner) from inbox.partition", "2").await;
    world.enqueue(1..=40, "n % 10").await;
    world.wait_for_each_once_in_order(40).await;
    assert_eq!(world.db.number("select count(*) from inbox.attempt").await, 0);
}

#[tokio::test]
async fn a_rate_limit_spaces_the_requests() {
    let world = World::start().await;
    let app = world.app(Call::handle).await;
    world.enqueue(1..=6, "n").await;
    let (began, _push) = (std::time::Instant::now(), world.push(&app.url, "--rate-limit 2/s"));
    world.wait_for_each_once_in_order(6).await;
    // A lower bound, which no slow machine can break.
    assert!(began.elapsed() > Duration::from_millis(2400));
}
