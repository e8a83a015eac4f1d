//! The overview and a consumer's page in a real browser, also behind a TLS proxy and on a cluster.

use std::sync::Arc;
use std::time::Duration;

use jetbox_consumer::{Consumer, Handler, Message, Start};
use jetbox_testkit::{Nats, Postgres, eventually};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::task::AbortOnDropHandle;

use crate::served::Served;
use crate::viewer::{CHANGES, FLAGS, Viewer};
use crate::webdriver::Browser;
use crate::world::{OrderPaid, World};

const POINTS: &str = "/consumer?queue=orders&name=points";

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn honest_status_the_overview_of_many_queues_has_true_totals_and_each_name() {
    let viewer = Viewer::start(FLAGS).await;
    let world = &viewer.world;
    world.shop.run("select outbox.create_queue('q' || n, 1) from generate_series(1, 29) n").await;
    let consumer = |name: &str, queue: &str| {
        let handler = Handler::ack_after_call(async |_: Message<OrderPaid>| Ok(()));
        world.run(Consumer::new(name, queue, Start::Beginning).handler(handler))
    };
    let _mail = [consumer("mail", "q1"), consumer("mail", "q2")];
    let others = [consumer("tax", "q3"), consumer("stock", "q4"), consumer("fraud", "q5")];
    let bad = r#"select outbox.enqueue(case n when 8 then 'q2' else 'q1' end, 'OrderPaid', 'Order', n::text, '{"reject": 5}')
        from generate_series(1, 8) n"#;
    world.shop.run(bad).await;
    viewer.open("/", "1 problem to look at").await;
    viewer
        .sees(&["1 problem to look at: 8 dead letters of mail in 2 queues", "has 7 dead letters", "has 1 dead letter"])
        .await;
    world.points.wait_for("select count(*) from inbox.instance", "6").await;
    for other in others {
        other.stop().await;
    }
    viewer
        .sees(&[
            "4 problems to look at",
            "consumer tax is running",
            "consumer stock is running",
            "consumer fraud is running",
        ])
        .await;
    viewer.browser.click("main", "Runbook").await;
    eventually(true, async || viewer.browser.evaluate("document.querySelector('h4:target') != null").await).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn honest_status_the_overview_has_no_stale_figure_without_the_broker_and_marks_a_relay_that_died_before_it() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.world.enqueue_many("m", 50, "n").await;
    viewer.open("/", "Everything is flowing").await;
    viewer.world.wait_for_effects(50).await;
    viewer.running.pop().unwrap().stop().await;
    viewer.world.nats.kill();
    eventually("Relay|Stream", async || viewer.text_of(".stage.problem h3").await).await;
    viewer.sees(&["2 problems to look at", "? published/s", "? messages", "Lag\n?", "Oldest\n?"]).await;

    // From here on, the consumer is never marked.
    viewer.running.push(viewer.world.relay());
    eventually("Stream", async || viewer.text_of(".stage.problem h3").await).await;
    viewer.sees(&["… Waiting"]).await;
    viewer.world.nats.restart().await;
    eventually(true, async || {
        let marked = viewer.text_of(".stage.problem h3").await;
        assert!(["", "Stream"].contains(&&*marked), "{}", viewer.text_of("main").await);
        viewer.text_of("h1").await == "Everything is flowing"
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn the_results_page_stays_fresh() {
    let sides =
        "--expected 'select 1, 1' --actual 'select 1, count(*) from effect' --recheck-after 0s --reconcile-every 200ms";
    let viewer = Viewer::start(&format!("{FLAGS} {sides}")).await;
    viewer.open("/results?page=9", "1 different").await;
    viewer.sees(&["different\t1\t0"]).await;
    viewer.world.enqueue("one", "{}").await;
    viewer.sees(&["1 keys agree; 0 missing, 0 extra, 0 different"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_consumers_page_says_who_has_paused_it_and_what_waits_and_refuses_a_second_pause() {
    let viewer = Viewer::start(FLAGS).await;
    let Viewer { world, browser, .. } = &viewer;
    viewer.open(POINTS, "Pause").await;
    // The focus outlasts a refresh, and so does what has been typed.
    browser.tab_to("Pause").await;
    world.enqueue("first", "{}").await;
    viewer.sees(&["0.1 handled/s"]).await;
    assert_eq!(browser.evaluate("document.activeElement.value").await, "pause");
    browser.tab_to("Reason").await;
    browser.press("mine").await;
    viewer.sees(&["Updates are paused while a form is filled in"]).await;

    world.jetbox("consumer pause points --actor kim --reason 'ledger move'").await.says(0, &[]);
    viewer.submit("main", "Pause").await;
    viewer.sees(&["Nothing was changed", "Meanwhile it was paused by kim: ledger move"]).await;
    assert_eq!(world.points.number(CHANGES).await, 1);
    world.jetbox("consumer pause points --reason too").await.says(0, &["Paused already", "by kim: ledger move"]);

    world.enqueue_many("m", 7, "n").await;
    world.wait_until_published().await;
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    viewer.open(POINTS, "is paused").await;
    viewer.sees(&["Paused since 20", "by kim: ledger move", "Lag\n7", "The outbox keeps 7 messages for it"]).await;
    browser.emulate(1280, "light").await;
    browser.screenshot("consumer").await;
    viewer.submit("main", "Resume").await;
    world.wait_for_effects(8).await;
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn a_gap_is_accepted_and_a_message_is_rerun_from_the_consumers_page() {
    let mut viewer = Viewer::start(FLAGS).await;
    viewer.world.enqueue("a.1", "{}").await;
    viewer.world.wait_for_effects(1).await;
    viewer.world.wait_until_reported().await;
    viewer.running.remove(0).stop().await;
    let Viewer { world, browser, .. } = &viewer;
    world.enqueue("a.2", "{}").await;
    world.wait_until_published().await;
    world.jetbox("queue forget orders points").await.says(0, &[]);
    world.shop.run("update outbox.log set recorded_at = now() - interval '4 days'").await;
    world.shop.wait_for("select count(*) from outbox.message", "0").await;
    world.purge_stream("").await;
    world.enqueue("a.3", "{}").await;
    let _consumer = world.consumer();

    // Its partitions find the gap one by one, and an acceptance is only for those that it has shown.
    eventually("a.1 a.3", async || {
        if crate::served::answer(viewer.served.get(POINTS)).await.1.contains("It is stopped at a gap") {
            viewer.open(POINTS, "points").await;
            viewer.submit("main", "Accept").await;
            viewer.sees(&["They will never take effect"]).await;
            browser.click("main", "Accept").await;
            viewer.sees(&["Back to the consumer"]).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        world.points.rows("select string_agg(message_id, ' ' order by ctid) from effect").await
    })
    .await;

    viewer.open(POINTS, "Run processed messages again").await;
    viewer.type_payload(" a.3 \n\n").await;
    viewer.submit("main", "Rerun").await;
    viewer.sees(&["Rerun 1 message?", "it does once more"]).await;
    browser.click("main", "Rerun 1 message").await;
    world.wait_for_order("a.1 a.3 a.3").await;
}

/// Serves `target` by TLS, and returns its own port.
#[allow(deprecated, reason = "ring is the one provider in the build")]
async fn tls_proxy(target: String) -> (u16, AbortOnDropHandle<()>) {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = own.signing_key.serialize_der().try_into().unwrap();
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key);
    let (listener, acceptor) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), TlsAcceptor::from(Arc::new(config.unwrap())));
    let port = listener.local_addr().unwrap().port();
    let serve = async move {
        while let Ok((client, _)) = listener.accept().await {
            let (client, server) = (acceptor.accept(client), TcpStream::connect(target.clone()));
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client.await?, &mut server.await?).await });
        }
    };
    (port, AbortOnDropHandle::new(tokio::spawn(serve)))
}

#[tokio::test]
#[ignore = "needs Chromium and ChromeDriver; scripts/test --all provides them"]
async fn it_works_behind_a_tls_proxy_and_on_a_cluster_that_loses_a_node() {
    let (postgres, mut nodes, browser) = tokio::join!(Postgres::start(), Nats::cluster(), Browser::start());
    let urls = Vec::from_iter(nodes.iter().map(Nats::url)).join(",");
    let world = World::on(postgres, nodes.pop().unwrap()).await;
    world.shop.run("select outbox.create_queue('orders', replicas => 3)").await;
    let running = vec![world.consumer(), world.relay()];
    let token = "0123456789abcdef";
    let mut command = world.command(&format!("dashboard {FLAGS} --token {token}"));
    command.env("NATS_URL", urls);
    let mut viewer = Viewer { browser, served: Served::run(command).await, running, world };
    let (port, _proxy) = tls_proxy(viewer.served.url.replace("http://", "")).await;
    viewer.browser.open(&format!("https://kim:{token}@127.0.0.1:{port}/")).await;
    viewer.sees(&["Everything is flowing"]).await;

    nodes[0].kill();
    viewer.kill(1, "'no'").await;
    viewer.sees(&["1 problem to look at: consumer points has 1 dead letter"]).await;
    viewer.browser.click("main", "Show them").await;
    viewer.browser.click("main", "m1").await;
    viewer.sees(&["Correct the payload"]).await;
    viewer.type_payload("{}").await;
    viewer.submit("main", "Retry").await;
    viewer.browser.click("main", "Retry with this payload").await;
    viewer.browser.click("main .notice", "m1").await;
    viewer.sees(&["Done: 1 message processed", "by kim (dashboard): junk data", "still there"]).await;
    assert_eq!(viewer.browser.evaluate("location.protocol").await, "https:");
}
