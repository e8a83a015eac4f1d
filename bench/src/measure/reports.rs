use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jetbox_testkit::sibling_binary;

use crate::statistics::Spread;
use crate::usage::peak_megabytes_of;
use crate::{Rig, Topology};

const MESSAGES: u32 = 5_000_000;
const LIMIT_MEGABYTES: f64 = 64.0;

/// Times `jetbox` and measures its memory with 5,000,000 messages kept on both sides, and 200 queues.
///
/// The rows are written straight into the tables. The stream holds only the last thousand, which take the real path.
pub async fn reports() -> bool {
    let rig = Rig::start(Topology::Single).await;
    let rows = format!(
        "from generate_series(1, {MESSAGES}) n, lateral (select now() - ({MESSAGES} - n) * interval '10ms' as at) t"
    );
    let ids = "'m-' || lpad(n::text, 34, '0'), 'Single', 'Order', 'ord-' || n / 5, 'req-' || n / 2";
    let names = "message_id, event_type, aggregate_type, aggregate_id, correlation_id";
    let producer = format!(
        "insert into outbox.message (queue_id, position, enqueued_at, occurred_at, event_version, {names}, payload)
         select 1, n, at, at, 1, {ids}, '{{}}' {rows};
         select setval('outbox.position_1', {MESSAGES})"
    );
    let receipts = format!(
        "select outbox.add_receipts(1, array_agg(n), array_agg(1), array_agg(n), array_agg(date_trunc('second', at)))
         {rows} group by n / 5000"
    );
    let consumer = format!(
        "insert into inbox.outcome (consumer_id, status, attempts, stream_sequence, enqueued_at, delivered_at,
         resolved_at, {names})
         select 1, 'processed', 1, n, at, at, at, {ids} {rows}"
    );
    let (mut relay, mut worker) = (rig.relay(), rig.worker(&[]));
    rig.producer.wait_for("select count(*) from outbox.consumer", "1").await;
    tokio::join!(relay.terminate(), worker.terminate());
    tokio::join!(rig.producer.run(&producer), rig.producer.run(&receipts), rig.consumer.run(&consumer));
    rig.producer.run(&format!("update outbox.relay_state set floor_position = {MESSAGES}")).await;
    tokio::join!(rig.producer.run("analyze"), rig.consumer.run("analyze"));
    let others = "select outbox.create_queue('other-' || n) from generate_series(1, 199) n";
    rig.producer.run(others).await;
    relay.restart();
    worker.restart();
    rig.producer.run("select produce(n, 1, 'Single') from generate_series(1, 1000) n").await;
    rig.drain().await;
    rig.producer.wait_for("select count(generation), count(leader) from outbox.queue_report", "200|200").await;

    let sides =
        ["select message_id, aggregate_id from outbox.message", "select message_id, aggregate_id from inbox.outcome"];
    let reconcile = ["reconcile", "--expected", sides[0], "--actual", sides[1]];
    let message = format!("m-{:034}", MESSAGES / 2);
    let mut passed = true;
    for (arguments, is_quick) in [
        (&["trace", &message][..], true),
        (&["trace", "ord-123456"], true),
        (&["trace", "req-2000000"], true),
        (&["status"], true),
        (&["audit"], false),
        (&reconcile, false),
    ] {
        let mut runs = Vec::new();
        for _ in 0..if is_quick { 5 } else { 1 } {
            runs.push(run(&rig, arguments).await);
        }
        let (seconds, peak) =
            (Spread::of(runs.iter().map(|run| run.0)), runs.iter().map(|run| run.1).fold(0.0, f64::max));
        let memory = if is_quick { String::new() } else { format!(", {peak:.1} MB at most") };
        println!("jetbox {}: {seconds} s{memory}", arguments[..if is_quick { arguments.len() } else { 1 }].join(" "));
        passed &= if is_quick { seconds.median < 1.0 } else { peak <= LIMIT_MEGABYTES };
    }
    passed
}

/// Seconds and megabytes. The command must find all in order.
async fn run(rig: &Rig, arguments: &[&str]) -> (f64, f64) {
    let mut command = Command::new(sibling_binary("jetbox"));
    command.env_clear().env("DATABASE_URL", rig.producer.url()).env("JETBOX_INBOX_URL", rig.consumer.url());
    command.env("NATS_URL", rig.nats_url()).args(arguments).stdout(Stdio::piped());
    let (began, mut child, mut peak) = (Instant::now(), command.spawn().unwrap(), 0.0);
    while child.try_wait().unwrap().is_none() {
        peak = peak_megabytes_of(child.id()).unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let (seconds, output) = (began.elapsed().as_secs_f64(), child.wait_with_output().unwrap());
    assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stdout));
    (seconds, peak)
}
