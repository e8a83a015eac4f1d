//! The relay and a consumer together, in the set-ups that `docs/operations.md` describes.

use base64::Engine;
use jetbox_consumer::{Broker, Failure, Message, Transaction};
use jetbox_testkit::{Database, Nats, Postgres, Sandbox};
use nkeys::KeyPair;
use serde_json::{Value, json};

use crate::world::{Counted, Running, World, apply, points};

const OPERATIONS: &str = include_str!("../../../docs/operations.md");

/// The code block of the manual that starts with `first_line`.
fn documented(first_line: &str) -> &'static str {
    let block = &OPERATIONS[OPERATIONS.find(first_line).expect("the manual has changed")..];
    &block[..block.find("```").unwrap()]
}

pub async fn flaky(tx: Transaction, message: Message<Counted>) -> Result<(), Failure> {
    if message.event.0 % 20 == 0 && message.attempt == 1 { Err("once".into()) } else { apply(tx, message).await }
}

pub async fn assert_flows(world: &World, relay: (&Database, Broker), consumer: (&Database, Broker)) -> [Running; 2] {
    let running = [Running::relay(relay.0, relay.1), Running::consumer(points().on(flaky), consumer.0, consumer.1)];
    world.enqueue(1..=200, "n % 30").await;
    world.wait_for("processed 200").await;
    world.assert_once_each_in_order(200).await;
    world.db.wait_for("select min(sequence) from inbox.place", "200").await;
    world.shop.wait_for("select name, backlog from outbox.consumer", "points|0").await;
    running
}

pub async fn world_with(nats_config: &str) -> World {
    let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with(nats_config));
    World::on(postgres, nats, "'orders'").await
}

pub fn logged_in(world: &World, login: &str) -> Broker {
    Broker::new(&world.nats.url().replace("//", &format!("//{login}@"))).unwrap()
}

#[tokio::test]
async fn tls_to_both_servers_with_a_client_certificate() {
    let certified = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, files) = (certified(), Sandbox::new("tls"));
    let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let (certificate_file, key_file) = (files.write("cert.pem", &certificate), files.write("key.pem", &key));
    let tls = format!(
        "tls {{ cert_file: {certificate_file:?}, key_file: {key_file:?}, ca_file: {certificate_file:?}, verify: true }}"
    );
    let world = world_with(&tls).await;
    world.postgres.private_file("data/server.crt", &certificate);
    world.postgres.private_file("data/server.key", &key);
    world.db.run("alter system set ssl = on").await;
    world.db.run("select pg_reload_conf()").await;
    world.db.wait_for("show ssl", "on").await;

    let verified = |database: &Database, root: &std::path::Path| {
        Database::at(&format!("{}?sslmode=verify-full&sslrootcert={}", database.url(), root.display()))
    };
    let broker = |root: &std::path::Path| world.broker().ca_file(root).client_certificate(&certificate_file, &key_file);
    let (shop, db) = (verified(&world.shop, &certificate_file), verified(&world.db, &certificate_file));
    let _running = assert_flows(&world, (&shop, broker(&certificate_file)), (&db, broker(&certificate_file))).await;
    let encrypted = "select bool_and(ssl) from pg_stat_ssl join pg_stat_activity using (pid)
        where application_name = 'jetbox-relay'";
    assert_eq!(world.db.rows(encrypted).await, "t");

    let stranger = files.write("stranger.pem", certified().cert.pem());
    for (database, root) in [(verified(&world.shop, &stranger), &certificate_file), (shop, &stranger)] {
        let error = Running::relay(&database, broker(root)).error().await;
        assert!(error.contains("certificate"), "{error}");
    }
}

#[tokio::test]
async fn a_nats_token() {
    let world = world_with("authorization { token: \"s3cr3t\" }").await;
    assert_flows(&world, (&world.shop, logged_in(&world, "s3cr3t")), (&world.db, logged_in(&world, "s3cr3t"))).await;
    let error = Running::consumer(points().on(apply), &world.db, logged_in(&world, "hunter2")).error().await;
    assert!(error.contains("check the login") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn a_nats_credentials_file() {
    fn jwt(issuer: &KeyPair, subject: &KeyPair, nats: Value) -> String {
        let encode = |bytes: &[u8]| base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(bytes);
        let claims = json!({
            "iat": 1_700_000_000, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "test", "nats": nats,
        });
        let signed = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims]
            .map(|part| encode(part.to_string().as_bytes()))
            .join(".");
        format!("{signed}.{}", encode(&issuer.sign(signed.as_bytes()).unwrap()))
    }
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let (system, account) = (KeyPair::new_account(), KeyPair::new_account());
    let limits =
        json!({"subs": -1, "data": -1, "payload": -1, "conn": -1, "disk_storage": -1, "streams": -1, "consumer": -1});
    let world = world_with(&format!(
        "operator: {:?}\nsystem_account: {}\nresolver: MEMORY\nresolver_preload {{ {}: {:?}, {}: {:?} }}",
        jwt(&operator, &operator, json!({"type": "operator", "version": 2})),
        system.public_key(),
        system.public_key(),
        jwt(&operator, &system, json!({"type": "account", "version": 2})),
        account.public_key(),
        jwt(&operator, &account, json!({"type": "account", "version": 2, "limits": limits})),
    ))
    .await;
    let token = jwt(&account, &user, json!({"type": "user", "version": 2, "subs": -1, "data": -1, "payload": -1}));
    let section = |name: &str, body: &str| format!("-----BEGIN {name}-----\n{body}\n------END {name}------\n");
    let files = Sandbox::new("creds");
    let creds =
        files.write("user.creds", section("NATS USER JWT", &token) + &section("USER NKEY SEED", &user.seed().unwrap()));
    let broker = world.broker().credentials_file(creds);
    assert_flows(&world, (&world.shop, broker.clone()), (&world.db, broker)).await;
}

#[tokio::test]
async fn the_documented_roles_and_nats_permissions_suffice_and_allow_no_more() {
    let (postgres, nats) = tokio::join!(Postgres::start(), Nats::start_with(documented("authorization {")));
    let (shop, db) = (postgres.database("shop").await, postgres.database("points").await);
    for role in ["owner", "order_api", "relay", "points", "on_call", "fixer"] {
        shop.run(&format!("create role {role} login password 'pw'")).await;
    }
    shop.run("grant create on database shop, points to owner").await;
    let login = |role: &str, database: &str| {
        Database::at(&format!("postgres://{role}:pw@127.0.0.1:{}/{database}", postgres.port()))
    };
    jetbox_core::OUTBOX.migrate(login("owner", "shop").pool()).await.unwrap();
    jetbox_consumer::INBOX.migrate(login("owner", "points").pool()).await.unwrap();
    login("owner", "shop").run(documented("-- In the producer's database")).await;
    login("owner", "points").run(documented("-- In the consumer's database")).await;
    db.run(&format!("{}; grant all on effect, effect_id_seq to points", crate::world::EFFECTS)).await;
    let (producer, reader, inbox_reader) =
        (login("order_api", "shop"), login("on_call", "shop"), login("on_call", "points"));
    let (relay, consumer, fixer) = (login("relay", "shop"), login("points", "points"), login("fixer", "points"));
    login("fixer", "shop").run("select outbox.create_queue('orders')").await;

    let mut world = World { relay: None, postgres, nats, shop, db };
    let brokers = ["relay", "points"].map(|user| logged_in(&world, &format!("{user}:change-me")));
    let _running = assert_flows(&world, (&relay, brokers[0].clone()), (&consumer, brokers[1].clone())).await;
    jetbox_core::OUTBOX.migrate(producer.pool()).await.unwrap();
    producer.run(r#"select outbox.enqueue('orders', 'Counted', 'Order', 'x', '"bad"'::jsonb, 1, 'bad')"#).await;
    inbox_reader.wait_for("select status from inbox.message_status where message_id = 'bad'", "dead").await;
    assert_eq!(fixer.rows("select inbox.discard('points', 'orders', 'bad', 'sam', 'junk')").await, "t");
    // A repair, and pruning on both sides.
    world.nats.replace_store(None);
    world.nats.restart().await;
    reader
        .wait_for(
            "select repairs, (select count(stream_sequence) from outbox.message_status) from outbox.relay_state",
            "1|201",
        )
        .await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '1 year'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.age_outcomes("true", "1 year").await;
    world.enqueue(201..=201, "1").await;
    world.wait_for("processed 1").await;

    let enqueue = "select outbox.enqueue('orders', 'T', 'A', '1')";
    for (role, sql) in [
        (&producer, "select from outbox.message"),
        (&producer, "select outbox.create_queue('more')"),
        (&relay, enqueue),
        (&relay, "update outbox.message set payload = null"),
        (&reader, enqueue),
        (&reader, "delete from outbox.packed_receipt"),
        (&inbox_reader, "select inbox.retry('points', 'orders', 'm1', 'sam', 'no')"),
        (&consumer, "select inbox.discard('points', 'orders', 'm1', 'sam', 'no')"),
    ] {
        assert!(role.refusal(sql).await.starts_with("permission denied"), "{sql}");
    }
    // A function with a setting cannot be inlined. Those two have no rights of their own.
    let loose =
        "select count(*) filter (where (proconfig is null or not 'search_path=pg_catalog, pg_temp' = any(proconfig))
                         and (prosecdef or proname not in ('holders', 'receipt_at'))),
                     count(*) > 5, (select count(*) from pg_extension where extname <> 'plpgsql')
                 from pg_proc where pronamespace::regnamespace::text in ('outbox', 'inbox')";
    assert_eq!([world.shop.rows(loose).await, world.db.rows(loose).await], ["0|t|0", "0|t|0"]);
}

#[tokio::test]
#[ignore = "takes up to a minute; scripts/test --all runs it"]
async fn a_three_node_cluster_with_three_replicas_and_several_urls_survives_each_node() {
    let (postgres, mut nodes) = tokio::join!(Postgres::start(), Nats::cluster());
    let broker = Broker::new(&nodes.iter().map(Nats::url).collect::<Vec<_>>().join(",")).unwrap();
    let mut world = World::on(postgres, nodes.remove(0), "'orders', partitions => 4, replicas => 3").await;
    let _running = assert_flows(&world, (&world.shop, broker.clone()), (&world.db, broker)).await;
    for round in 1..=3 {
        world.enqueue(round * 200 + 1..=round * 200 + 200, "n % 30").await;
        world.nats.kill();
        world.wait_for(&format!("processed {}", round * 200 + 200)).await;
        world.nats.restart().await;
        world.nats.wait_until_healthy().await;
        nodes.rotate_left(1);
        std::mem::swap(&mut world.nats, &mut nodes[1]);
    }
    world.assert_once_each_in_order(800).await;
}

#[tokio::test]
async fn an_inbox_is_refused_in_an_encoding_that_could_not_store_every_id() {
    let world = World::start().await;
    world.db.run("create database western encoding 'LATIN1' locale 'C' template template0").await;
    let western = Database::at(&world.postgres.url("western"));
    assert!(
        jetbox_consumer::INBOX
            .migrate(western.pool())
            .await
            .unwrap_err()
            .to_string()
            .contains("LATIN1; the inbox needs UTF8")
    );
    assert_eq!(western.rows("select to_regnamespace('inbox') is null").await, "t");
}
