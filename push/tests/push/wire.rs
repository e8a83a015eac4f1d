//! What a request carries, and which answers are understood.

use std::collections::HashSet;

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::StreamExt;
use jetbox_testkit::{Database, Process, Sandbox};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::world::{Call, World};

#[tokio::test]
async fn once_different_events_never_share_an_idempotency_key() {
    let (world, folder) = (World::start().await, Sandbox::new("secret"));
    let app = world.app(async |call: Call| {
        [StatusCode::OK, StatusCode::UNPROCESSABLE_ENTITY][usize::from(call.number() == 1)].into_response()
    });
    let app = app.await;
    let secret = folder.write("secret", "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=");
    let flags = format!("--ack after-call --webhook-secret-file {}", secret.display());
    let enqueue = async |shop: &Database, payload: u32| {
        shop.run(&format!("select outbox.enqueue('orders', 'Counted', 'Order', '1', '{payload}', 1, 'paid-1')")).await;
    };
    let _push = world.push(&app.url, &flags);
    enqueue(&world.shop, 1).await;
    world.wait_for_each("paid-1 dead").await;
    assert_eq!(world.jetbox("dlq retry paid-1 --payload 2 --reason typo").await.0, 0);
    world.wait_for_each("paid-1 processed").await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    enqueue(&world.shop, 3).await;
    app.wait_for_calls(3).await;

    let (acme, inbox) = (world.postgres.outbox("acme").await, world.postgres.inbox("acme_points").await);
    acme.run("select outbox.create_queue('orders')").await;
    let mut push = world.push_command("sidecar", &app.url, &format!("{flags} --namespace acme"));
    push.env("DATABASE_URL", inbox.url());
    let _running = (world.relay_in("acme", &acme), Process::start(push));
    enqueue(&acme, 4).await;

    let calls = app.wait_for_calls(4).await;
    assert_eq!(Vec::from_iter(calls.iter().map(Call::number)), [1, 2, 3, 4]);
    for name in ["idempotency-key", "webhook-id"] {
        assert_eq!(HashSet::<_>::from_iter(calls.iter().map(|call| call.header(name))).len(), 4, "{name}");
    }
    assert_eq!(
        [0, 3].map(|at| calls[at].header("idempotency-key")),
        ["points:orders:paid-1", "acme/points:orders:paid-1"]
    );
}

#[tokio::test]
async fn once_an_answer_with_odd_or_many_headers_counts() {
    let (world, listener) = (World::start().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    world.enqueue(1..=4, "'one'").await;
    let _push = world.push(&format!("http://{}/", listener.local_addr().unwrap()), "--ack after-call --attempts 1");
    let many: String = (0..1000).map(|number| format!("X-{number}: a\r\n")).collect();
    for headers in ["X-Folded: a\r\n b\r\n", "X-Spaced : a\r\n", "X(Odd): a\r\n", &many] {
        let (mut socket, mut head) =
            (BufReader::new(jetbox_testkit::in_time(listener.accept()).await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(socket.read_line(&mut head).await.unwrap() > 0);
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        socket.read_exact(&mut vec![0; length]).await.unwrap();
        let answer = format!("HTTP/1.1 200 OK\r\n{headers}Connection: close\r\nContent-Length: 0\r\n\r\n");
        socket.write_all(answer.as_bytes()).await.unwrap();
    }
    world.wait_for_each("m1 processed, m2 processed, m3 processed, m4 processed").await;
}

/// A NATS 2.10 cluster answers a retry so, after it has refused the first try for a full stream.
#[tokio::test]
async fn a_subject_whose_stream_is_full_or_confirms_without_a_sequence_has_not_stored_the_message() {
    let world = World::start().await;
    let client = async_nats::connect(world.nats.url()).await.unwrap();
    let mut publishes = client.subscribe("shop.all").await.unwrap();
    client.flush().await.unwrap();
    world.enqueue(1..=1, "n").await;
    let _push = world.push("nats:shop.all", "--attempts 1");
    for answer in [
        r#"{"error": {"code": 503, "err_code": 10077, "description": "maximum messages exceeded"}, "stream": "shop", "seq": 0}"#,
        r#"{"stream": "shop", "seq": 0, "duplicate": true}"#,
        r#"{"stream": "shop", "seq": 6}"#,
    ] {
        let publish = jetbox_testkit::in_time(publishes.next()).await.unwrap();
        assert_eq!(world.db.number("select count(*) from inbox.message_status").await, 0);
        client.publish(publish.reply.unwrap(), answer.into()).await.unwrap();
    }
    world.wait_for_each("m1 processed").await;
}

#[tokio::test]
async fn honest_status_a_misspelt_type_is_named() {
    let world = World::start().await;
    let app = world.app(Call::handle).await;
    world.enqueue(1..=3, "n").await;
    let mut push = world.push(&app.url, "--type Cuonted");
    world
        .wait_for_status(1, &["takes Cuonted, which has not come lately, and ignores Counted", "--rerun-ignored"])
        .await;
    push.terminate().await;
    let mut push = world.push(&app.url, "--type Paid");
    world.wait_for_status(0, &["has ignored all of its latest messages: it takes Paid, and they were Counted"]).await;
    push.terminate().await;

    let _push = world.push(&app.url, "--type counted");
    world.db.wait_for("select contract -> 'takes' ->> 0 from inbox.instance", "counted").await;
    assert_eq!(world.jetbox("replay --rewind points --rerun-ignored --reason typo --yes").await.0, 0);
    world.wait_for_each_once_in_order(3).await;
    assert!(!world.jetbox("status").await.1.contains("misspelt"));
}

#[tokio::test]
async fn cloudevents_headers_have_names_that_servers_keep_or_are_refused_with_the_cause() {
    let world = World::start().await;
    let app = world.app(async |call: Call| match call.headers.values().any(|value| value.len() > 8190) {
        true => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE.into_response(),
        false => StatusCode::OK.into_response(),
    });
    let app = app.await;
    let enqueue = r#"select outbox.enqueue('orders', 'T', 'Order', id, message_id => id, headers => headers) from (values
        ('m1', '{"tenant_id": "acme", "a.b": "c"}'), ('m2', json_build_object('note', repeat('가', 1900))::text),
        ('m3', '{"tenant_id": "acme", "Tenant-Id": "globex"}')) m (id, headers)"#;
    world.shop.run(enqueue).await;
    let _push = world.push(&app.url, "--ack after-call --format cloudevents");
    world.wait_for_each("m1 processed, m2 dead, m3 dead").await;
    let first = app.calls().into_iter().find(|call| call.header("ce-id") == "m1").unwrap();
    assert_eq!(["jetbox-header-tenant-id", "jetbox-header-a-b"].map(|name| first.header(name)), ["acme", "c"]);
    let errors = world.db.rows("select attempts, last_error from inbox.parked order by message_id").await;
    assert!(errors.starts_with("1|its headers take 17") && errors.contains("\n1|two of its headers"), "{errors}");
}
