use std::time::{Duration, Instant};

use crate::statistics::Spread;
use crate::usage::peak_megabytes;
use crate::{Rig, Topology};

const HEALTHY: i64 = 20_000;
const FAILING: i64 = 25_000;
const HELD: i64 = 30_000;
/// Few enough that the largest prefetch takes them with room to spare, so that none is parked for crowding it.
const FRESH: i64 = 20_000;
const RUNS: usize = 3;

/// What parked messages cost healthy ones, and how fast they run themselves.
pub async fn parked() -> bool {
    let mut passed = beside_parked().await;
    for (event_type, aggregates) in [("Single", 1), ("Single", 1000), ("Bulk", 1), ("Bulk", 1000)] {
        passed &= once_no_longer_held(event_type, aggregates).await;
    }
    passed
}

/// A consumer's rate on healthy aggregates, and its memory, beside messages of the same handler that are parked.
async fn beside_parked() -> bool {
    // In each of these aggregates the first message is dead or waits for a retry, and four more are held.
    let waiting = "5, 'Single', jsonb_build_object('then', case when n % 2 = 0 then 'reject' else 'postpone' end)";
    // Their back-off is at most a second, so nearly all of them are due all the time.
    let failing = r#"1, 'Single', '{"then": "fail"}'"#;
    let mut variants = Vec::new();
    for (name, aggregates, parked, messages) in
        [("none", 0, 0, waiting), ("waiting", 10_000, 50_000, waiting), ("failing", FAILING, FAILING, failing)]
    {
        let rig = Rig::start(Topology::Single).await;
        let (relay, mut worker) = (rig.relay(), rig.worker(&[]));
        rig.producer
            .run(&format!("select produce(1000 + n, {messages}) from generate_series(1, {aggregates}) n"))
            .await;
        rig.consumer.wait_for("select count(*) from inbox.parked", &parked.to_string()).await;
        // A message can be parked before its first try, to make room.
        rig.consumer.wait_for("select count(*) from inbox.parked where due_at <= now() and attempts = 0", "0").await;
        worker.terminate().await;
        rig.consumer.run("vacuum analyze").await;
        variants.push((format!("{parked:>6} parked ({name})"), rig, relay, Vec::new(), 0.0));
    }

    for _ in 0..RUNS {
        for (_, rig, _, rates, peak) in &mut variants {
            publish(rig, &format!("produce(n % 1000, 1, 'Single') from generate_series(1, {HEALTHY}) n")).await;
            let mut worker = rig.worker(&[]);
            rates.push(rate_of_next(rig, HEALTHY).await);
            *peak = peak_megabytes(&worker).max(*peak);
            worker.terminate().await;
        }
    }

    let results: Vec<_> =
        variants.into_iter().map(|(name, _, _, rates, peak)| (name, Spread::of(rates), peak)).collect();
    let (_, base_rate, base_peak) = results[0];
    for (name, rate, peak) in &results {
        println!("{name}: {rate} messages/s, {:.0}%, {peak:.1} MB at most", 100.0 * rate.median / base_rate.median);
    }
    results.iter().all(|(_, rate, peak)| rate.median >= 0.8 * base_rate.median && *peak <= 1.25 * base_peak)
}

/// The rate of messages whose dead letters have been discarded, beside that of fresh ones.
async fn once_no_longer_held(event_type: &str, aggregates: i64) -> bool {
    let (mut fresh, mut parked) = (Vec::new(), Vec::new());
    let each = |messages: i64, extra: &str| {
        format!(
            "produce(n, {}, '{event_type}', '{extra}') from generate_series(1, {aggregates}) n",
            messages / aggregates
        )
    };
    let rig = Rig::start(Topology::Single).await;
    if aggregates == 1 {
        rig.producer.run("update outbox.queue set partitions = 1").await;
    }
    let _relay = rig.relay();
    for _ in 0..RUNS {
        publish(&rig, &each(FRESH, "{}")).await;
        let mut worker = rig.worker(if aggregates == 1 { &["--prefetch", "50000"] } else { &[] });
        fresh.push(rate_of_next(&rig, FRESH).await);
        worker.terminate().await;

        publish(&rig, &each(aggregates, r#"{"then": "reject"}"#)).await;
        publish(&rig, &each(HELD, "{}")).await;
        let mut worker = rig.worker(&[]);
        rig.consumer.wait_for("select count(*) from inbox.parked", &(aggregates + HELD).to_string()).await;
        rig.consumer
            .run("select inbox.discard('counter', 'counts', message_id, 'bench', '') from inbox.parked where dead")
            .await;
        parked.push(rate_of_next(&rig, HELD).await);
        worker.terminate().await;
        rig.consumer.run("vacuum analyze").await;
    }
    let (fresh, parked) = (Spread::of(fresh), Spread::of(parked));
    println!(
        "{event_type}, {aggregates} aggregates: {parked} messages/s once no longer held, {fresh} fresh: {:.0}%",
        100.0 * parked.median / fresh.median
    );
    parked.median >= 0.5 * fresh.median
}

pub(super) async fn publish(rig: &Rig, produce: &str) {
    rig.producer.run(&format!("select {produce}")).await;
    let published = "select floor_position = (select max(position) from outbox.message) from outbox.relay_state";
    rig.producer.wait_for(published, "t").await;
}

/// Waits for this many effects, and returns their rate from the first to the last. It removes them.
pub(super) async fn rate_of_next(rig: &Rig, messages: i64) -> f64 {
    let began = Instant::now();
    while rig.consumer.number("select coalesce(max(id), 0) from effect").await < messages {
        assert!(began.elapsed() < jetbox_testkit::DEADLINE, "the consumer has stalled");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    rig.consumer.wait_for("select count(*) from effect", &messages.to_string()).await;
    let rate =
        rig.consumer.number("select (count(*) / extract(epoch from max(at) - min(at)))::bigint from effect").await;
    rig.consumer.run("truncate effect restart identity").await;
    rate as f64
}
