use jetbox_testkit::{eventually, free_port};

use crate::world::{World, relay};

#[tokio::test]
async fn what_waiting_cannot_fix_ends_the_relay_with_the_cause_and_no_password() {
    let world = World::start_with("authorization { user: relay, password: right }").await;
    let (good, nats) = (world.db.url(), world.nats.url());
    let empty = world.postgres.database("empty").await;
    let wrong_login = nats.replace("//", "//relay:hunter2@");
    for (database_url, nats_url, flags, expected) in [
        (empty.url(), &*nats, &[][..], "run `jetbox migrate`"),
        (&good.replace(world.postgres.password(), "hunter2"), &nats, &[], "password authentication failed"),
        (&world.postgres.url("nowhere"), &nats, &[], "database \"nowhere\" does not exist"),
        ("mysql://app:hunter2@db/shop", &nats, &[], "does not start with postgres://"),
        ("postgres://app:hunter2/x@127.0.0.1/shop", &nats, &[], "percent-encode"),
        (good, &wrong_login, &[], "check the login"),
        (good, &nats, &["--queue", "Orders"], "1 to 64 of a-z 0-9 _ -, but is \"Orders\""),
        (good, &nats, &["--namespace", "a.b"], "namespace must be 1 to 32"),
        (good, &nats, &["--nats-creds", "/nowhere.creds"], "cannot use \"/nowhere.creds\""),
        (good, &nats, &["--http-addr", "8080"], "host:port"),
        (good, &nats, &["--help"], "--database-url"),
    ] {
        let mut relay = relay(database_url, nats_url, flags);
        assert_eq!(relay.exit().await.success(), flags == ["--help"]);
        let log = relay.log();
        assert!(log.contains(expected), "{expected}: {log}");
        assert!(!log.contains("hunter2") && !log.contains(world.postgres.password()), "{log}");
    }
}

#[tokio::test]
async fn a_standby_and_a_relay_in_a_broker_outage_are_live_and_ready() {
    let mut world = World::start().await;
    let addresses = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
    let get = async |address: &str, path: &str| {
        let answer = reqwest::get(format!("http://{address}{path}")).await.ok()?.error_for_status().ok()?;
        answer.text().await.ok()
    };
    let leader = world.relay(&["--http-addr", &addresses[0], "--log-format", "json"]);
    world.publish(1, 3).await;
    let _standby = world.relay(&["--http-addr", &addresses[1]]);
    let published = "jetbox_relay_published_total{queue=\"orders\"} 3";
    eventually(true, async || get(&addresses[0], "/metrics").await.unwrap().contains(published)).await;

    world.nats.kill();
    leader.wait_for_log("publishing is interrupted").await;
    for (address, path) in addresses.iter().flat_map(|address| [(address, "/healthz"), (address, "/readyz")]) {
        eventually(Some("ok\n".to_owned()), async || get(address, path).await).await;
    }
    for line in leader.log().lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).unwrap()["level"].is_string());
    }
}
