use std::process::Command;

use demo::{Program, RECONCILE, Shop};
use jetbox_testkit::{Process, Sandbox, eventually, free_port};
use serde_json::Value;

const POINTS: &str = r#"{queue="orders",consumer="points"}"#;
const MONITORING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../monitoring");

async fn value(program: &Program, series: &str) -> Option<f64> {
    let text = program.get("/metrics").await?;
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

async fn of_points(program: &Program, name: &str) -> Option<f64> {
    value(program, &format!("jetbox_consumer_{name}{POINTS}")).await
}

async fn dashboard(shop: &Shop) -> Program {
    let flags = ["dashboard", "--refresh", "200ms", "--reconcile-every", "200ms", "--recheck-after", "0"];
    Program::start(shop.jetbox_command(&[&flags[..], &RECONCILE].concat())).await
}

/// A real one, with the alert rules.
struct Prometheus {
    _process: Process,
    _folder: Sandbox,
    address: String,
}

impl Prometheus {
    fn scraping(programs: &[&Program]) -> Self {
        let (folder, address) = (Sandbox::new("prometheus"), format!("127.0.0.1:{}", free_port()));
        let targets = Vec::from_iter(programs.iter().map(|program| program.url.replace("http://", "")));
        let config = format!(
            "global: {{ scrape_interval: 1s, evaluation_interval: 1s }}\nrule_files: ['{MONITORING}/alerts.yml']\n\
             scrape_configs: [{{ job_name: jetbox, static_configs: [{{ targets: {targets:?} }}] }}]"
        );
        let mut command = Command::new("prometheus");
        command.arg("--config.file").arg(folder.write("prometheus.yml", config));
        command.arg("--storage.tsdb.path").arg(folder.path().join("data")).args(["--web.listen-address", &address]);
        Self { _process: Process::start(command), _folder: folder, address }
    }

    /// How many series with a value the query has.
    async fn series(&self, query: &str) -> Option<usize> {
        let url = reqwest::Url::parse_with_params(&format!("http://{}/api/v1/query", self.address), [("query", query)]);
        let answer: Value = demo::client().get(url.unwrap()).send().await.ok()?.json().await.ok()?;
        Some(answer["data"]["result"].as_array()?.iter().filter(|series| series["value"][1] != "NaN").count())
    }
}

#[tokio::test]
#[ignore = "takes minutes; scripts/test --all runs it"]
async fn the_relays_metrics_move_with_publishes_failures_repairs_and_its_backlog() {
    let mut shop = Shop::start(&[]).await;
    let dashboard = dashboard(&shop).await;
    let of_orders =
        async |program: &Program, name: &str| value(program, &format!(r#"jetbox_{name}{{queue="orders"}}"#)).await;
    let failures = async |shop: &Shop, kind: &str| {
        value(&shop.relay, &format!(r#"jetbox_relay_publish_failures_total{{queue="orders",kind="{kind}"}}"#)).await
    };
    assert_eq!(
        (of_orders(&shop.relay, "relay_published_total").await, failures(&shop, "permanent").await),
        (Some(0.0), Some(0.0))
    );
    shop.paid_order("cus-42", 1000).await;
    eventually(Some(1.0), async || of_orders(&shop.relay, "relay_published_total").await).await;

    shop.orders_db.run("select outbox.create_queue('orders', max_payload_bytes => 2000000)").await;
    shop.orders_db
        .run("select outbox.enqueue('orders', 'OrderPaid', 'Order', 'big', to_json(repeat('x', 1500000)))")
        .await;
    eventually(Some(1.0), async || failures(&shop, "permanent").await).await;
    eventually(Some(1.0), async || of_orders(&dashboard, "outbox_failed_messages").await).await;

    shop.nats.replace_store(None);
    shop.nats.restart().await;
    eventually(Some(1.0), async || of_orders(&shop.relay, "relay_repairs_total").await).await;

    shop.orders_db.run("select outbox.create_queue('orders', stream_max_bytes => 1100)").await;
    shop.relay.process.wait_for_log("created=false").await;
    for _ in 0..10 {
        shop.paid_order("cus-42", 1000).await;
    }
    eventually(true, async || failures(&shop, "passing").await > Some(0.0)).await;
    eventually(true, async || of_orders(&shop.relay, "outbox_oldest_message_age_seconds").await > Some(1.0)).await;
    shop.relay.process.terminate().await;
    let age = of_orders(&dashboard, "outbox_oldest_message_age_seconds").await.unwrap();
    eventually(true, async || of_orders(&dashboard, "outbox_oldest_message_age_seconds").await > Some(age + 1.0)).await;
    eventually(Some(0.0), async || of_orders(&dashboard, "queue_has_leader").await).await;
}

#[tokio::test]
async fn a_consumers_metrics_move_and_its_lag_and_age_go_on_while_it_is_stopped() {
    let mut shop = Shop::start(&[]).await;
    let dashboard = dashboard(&shop).await;
    let counters = async |shop: &Shop| {
        let mut values = Vec::new();
        for name in
            ["processed_total", "errors_total", "retries_total", "dead_letters_total", "processing_seconds_count"]
        {
            values.push(of_points(&shop.points, name).await.unwrap_or(0.0));
        }
        values
    };
    assert_eq!(counters(&shop).await, [0.0; 5]);
    // A handler that waits for a lock shows in its latency, and in the lag and age that the instance reports itself.
    let mut ledger = shop.points_db.pool().begin().await.unwrap();
    sqlx::query("lock point_ledger in exclusive mode").execute(&mut *ledger).await.unwrap();
    shop.paid_order("cus-42", 1000).await;
    eventually(true, async || of_points(&shop.points, "oldest_message_age_seconds").await > Some(1.0)).await;
    assert_eq!(of_points(&shop.points, "lag_messages").await, Some(1.0));
    ledger.rollback().await.unwrap();
    eventually(vec![1.0, 0.0, 0.0, 0.0, 1.0], async || counters(&shop).await).await;
    for histogram in ["processing_seconds_sum", "enqueue_to_effect_seconds_sum"] {
        assert!(of_points(&shop.points, histogram).await > Some(0.5), "{histogram}");
    }

    let order = shop.stuck_order("cus-closed").await;
    eventually(vec![1.0, 5.0, 4.0, 1.0, 1.0], async || counters(&shop).await).await;
    let dead = r#"jetbox_consumer_parked_messages{queue="orders",consumer="points",status="dead"}"#;
    eventually(Some(1.0), async || value(&dashboard, dead).await).await;
    eventually(Some(1.0), async || value(&dashboard, r#"jetbox_reconcile_mismatches{kind="missing"}"#).await).await;
    shop.open_account().await;
    assert!(shop.jetbox(&["dlq", "retry", &order, "--reason", "opened"]).await.status.success());
    eventually(Some(0.0), async || of_points(&dashboard, "oldest_message_age_seconds").await).await;

    shop.points.process.terminate().await;
    for _ in 0..7 {
        shop.paid_order("cus-42", 1000).await;
    }
    eventually(Some(7.0), async || of_points(&dashboard, "lag_messages").await).await;
    eventually(true, async || of_points(&dashboard, "oldest_message_age_seconds").await > Some(2.0)).await;
    assert_eq!(of_points(&dashboard, "instances").await, Some(0.0));
    assert!(of_points(&dashboard, "instances_needed").await.is_some_and(|needed| (1.0..=16.0).contains(&needed)));
    shop.points.process.restart();
    eventually(Some(0.0), async || of_points(&dashboard, "lag_messages").await).await;
}

#[tokio::test]
#[ignore = "needs promtool; scripts/test --all provides it"]
async fn promtool_passes_each_programs_metrics_and_every_metric_has_its_help() {
    let (shop, folder) = (Shop::start(&[]).await, Sandbox::new("metrics"));
    let dashboard = dashboard(&shop).await;
    shop.stuck_order("cus-closed").await;
    eventually(true, async || dashboard.get("/metrics").await.is_some_and(|text| text.contains("jetbox_problem")))
        .await;
    for program in [&shop.relay, &shop.points, &dashboard] {
        let text = program.get("/metrics").await.unwrap();
        let file = std::fs::File::open(folder.write("metrics", &text)).unwrap();
        let checked = Command::new("promtool").args(["check", "metrics"]).stdin(file).output().unwrap();
        assert!(checked.status.success() && text.contains("# HELP jetbox_"), "{checked:?}");
    }

    // Also those that appear only in trouble.
    let source = |path: &str| format!("{MONITORING}/../{path}");
    let mut grep = Command::new("grep");
    grep.args(["-rhoE", r#"(counter|gauge|histogram)!\("jetbox_[a-z_]+""#])
        .args(["cli", "consumer-sdk", "relay", "runtime"].map(source));
    let (used, help) =
        (grep.output().unwrap().stdout, std::fs::read_to_string(source("runtime/src/metrics_help.rs")).unwrap());
    let names =
        Vec::from_iter(std::str::from_utf8(&used).unwrap().lines().map(|line| line.split_once("jetbox_").unwrap().1));
    assert!(names.len() > 40);
    assert_eq!(names.iter().find(|name| !help.contains(&format!("\"{}", name.replace("_total", "")))), None);
}

#[test]
#[ignore = "needs promtool; scripts/test --all provides it"]
fn promtool_passes_the_alert_rules_and_each_has_a_case() {
    let tested =
        Command::new("promtool").current_dir(MONITORING).args(["test", "rules", "alerts.test.yml"]).output().unwrap();
    assert!(tested.status.success(), "{}", String::from_utf8_lossy(&[tested.stdout, tested.stderr].concat()));
    let read = |file: &str| std::fs::read_to_string(format!("{MONITORING}/{file}")).unwrap();
    let cases = read("alerts.test.yml");
    for alert in read("alerts.yml").lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("alertname: {alert}\n        exp_alerts:")), "{alert} has no case");
    }
}

#[tokio::test]
#[ignore = "needs Prometheus; scripts/test --all provides it"]
async fn with_all_consumers_stopped_the_alert_fires_and_every_grafana_query_has_data() {
    let mut shop = Shop::start(&[]).await;
    let dashboard = dashboard(&shop).await;
    let prometheus = Prometheus::scraping(&[&shop.relay, &shop.points, &dashboard]);
    let series = async |query: &str| prometheus.series(query).await;

    let grafana: Value =
        serde_json::from_str(&std::fs::read_to_string(format!("{MONITORING}/grafana.json")).unwrap()).unwrap();
    let targets = grafana["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    for target in targets {
        let query = target["expr"].as_str().unwrap().replace("$queue", "orders").replace("$__rate_interval", "1m");
        eventually((true, query.as_str()), async || {
            shop.paid_order("cus-42", 1000).await;
            (series(&query).await > Some(0), query.as_str())
        })
        .await;
    }

    let late = r#"ALERTS{alertname="JetboxConsumerLate", alertstate="firing", consumer="points"}"#;
    shop.points.process.terminate().await;
    shop.notifier.process.terminate().await;
    assert_eq!(series(late).await, Some(0));
    // Its objective is 30 s, and the rule waits 30 s more.
    shop.paid_order("cus-42", 1000).await;
    eventually(Some(1), async || series(late).await).await;
}

#[tokio::test]
#[ignore = "needs Prometheus; scripts/test --all provides it"]
async fn a_gap_and_a_repair_from_before_the_first_scrape_fire_their_alerts() {
    let mut shop = Shop::start(&[]).await;
    shop.paid_order("cus-42", 1000).await;
    shop.points_db.wait_for("select min(sequence) > 0 from inbox.place", "t").await;
    shop.nats.replace_store(None);
    shop.nats.restart().await;
    eventually(Some(1.0), async || value(&shop.relay, r#"jetbox_relay_repairs_total{queue="orders"}"#).await).await;

    shop.points.process.terminate().await;
    shop.paid_order("cus-42", 1000).await;
    shop.orders_db.run("update outbox.queue set stream_retention = '1s', outbox_retention = '1s', max_retention = '1s' where name = 'orders'").await;
    let dashboard = dashboard(&shop).await;
    eventually(Some(0.0), async || value(&dashboard, r#"jetbox_outbox_pending_messages{queue="orders"}"#).await).await;
    shop.orders_db.wait_for("select count(*) from outbox.log where queue_id = outbox.queue_id('orders')", "0").await;
    shop.points.process.restart();
    eventually(true, async || of_points(&shop.points, "expired_unread_total").await > Some(0.0)).await;

    // From the programs' counters alone, and from the dashboard's gauges alone.
    for programs in [&[&shop.relay, &shop.points][..], &[&dashboard]] {
        let prometheus = Prometheus::scraping(programs);
        // With so short a retention, the warehouse may have a gap too.
        let firing = r#"ALERTS{alertname=~"JetboxExpiredUnread|JetboxStreamRepaired", alertstate="firing",
                            queue="orders", consumer!="warehouse"}"#;
        eventually(Some(2), async || prometheus.series(firing).await).await;
    }
}
