use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Bytes;
use axum::http::StatusCode;
use clap::ValueEnum;
use jetbox_consumer::Envelope;
use jetbox_testkit::{Process, eventually, sibling_binary};
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::parked::{publish, rate_of_next};
use crate::speed::turns::{in_turns, ratio};
use crate::statistics::median;
use crate::usage::peak_megabytes;
use crate::{Rig, Topology};

const WITH_TENANTS: &[&str] = &["--tenant-header", "tenant"];
const MANY: i64 = 100_000;
/// The receivers that work, and how long each takes to answer.
const RECEIVERS: usize = 298;
const ANSWER_TIME: Duration = Duration::from_millis(10);

/// What to measure.
#[derive(clap::Args)]
pub struct TenantFlags {
    /// The parts to run [default: all]
    #[arg(value_enum, ignore_case = true)]
    parts: Vec<Part>,
    /// How many tenants share the even traffic
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    even_tenants: u32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// How many of one tenant's 100,000 messages run before those of 40 others that come behind them
    Backlog,
    /// A consumer's memory as it goes through 100,000 tenants
    Memory,
    /// The rate of even traffic, with a tenant header and without
    Even,
    /// The delay of 298 webhook receivers, beside one that takes 20 s and one that is down
    Webhooks,
}

/// How well tenants are kept from holding each other back, and what that costs.
pub async fn tenants(flags: &TenantFlags) -> bool {
    let mut passed = true;
    for part in if flags.parts.is_empty() { Part::value_variants() } else { &flags.parts } {
        let rig = Rig::start(Topology::Single).await;
        let _relay = rig.relay();
        let is_met = match part {
            Part::Backlog => backlog(&rig).await,
            Part::Memory => memory(&rig).await,
            Part::Even => even(&rig, flags.even_tenants).await,
            Part::Webhooks => webhooks(&rig).await,
        };
        println!("  {}", if is_met { "met" } else { "MISSED" });
        passed &= is_met;
    }
    passed
}

async fn backlog(rig: &Rig) -> bool {
    publish(rig, &format!("count(produce(n, 2, 'Single', tenant => 'big')) from generate_series(1, {MANY} / 2) n"))
        .await;
    publish(rig, "produce(-n, 1, 'Single', tenant => n::text) from generate_series(1, 40) n").await;
    rig.consumer.run("create index on effect (id) where aggregate < 0").await;
    let (_worker, began) = (rig.worker(WITH_TENANTS), Instant::now());
    rig.consumer.wait_for("select count(*) from effect where aggregate < 0", "40").await;
    let first =
        "select count(*) from effect where aggregate > 0 and id < (select max(id) from effect where aggregate < 0)";
    let (took, first) = (began.elapsed().as_secs_f64(), rig.consumer.number(first).await);
    println!(
        "40 tenants have run after {took:.1} s, and after {first} of the {MANY} messages in front of them (at most a fifth)"
    );
    first * 5 < MANY
}

async fn memory(rig: &Rig) -> bool {
    // Every fifth tenant fails, since only those get a breaker and a parked row.
    let fails = r#"case when n % 5 = 0 then '{"then": "postpone"}' else '{}' end::jsonb"#;
    publish(rig, &format!("count(produce(n, 1, 'Single', {fails}, n::text)) from generate_series(1, {MANY}) n")).await;
    let (worker, mut peaks) = (rig.worker(WITH_TENANTS), Vec::new());
    for tenants in [MANY / 4, MANY] {
        rig.consumer.wait_for(&format!("select last_value >= {tenants} from effect_id_seq"), "t").await;
        peaks.push(peak_megabytes(&worker));
    }
    let (early, late) = (peaks[0], peaks[1]);
    println!(
        "{early:.1} MB at most after a quarter of {MANY} tenants, and {late:.1} MB after all: {:.2} (at most 1.15)",
        late / early
    );
    late <= early * 1.15
}

async fn even(rig: &Rig, tenants: u32) -> bool {
    const MESSAGES: i64 = 6000;
    let produce = format!(
        "count(produce(n % 3000, 1, 'Single', tenant => (n % 3000 % {tenants})::text)) from generate_series(1, {MESSAGES}) n"
    );
    let rates = in_turns(2, 7, async |variant| {
        publish(rig, &produce).await;
        let mut worker = rig.worker([&[], WITH_TENANTS][variant]);
        let rate = rate_of_next(rig, MESSAGES).await;
        worker.terminate().await;
        rate
    });
    let rates = rates.await;
    let (kept, without, with) = (ratio(&rates[1], &rates[0]), median(rates[0].clone()), median(rates[1].clone()));
    println!(
        "{with:.0} messages/s among {tenants} tenants, and {without:.0} with no tenant header: {kept}, where the goal is 0.9"
    );
    kept.median >= 0.9
}

async fn webhooks(rig: &Rig) -> bool {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let delays = arrivals.clone();
    let receive = async move |body: Bytes| {
        let envelope = Envelope::from_slice(&body).unwrap();
        match envelope.header("tenant") {
            Some("down") => return StatusCode::SERVICE_UNAVAILABLE,
            Some("slow") => sleep(Duration::from_secs(20)).await,
            _ => {
                let enqueued_at: chrono::DateTime<chrono::Utc> = envelope.enqueued_at.unwrap().into();
                delays.lock().unwrap().push((chrono::Utc::now() - enqueued_at).as_seconds_f64() * 1000.0);
                sleep(ANSWER_TIME).await;
            }
        }
        StatusCode::NO_CONTENT
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut push = rig.command(&sibling_binary("jetbox-push"), &rig.consumer, &str::to_owned);
    push.args(["--queue", "counts", "--consumer", "webhooks", "--ack", "after-call"]).args(WITH_TENANTS);
    push.arg(format!("--to=http://{}/", listener.local_addr().unwrap()));
    let mock =
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive))).into_future());
    let _push = Process::start(push);

    // Each second, every receiver gets an event at once, so that the workers are the limit.
    let median_delay = async |seconds: usize| {
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        for _ in 0..seconds {
            ticks.tick().await;
            let burst =
                format!("select produce(n, 1, 'Single', tenant => n::text) from generate_series(1, {RECEIVERS}) n");
            rig.producer.run(&burst).await;
        }
        eventually(true, async || arrivals.lock().unwrap().len() >= seconds * RECEIVERS).await;
        median(std::mem::take(&mut arrivals.lock().unwrap()))
    };
    median_delay(2).await;
    let without = median_delay(6).await;
    let trouble = "produce(-n, 1, 'Single', tenant => case when n <= 16 then 'slow' else 'down' end) from generate_series(1, 46) n";
    publish(rig, trouble).await;
    let with = median_delay(24).await;
    mock.abort();
    println!(
        "a median delay of {with:.0} ms beside a slow receiver and one that is down, and {without:.0} ms without: {:.2} (at most 2)",
        with / without
    );
    with <= without * 2.0
}
