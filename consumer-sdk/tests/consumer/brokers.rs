//! The ways in which companies set up NATS.

use futures_util::StreamExt;
use jetbox_consumer::Broker;
use jetbox_runtime::nats::JetStream;
use jetbox_testkit::{Nats, Postgres, Sandbox, eventually, free_port};
use nkeys::KeyPair;
use serde_json::json;

use crate::production::{assert_flows, logged_in, world_with};
use crate::world::{Running, World};

async fn flows_through(world: &World, broker: Broker) {
    assert_flows(world, (&world.shop, broker.clone()), (&world.db, broker)).await;
}

async fn in_domain(domain: &str, config: &str) -> Nats {
    let mut nats = Nats::start().await;
    nats.configure_jetstream(&format!("domain: {domain}"));
    nats.configure(&format!("server_name: {domain}\n{config}"));
    nats.restart().await;
    nats
}

#[tokio::test]
async fn from_a_leaf_node_a_domain_puts_the_stream_at_the_hub() {
    let port = free_port();
    let hub = in_domain("hub", &format!("leafnodes {{ listen: '127.0.0.1:{port}' }}")).await;
    let edge = in_domain("edge", &format!("leafnodes {{ remotes: [{{ url: 'nats://127.0.0.1:{port}' }}] }}")).await;
    let world = World::on(Postgres::start().await, edge, "'orders'").await;
    flows_through(&world, world.broker().domain("hub")).await;

    let stored_at = async |broker: Broker| {
        let info = JetStream::connect(&broker, "test").await?.stream("orders").info().await?;
        Ok::<_, jetbox_runtime::BrokerError>(info.map(|info| info.state.messages))
    };
    assert_eq!(stored_at(Broker::new(&hub.url()).unwrap()).await.unwrap(), Some(200));
    assert_eq!(stored_at(world.broker()).await.unwrap(), None);
    for (domain, expected) in [("hbu", "cannot reach a domain hbu"), ("a.>", "a JetStream domain is one word")] {
        let error = stored_at(world.broker().domain(domain)).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[tokio::test]
async fn durables_are_listed_though_the_first_request_gets_no_answer() {
    let nats = Nats::start().await;
    let jetstream = JetStream::connect(&Broker::new(&nats.url()).unwrap().domain("slow"), "test").await.unwrap();
    // It stands in for a cluster that waits for a durable which has just been deleted.
    let mut requests = jetstream.subscribe(jetstream.api("CONSUMER.LIST.*")).await.unwrap().skip(1);
    let client = jetstream.client.clone();
    tokio::spawn(async move {
        let reply = requests.next().await.unwrap().reply.unwrap();
        client.publish(reply, r#"{"total": 0, "limit": 256}"#.into()).await.unwrap();
    });
    assert!(jetstream.stream("orders").durables().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_inbox_prefix_serves_a_user_who_may_subscribe_only_there() {
    let user = "{ user: shop, password: pw, permissions: { subscribe: ['_INBOX_shop.>', '$JETBOX.LOG.>'] } }";
    let world = world_with(&format!("authorization {{ users: [{user}] }}")).await;
    flows_through(&world, logged_in(&world, "shop:pw").inbox_prefix("_INBOX_shop")).await;
}

#[tokio::test]
async fn an_nkey_logs_in_and_a_file_with_no_seed_is_named() {
    let (user, files) = (KeyPair::new_user(), Sandbox::new("nkey"));
    let world = world_with(&format!("authorization {{ users: [{{ nkey: {} }}] }}", user.public_key())).await;
    let seed = files.write("user.nk", format!("{}\r\n{}\n", user.seed().unwrap(), user.public_key()));
    flows_through(&world, world.broker().nkey_file(seed)).await;
    let public = world.broker().nkey_file(files.write("user.pub", user.public_key()));
    let error = Running::relay(&world.shop, public).error().await;
    assert!(error.contains("user.pub") && error.contains("begins with SU"), "{error}");
}

/// A server does that to whoever is logging in while it reloads its settings.
#[tokio::test]
async fn progress_a_login_that_is_refused_once_at_the_start_is_tried_again() {
    let world = world_with("").await;
    let refusing = Nats::start_with("authorization { token: other }").await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let broker = Broker::new(&listener.local_addr().unwrap().to_string()).unwrap();
    let ports = [refusing.port()].into_iter().chain(std::iter::repeat(world.nats.port()));
    tokio::spawn(async move {
        for port in ports {
            let mut client = listener.accept().await.unwrap().0;
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    assert_flows(&world, (&world.shop, broker), (&world.db, world.broker())).await;
}

/// Servers before 2.10.4 never do.
#[tokio::test]
async fn tls_comes_first_only_if_the_server_waits_for_it() {
    let (ours, files) = (rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap(), Sandbox::new("tls"));
    let (certificate, key) =
        (files.write("cert", ours.cert.pem()), files.write("key", ours.signing_key.serialize_pem()));
    let mut world = world_with("").await;
    let client = JetStream::connect(&world.broker(), "test").await.unwrap().client;
    let can_wait = client.is_server_compatible(2, 10, 4);
    let first = if can_wait { ", handshake_first: true" } else { "" };
    world.nats.configure(&format!("tls {{ cert_file: {certificate:?}, key_file: {key:?}{first} }}"));
    world.nats.restart().await;

    let later = world.broker().ca_file(&certificate);
    let (right, wrong) = if can_wait { (later.clone().tls_first(), later) } else { (later.clone(), later.tls_first()) };
    let error = JetStream::connect(&wrong, "test").await.unwrap_err().to_string();
    assert!(error.contains("--nats-tls-first"), "{error}");
    flows_through(&world, right).await;
}

#[tokio::test]
async fn a_cluster_lists_durables_past_its_first_page() {
    let (postgres, mut nodes) = tokio::join!(Postgres::start(), Nats::cluster());
    let world = World::on(postgres, nodes.remove(0), "'orders'").await;
    let _relay = Running::relay(&world.shop, world.broker());
    let stream = world.stream().await;
    for number in 0..300 {
        let name = format!("reader{number}");
        stream.create_durable(&name, json!({ "durable_name": name, "ack_policy": "explicit" })).await.unwrap();
    }
    eventually(Some(300), async || stream.durables().await.ok().map(|durables| durables.len())).await;
}
