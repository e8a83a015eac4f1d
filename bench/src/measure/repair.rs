use std::time::{Duration, Instant};

use crate::{Rig, Topology};

const ROUNDS: usize = 5;
const LOST: u32 = 5;

/// After the broker has lost its last messages, how long until a new one has been handled in every partition, with a
/// short history and with one ten times as long.
pub async fn repair() -> bool {
    let mut rig = Rig::start(Topology::Single).await;
    let _running = (rig.relay(), rig.worker(&[]));
    let (mut medians, mut written) = (Vec::new(), 0);
    for history in [100_000, 1_000_000] {
        while written < history {
            rig.producer.run("select produce(n, 10, 'Bulk') from generate_series(1, 1000) n").await;
            written += 10_000;
        }
        rig.drain().await;
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let older = tokio::task::block_in_place(|| rig.nodes[0].copy_store());
            rig.producer.run(&format!("select produce(n, 1, 'Single') from generate_series(1, {LOST}) n")).await;
            rig.drain().await;
            tokio::task::block_in_place(|| rig.nodes[0].replace_store(Some(&older)));
            let before = rig.consumer.number("select max(id) from effect").await;
            // The broker's own start takes longer with a larger store, and is not counted.
            rig.nodes[0].restart().await;
            let began = Instant::now();
            rig.producer.run("select produce(n, 1, 'Single') from generate_series(1, 200) n").await;
            while rig.consumer.number(&format!("select count(*) from effect where id > {before}")).await < 200 {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            times.push(began.elapsed().as_secs_f64());
            rig.drain().await;
        }
        times.sort_by(f64::total_cmp);
        println!("{history} messages before the loss: {:.2} s, the median of {times:.2?}", times[ROUNDS / 2]);
        medians.push(times[ROUNDS / 2]);
    }
    let (ratio, verdict) = (medians[1] / medians[0], rig.verdict().await);
    let repairs = rig.producer.number("select repairs from outbox.relay_state").await;
    println!("ratio {ratio:.2} (limit 2); {repairs} repairs; {verdict}");
    ratio <= 2.0 && repairs == 2 * ROUNDS as i64 && verdict.is_clean()
}
