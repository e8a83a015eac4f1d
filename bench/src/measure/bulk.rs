use std::time::Instant;

use jetbox_testkit::{Process, sibling_binary};

use crate::{Rig, Topology};

const DEAD_LETTERS: u32 = 100_000;

/// Times the erasure of an aggregate and of one four times as large, and the discarding of many dead letters.
pub async fn bulk() -> bool {
    let rig = Rig::start(Topology::Single).await;
    let (_relay, mut worker) = (rig.relay(), rig.worker(&[]));
    // Both are written first, since the broker's time for a deletion depends on the size of its file.
    rig.producer.run("select produce(1, 1000, 'Bulk'), produce(2, 4000, 'Bulk')").await;
    rig.drain().await;
    let mut seconds = Vec::new();
    for (aggregate, messages) in [("Counter:1", 1000), ("Counter:2", 4000)] {
        let took = time(&rig, &["erase", "--aggregate", aggregate]).await;
        println!("Erasing an aggregate of {messages} messages took {took:.1} s.");
        seconds.push(took);
    }
    assert_eq!(rig.producer.number("select count(erased_at) from outbox.message").await, 5000);

    worker.terminate().await;
    let letters = format!(
        "insert into inbox.parked (consumer_id, message_id, partition, event_type, aggregate_type, aggregate_id, rank,
             stream_sequence, enqueued_at, delivered_at, body, holds, dead, attempts, last_error)
         select 1, 'dead-' || n, n % 16, 'Single', 'Order', 'ord-' || n, n, n, now(), now(), repeat('x', 420)::bytea,
             true, true, 1, 'no such account'
         from generate_series(1, {DEAD_LETTERS}) n"
    );
    rig.consumer.run(&letters).await;
    let rate = f64::from(DEAD_LETTERS) / time(&rig, &["dlq", "discard", "--all"]).await;
    println!("Discarding {DEAD_LETTERS} dead letters ran at {rate:.0} a second.");
    let discarded = rig.consumer.number("select count(*) from inbox.message_status where status = 'discarded'").await;
    assert_eq!(discarded, i64::from(DEAD_LETTERS));
    seconds[1] / seconds[0] <= 5.0
}

async fn time(rig: &Rig, arguments: &[&str]) -> f64 {
    let mut command = rig.command(&sibling_binary("jetbox"), &rig.producer, &|url| url.to_owned());
    command.env("JETBOX_INBOX_URL", rig.consumer.url()).args(arguments).args(["--reason", "bench", "--yes"]);
    let (began, mut change) = (Instant::now(), Process::start(command));
    assert!(change.exit().await.success(), "{}", change.log());
    began.elapsed().as_secs_f64()
}
