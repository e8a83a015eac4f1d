use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jetbox_testkit::{Database, Process, sibling_binary};

use crate::{Rig, Topology};

const RELEASED_VERSION: i64 = 4;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How large the tables are.
#[derive(clap::Args)]
pub struct MigrationFlags {
    /// How many messages, receipts and outcomes there are
    #[arg(long, default_value_t = 10_000_000)]
    rows: u32,
}

/// Migrates large tables of the current release while a producer writes, and checks that they say the same afterwards.
pub async fn migration(MigrationFlags { rows }: &MigrationFlags) -> bool {
    let rig = Rig::start_empty(Topology::Single).await;
    let (producer, consumer) = (&rig.producer, &rig.consumer);
    for (database, schema) in [(producer, &jetbox_core::OUTBOX), (consumer, &jetbox_consumer::INBOX)] {
        database.run(schema.sql(0).strip_suffix(&schema.sql(RELEASED_VERSION)).unwrap()).await;
    }
    rig.create_tables().await;
    producer.run("select outbox.create_queue('archive'); update outbox.queue set paused = true where id = 2").await;
    let register = "insert into inbox.consumer (name, queue, namespace, ordering, retention, contract, retired)
                    values ('archiver', 'archive', 'outbox', 'strict', '30 days', '{}', true)";
    consumer.run(register).await;
    for first in (1..=*rows).step_by(STEP as usize) {
        fill(&rig, first, (first + STEP - 1).min(*rows)).await;
    }
    let before = summaries(&rig).await;

    let is_done = Arc::new(AtomicBool::new(false));
    let writer = tokio::spawn(write(Database::at(producer.url()), is_done.clone()));
    let mut has_shown_progress = true;
    for (database, arguments) in [(producer, &["migrate"][..]), (consumer, &["migrate", "--inbox"])] {
        let mut command = rig.command(&sibling_binary("jetbox"), database, &|url| url.to_owned());
        command.args(arguments);
        let (mut migration, began) = (Process::start(command), Instant::now());
        while migration.is_running() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        assert!(migration.exit().await.success(), "{}", migration.log());
        println!("{}jetbox {} took {:.0?}", migration.log(), arguments.join(" "), began.elapsed());
        has_shown_progress &= migration.log().matches('%').count() > 1;
    }
    is_done.store(true, Ordering::Relaxed);
    let longest = writer.await.unwrap();

    let is_whole = summaries(&rig).await == before;
    let _programs = (rig.relay(), rig.worker(&[]));
    rig.drain().await;
    let verdict = rig.verdict().await;
    println!("The {rows} older messages are {}.", if is_whole { "as they were" } else { "CHANGED" });
    println!("The producer's longest transaction took {longest:.0?}. What it wrote meanwhile: {verdict}");
    is_whole && has_shown_progress && verdict.is_clean() && longest <= LONGEST_WAIT
}

/// How many rows one statement writes.
const STEP: u32 = 250_000;

/// Adds published and processed messages, 1,000 for each second of a past week. Their receipts are in batches of 50.
async fn fill(rig: &Rig, first: u32, last: u32) {
    let rows = format!(
        "from generate_series({first}, {last}) n, lateral (select timestamptz '2026-01-01' + n * interval '1ms') t (at)"
    );
    let names = "message_id, event_type, aggregate_type, aggregate_id, correlation_id";
    let ids =
        "'019b5700-0000-7000-8000-' || lpad(n::text, 12, '0'), 'Paid' || n % 7, 'Order', 'ord-' || n / 5, 'req-' || n";
    let messages = format!(
        "insert into outbox.message (queue_id, position, enqueued_at, occurred_at, event_version, {names}, payload)
         select 2, n, at, at, 1, {ids}, to_json(repeat('x', 148)) {rows}"
    );
    let receipts = format!(
        "insert into outbox.receipt (queue_id, position, stream_sequence, recorded_at, tag)
         select 2, n, n # 3 + 4, date_bin('50ms', at, '2026-01-01'), n + 77 {rows}"
    );
    let outcomes = format!(
        "insert into inbox.outcome (consumer_id, status, attempts, stream_sequence, enqueued_at, delivered_at, resolved_at,
             fingerprint, {names})
         select 1, case n % 50 when 0 then 'ignored' else 'processed' end, 1 + (n % 99 = 0)::integer, n, at, at + '5ms',
             at + '9ms', hashint8extended(n, 0), {ids} {rows}"
    );
    tokio::join!(rig.producer.run(&messages), rig.producer.run(&receipts), rig.consumer.run(&outcomes));
}

/// Counts and checksums of the receipts and the outcomes.
async fn summaries(rig: &Rig) -> [String; 3] {
    let summary =
        |columns: &str, rows: &str| format!("select count(*), sum(hashtext(concat_ws(' ', {columns}))) from {rows}");
    let outcome = "message_id, status, attempts, event_type, aggregate_type, aggregate_id, correlation_id, fingerprint,
        stream_sequence, enqueued_at - '2026-01-01', delivered_at - enqueued_at, resolved_at - enqueued_at";
    let [messages, receipts, outcomes] = [
        summary("position, message_id", "outbox.message where queue_id = 2"),
        summary("position, stream_sequence, recorded_at, tag", "outbox.receipt where queue_id = 2"),
        summary(outcome, "inbox.outcome where consumer_id = 1"),
    ];
    tokio::join!(rig.producer.rows(&messages), rig.producer.rows(&receipts), rig.consumer.rows(&outcomes)).into()
}

/// Returns how long the slowest transaction took.
async fn write(database: Database, is_done: Arc<AtomicBool>) -> Duration {
    let mut longest = Duration::ZERO;
    while !is_done.load(Ordering::Relaxed) {
        let began = Instant::now();
        database
            .run(&format!("select produce({}, 1, 'Single'); select from outbox.pressure('counts')", fastrand::u8(..)))
            .await;
        longest = longest.max(began.elapsed());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    longest
}
