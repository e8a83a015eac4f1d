use std::io::Read;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use jetbox_testkit::{Sandbox, sibling_binary};

use crate::usage::peak_megabytes_of;
use crate::{Rig, Topology};

const MESSAGES: u32 = 1_000_000;
const QUEUES: u32 = 200;
const LIMIT_SECONDS: f64 = 2.0;
const LIMIT_MEGABYTES: f64 = 64.0;

/// Times each of an operator's jobs to its first output and to its end, and measures its memory.
///
/// One of the queues has all of the messages. A relay publishes them, and their outcomes are written straight in.
pub async fn jobs() -> bool {
    let rig = Rig::start(Topology::Single).await;
    let (mut relay, mut worker) = (rig.relay(), rig.worker(&[]));
    rig.producer.wait_for("select count(*) from outbox.consumer", "1").await;
    tokio::join!(relay.terminate(), worker.terminate());
    let (rows, names) =
        (format!("from generate_series(1, {MESSAGES}) n"), "message_id, event_type, aggregate_type, aggregate_id");
    let ids = "'m-' || lpad(n::text, 34, '0'), 'Single', 'Order', 'ord-' || n / 5";
    let producer = format!(
        "insert into outbox.message (queue_id, position, enqueued_at, occurred_at, event_version, {names}, payload)
         select 1, n, now(), now(), 1, {ids}, '{{}}' {rows};
         select setval('outbox.position_1', {MESSAGES});
         select outbox.create_queue('q' || n) from generate_series(2, {QUEUES}) n"
    );
    let consumer = format!(
        "insert into inbox.outcome (consumer_id, status, attempts, stream_sequence, enqueued_at, delivered_at, {names})
         select 1, 'processed', 1, n, now(), now(), {ids} {rows};
         insert into inbox.action (consumer_id, action, actor, reason) select 1, 'retry', 'sam', 'why' {rows};
         update inbox.checkpoint set sequence = {MESSAGES}"
    );
    tokio::join!(rig.producer.run(&producer), rig.consumer.run(&consumer));
    relay.restart();
    let published =
        format!("select count(generation) = {QUEUES} and max(floor_position) = {MESSAGES} from outbox.relay_state");
    while rig.producer.rows(&published).await != "t" {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    for durable in rig.stream().await.unwrap().durable_names().await.unwrap() {
        rig.stream().await.unwrap().delete_durable(&durable).await.unwrap();
    }
    tokio::join!(rig.producer.run("analyze"), rig.consumer.run("analyze"));
    let folder = Sandbox::new("ids");
    let file = folder.write("ids", (1..=MESSAGES).map(|number| format!("old-{number:032}\n")).collect::<String>());

    let mut passed = true;
    let reports = ["status", "trace ord-1234", "history", "tail counts", "queue", "dlq list", "audit"];
    let changes = [
        "erase --aggregate Order:ord-1234",
        "queue grow counts --partitions 32",
        "consumer pause counter",
        "consumer resume counter",
        "consumer reset counter",
        &format!("consumer import mail --queue counts --ids @{}", file.display()),
        "consumer delete mail",
        "queue delete counts --force",
    ];
    for arguments in
        reports.map(str::to_owned).into_iter().chain(changes.map(|job| format!("{job} --reason bench --yes")))
    {
        let (first, last, peak) = run(&rig, &arguments).await;
        let name = arguments.split(" --").next().unwrap_or_default();
        println!("jetbox {name}: first output after {first:.2} s, ended after {last:.2} s, {peak:.0} MB at most");
        passed &= first <= LIMIT_SECONDS && peak <= LIMIT_MEGABYTES;
    }
    passed
}

/// Seconds to its first output and to its end, and megabytes. `tail` is ended at the limit.
async fn run(rig: &Rig, arguments: &str) -> (f64, f64, f64) {
    let (mut output, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(sibling_binary("jetbox"));
    command.env_clear().env("DATABASE_URL", rig.producer.url()).env("JETBOX_INBOX_URL", rig.consumer.url());
    command.env("NATS_URL", rig.nats_url()).args(arguments.split(' ')).stdin(Stdio::null());
    let (began, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
    drop(command);
    let reader = std::thread::spawn(move || {
        let mut text = vec![0];
        output.read_exact(&mut text).unwrap();
        let first = began.elapsed().as_secs_f64();
        output.read_to_end(&mut text).unwrap();
        (first, String::from_utf8_lossy(&text).into_owned())
    });
    while child.try_wait().unwrap().is_none() {
        peak = peak_megabytes_of(child.id()).unwrap_or(peak);
        if arguments.starts_with("tail") && began.elapsed().as_secs_f64() > LIMIT_SECONDS {
            child.kill().unwrap();
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let (last, (first, text)) = (began.elapsed().as_secs_f64(), reader.join().unwrap());
    let is_change = arguments.ends_with("--yes");
    assert!(!text.contains("error:") && (!is_change || child.wait().unwrap().success()), "{arguments}: {text}");
    (first, last, peak)
}
