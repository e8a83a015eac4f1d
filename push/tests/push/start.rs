//! What waiting cannot fix ends the sidecar at its start, with the cause.

use std::process::Command;

use jetbox_testkit::{Process, Sandbox};

use crate::world::{Call, World, logged_in};

const URL: &str = "http://127.0.0.1:9/events";

async fn assert_refuses(command: Command, cause: &str) {
    let mut push = Process::start(command);
    assert!(!push.exit().await.success());
    assert!(push.log().contains(cause) && !push.log().contains("hunter2"), "{cause}: {}", push.log());
}

#[tokio::test]
async fn a_bad_target_or_flag_is_named_and_no_secret_is_shown() {
    let (world, folder) = (World::start().await, Sandbox::new("secrets"));
    let file = |name: &str, text: &str| folder.write(name, text).display().to_string();
    for (to, flags, cause) in [
        ("localhost:8080/hunter2", String::new(), "--to must be like http://"),
        ("127.0.0.1:8080/hunter2", String::new(), "--to must be like http://"),
        ("http://user:hunter2@host:99999/", String::new(), "invalid port"),
        ("nats://user:hunter2@host", String::new(), "--to takes a subject"),
        ("nats:shop.>", String::new(), "no wildcard"),
        ("nats:shop.{id}", String::new(), "no placeholder but {type}"),
        ("nats:outbox.orders.0.{type}", String::new(), "a word of its own"),
        ("nats:{type}", String::new(), "a word of its own"),
        ("nats:shop.all", "--ack after-commit".into(), "cannot claim"),
        (URL, "--header hunter2".into(), "--header number 1 is not like"),
        (URL, "--header Jetbox-Delivery:hunter2".into(), "cannot set jetbox-delivery"),
        (URL, "--type Order*".into(), "no wildcard"),
        (URL, "--start tomorrow".into(), "give beginning, now or a time"),
        (URL, "--concurrency 0".into(), "concurrency must be 1 to 1000"),
        (URL, format!("--webhook-secret-file {}", file("short", "whsec_hunter2")), "secret number 1 is not"),
        (URL, format!("--webhook-secret-file {}", file("empty", "\n")), "holds no secret"),
        ("https://127.0.0.1:9/", format!("--ca {}", file("ca", "hunter2")), "holds no certificate"),
    ] {
        assert_refuses(world.push_command("sidecar", to, &flags), cause).await;
    }
    assert_eq!(world.db.number("select count(*) from inbox.consumer").await, 0);
}

#[tokio::test]
async fn a_missing_inbox_or_grant_is_named_with_what_to_run() {
    let world = World::start().await;
    let mut command = world.push_command("sidecar", URL, "");
    command.env("DATABASE_URL", logged_in(&world.shop, "sidecar"));
    assert_refuses(command, "run `jetbox migrate --inbox`").await;

    world.db.run("create role nobody login password 'pw'; revoke pg_signal_backend from sidecar").await;
    for role in ["nobody", "app"] {
        assert_refuses(world.push_command(role, URL, ""), "inbox.grant_access('ROLE', 'consumer')").await;
    }
    assert_refuses(world.push_command("sidecar", URL, ""), "grant pg_signal_backend").await;
    world.push(URL, "--ack after-call").wait_for_log("consumer started").await;
}

#[tokio::test]
async fn a_contract_file_is_recorded_and_decides_what_is_sent() {
    let (world, folder) = (World::start().await, Sandbox::new("contracts"));
    let flag = |text: &str| format!("--contract {}", folder.write("contract.json", text).display());
    for (text, cause) in [
        ("[", "contract.json: EOF while parsing"),
        (r#"{"queue": "refunds", "events": []}"#, r#"it is for queue "refunds""#),
        (r#"{"queue": "orders", "consumer": "mail", "events": []}"#, r#"it is for consumer "mail""#),
        (r#"{"queue": "orders", "events": []}"#, "it reads no event"),
    ] {
        assert_refuses(world.push_command("sidecar", URL, &flag(text)), cause).await;
    }

    let enqueue = "select outbox.enqueue('orders', type, 'Order', n::text, n::text, version, 'm' || n)
        from (values (1, 'Counted', 1), (2, 'Counted', 2), (3, 'Noise', 1)) m (n, type, version)";
    world.shop.run(enqueue).await;
    let contract = r#"{"queue": "orders", "ignores": ["Noise"],
        "events": [{"eventType": "Counted", "eventVersion": 1, "schema": {"type": "integer"}}]}"#;
    let app = world.app(Call::handle).await;
    let _push = world.push(&app.url, &flag(contract));
    world.wait_for_each("m1 processed, m2 retrying, m3 ignored").await;
    let recorded = "select contract ->> 'consumer', contract #>> '{events,0,schema,type}' from inbox.consumer";
    assert_eq!(world.db.rows(recorded).await, "points|integer");
}
