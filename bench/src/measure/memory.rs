use std::time::{Duration, Instant};

use crate::usage::peak_megabytes;
use crate::{Rig, Topology};

/// More than a few pages, and far less than any of these backlogs.
const LIMIT_MEGABYTES: f64 = 64.0;

/// The relay's peak memory as it drains each backlog, and a consumer's as it drains the large messages.
pub async fn memory() -> bool {
    let large =
        "select produce(n, 1, 'Bulk', jsonb_build_object('pad', repeat('x', 500000))) from generate_series(1, 2000) n";
    let small =
        |count: u32| format!("select count(produce(n % 1000, 100, 'Bulk')) from generate_series(1, {}) n", count / 100);
    let mut passed = true;
    for (name, messages, enqueue) in [
        ("one transaction of 100,000 messages", 100_000, small(100_000)),
        ("one transaction of 1,000,000 messages", 1_000_000, small(1_000_000)),
        ("2,000 messages of 500 kB", 2000, large.to_owned()),
    ] {
        let rig = Rig::start(Topology::Single).await;
        let relay = rig.relay();
        rig.producer.run(&enqueue).await;
        let began = Instant::now();
        rig.producer.wait_for("select floor_position from outbox.relay_state", &messages.to_string()).await;
        let (took, peak) = (began.elapsed().max(Duration::from_millis(1)), peak_megabytes(&relay));
        assert_eq!(rig.stream().await.unwrap().info().await.unwrap().unwrap().state.messages, messages);
        println!("{name}: relay {peak:.1} MB at most, drained in {:.1} s", took.as_secs_f64());
        passed &= peak <= LIMIT_MEGABYTES;

        if enqueue == large {
            let worker = rig.worker(&[]);
            rig.drain().await;
            let (verdict, peak) = (rig.verdict().await, peak_megabytes(&worker));
            println!("{name}: consumer {peak:.1} MB at most, with its 32 MiB of prefetch; {verdict}");
            passed &= verdict.is_clean() && peak <= 4.0 * LIMIT_MEGABYTES;
        }
    }
    passed
}
