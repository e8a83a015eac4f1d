use std::time::{Duration, Instant};

use jetbox_testkit::{Process, eventually};

use crate::usage::peak_megabytes;
use crate::{Rig, Topology};

const MESSAGES: i64 = 1_000_000;
/// The relay's own limit while it drains, and the default prefetch twice over beside a consumer's code.
const MOST_MEGABYTES: (f64, f64) = (30.0, 100.0);

/// A new consumer works off the same history twice, beside live traffic: from the stream, and then from the outbox.
pub async fn catch_up() -> bool {
    let rig = Rig::start(Topology::Single).await;
    let mut relay = rig.relay();
    for _ in 0..MESSAGES / 10_000 {
        rig.producer.run("select produce(n, 10, 'Bulk') from generate_series(1, 1000) n").await;
    }
    rig.producer.wait_for("select logged from outbox.relay_state", &MESSAGES.to_string()).await;
    rig.producer.run("vacuum analyze").await;
    let (from_stream, _) = work_off(&rig, &mut relay, "the stream").await;

    rig.producer
        .run("select outbox.create_queue('counts', stream_retention => '5s'); delete from outbox.consumer")
        .await;
    let stream = rig.stream().await.unwrap();
    let dropped = async || stream.info().await.ok().flatten().is_some_and(|info| info.state.messages == 0);
    eventually(true, dropped).await;
    let accounted = format!("select accounted_through >= {MESSAGES} from outbox.relay_state");
    rig.producer.wait_for(&accounted, "t").await;
    rig.consumer.run("truncate effect, inbox.packed_outcome, inbox.consumer cascade").await;
    let (from_outbox, is_bounded) = work_off(&rig, &mut relay, "the outbox").await;
    let (ratio, verdict) = (from_outbox / from_stream, rig.verdict().await);
    println!("ratio {ratio:.2} (at least 0.5); {verdict}");
    ratio >= 0.5 && is_bounded && verdict.is_clean()
}

/// Returns the rate, and whether memory stayed within its limits.
async fn work_off(rig: &Rig, relay: &mut Process, source: &str) -> (f64, bool) {
    relay.terminate().await;
    relay.restart();
    let first_effect = rig.consumer.number("select last_value from effect_id_seq").await;
    let first_live = rig.producer.number("select max(position) from outbox.message").await;
    let (mut worker, began) = (rig.worker(&[]), Instant::now());
    while rig.consumer.number("select last_value from effect_id_seq").await - first_effect < MESSAGES {
        assert!(began.elapsed() < Duration::from_secs(1800), "the consumer has not caught up");
        rig.producer.run("select produce(n, 1, 'Bulk') from generate_series(1, 20) n").await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let rate = MESSAGES as f64 / began.elapsed().as_secs_f64();
    rig.drain().await;
    let peaks = (peak_megabytes(relay), peak_megabytes(&worker));
    let waits = format!(
        "select round(1000 * percentile_cont(0.99) within group (order by extract(epoch from published_at - enqueued_at)))
         from outbox.message_status where position > {first_live}"
    );
    println!(
        "from {source}: {rate:.0} a second; peaks of {:.0} MB in the relay and {:.0} MB in the consumer; \
         live messages had their receipts within {} ms (p99)",
        peaks.0,
        peaks.1,
        rig.producer.rows(&waits).await
    );
    worker.terminate().await;
    (rate, peaks.0 <= MOST_MEGABYTES.0 && peaks.1 <= MOST_MEGABYTES.1)
}
