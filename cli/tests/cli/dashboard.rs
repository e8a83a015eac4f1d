//! The dashboard over plain HTTP. The examples' tests drive it in a browser.

use std::sync::atomic::Ordering;

use crate::served::{Served, answer};
use crate::world::World;

#[tokio::test]
async fn changes_need_the_flag_and_a_form_of_its_own_and_a_group_is_confirmed_first() {
    let (world, _relay, _consumer) = World::with_every_state().await;
    world.fixed.store(true, Ordering::SeqCst);
    let one = "queue=orders&consumer=points&id=dead";
    let read_only = Served::start(&world, "").await;
    assert!(!read_only.wait_for("/dead", "Read-only").await.contains("<form class=\"change\""));
    assert_eq!(answer(read_only.post(one, "action=retry&reason=x&key=")).await.0, 403);
    assert_eq!(answer(read_only.get("/").header("host", "rebound.example")).await.0, 403);

    let served = Served::start(&world, "--allow-changes").await;
    let page = served.wait_for("/dead", "account # is closed").await;
    let key = &page.split("name=\"key\" value=\"").nth(1).unwrap()[..36];
    assert_eq!(answer(served.post(one, "action=retry&reason=x&key=guess")).await.0, 403);
    assert_eq!(
        answer(served.post(one, &format!("action=retry&reason=x&key={key}")).header("sec-fetch-site", "cross-site"))
            .await
            .0,
        403
    );
    assert_eq!(answer(served.post("queue=orders", &format!("reason=x&key={key}"))).await.0, 400);
    let (group, form) =
        ("queue=orders&consumer=points&pattern=account+%23+is+closed", format!("action=retry&reason=opened&key={key}"));
    let question = answer(served.post(group, &form)).await.1;
    assert!(question.contains("Retry 2 messages?"));
    assert!(answer(served.post(one, &form.replace("retry", "discard"))).await.1.contains("It releases 1 held message"));
    assert_eq!(world.points.number("select count(*) from inbox.action where actor <> 'kim'").await, 0);

    let change = &question.split("/change?id=").nth(1).unwrap()[..36];
    let confirm = served.client.post(format!("{}/change?id={change}", served.url)).body(format!("key={key}"));
    let done = answer(confirm.header("content-type", "application/x-www-form-urlencoded")).await.1;
    assert!(done.contains("Retried 2 messages"), "{done}");
    served.wait_for("/trace?id=ord-dead", "Done: 2 messages processed").await;
    assert_eq!(
        world.points.rows("select distinct actor, reason from inbox.action where action = 'retry'").await,
        "dashboard|opened"
    );
}

#[tokio::test]
async fn any_address_but_loopback_needs_a_token() {
    let world = World::start().await;
    world.jetbox("dashboard --http-addr 0.0.0.0:0").await.says(2, &["needs --token"]);
    world.jetbox("dashboard --http-addr 127.0.0.1:0 --token short").await.says(2, &["at least 16 characters"]);
    let token = "0123456789abcdef";
    let served = Served::start(&world, &format!("--token {token}")).await;
    for path in ["/", "/metrics", "/trace?id=1"] {
        assert_eq!(answer(served.get(path)).await.0, 401);
        assert_eq!(answer(served.get(path).bearer_auth("0123456789abcdeX")).await.0, 401);
        assert_eq!(answer(served.get(path).bearer_auth(token)).await.0, 200);
        assert_eq!(answer(served.get(path).basic_auth("sam", Some(token))).await.0, 200);
    }
}

#[tokio::test]
async fn it_has_empty_and_error_states_and_recovers() {
    let mut world = World::start().await;
    world.shop.run("delete from outbox.queue").await;
    let served = Served::start(&world, "--refresh 100ms").await;
    served.wait_for("/", "There are no queues yet").await;
    served.wait_for("/dead", "No dead letters").await;
    world.postgres.kill();
    assert!(!served.wait_for("/", "could not be read").await.contains(world.postgres.password()));
    served.wait_for("/metrics", "jetbox_dashboard_up 0").await;
    world.postgres.restart().await;
    served.wait_for("/metrics", "jetbox_dashboard_up 1").await;
}

#[tokio::test]
async fn many_viewers_cost_the_databases_no_more_than_one() {
    let (world, relay, consumer) = World::with_every_state().await;
    relay.stop().await;
    consumer.stop().await;
    let served = Served::start(&world, "--refresh 1h").await;
    let pages =
        [("/", "problems to look at"), ("/trace?id=ord-dead", "Stuck"), ("/dead", "is closed"), ("/metrics", "_up 1")];
    for (path, text) in pages {
        served.wait_for(path, text).await;
    }
    let last_query = "select max(query_start) from pg_stat_activity where application_name = 'jetbox-cli'";
    let before = world.shop.rows(last_query).await;
    let viewers = (0..50).flat_map(|_| pages).map(|(path, text)| served.wait_for(path, text));
    futures_util::future::join_all(viewers).await;
    assert!(!before.is_empty() && world.shop.rows(last_query).await == before);
}

#[tokio::test]
async fn it_leaves_a_standby_once_the_primary_is_back() {
    let mut world = World::start().await;
    let standby = world.postgres.standby(&[], &[]).await;
    let [primary, other] = [world.postgres.port(), standby.port()].map(|port| format!("127.0.0.1:{port}"));
    let mut command = world.command("dashboard --refresh 100ms");
    command.env("DATABASE_URL", world.shop.url().replace(&primary, &format!("{primary},{other}")));
    command.env_remove("JETBOX_INBOX_URL");
    world.postgres.kill();
    let served = Served::run(command).await;
    served.wait_for("/", "its server is a standby").await;
    world.postgres.restart().await;
    let page = served.wait_for("/", r##"to look at: <a href="#relay-no-relay">"##).await;
    assert!(!page.contains("standby"), "{page}");
}
