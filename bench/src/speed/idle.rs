//! What idle queues cost, and how soon one of them notices a change.

use std::time::Duration;

use jetbox_testkit::{Database, Nats, Postgres, eventually};
use tokio::time::sleep;

use super::figures::Figures;
use super::figures::Target::AtMost;
use super::{Flags, arrivals, lab};
use crate::usage::{bytes_written, processor_seconds, processor_seconds_of};

const QUEUES: usize = 200;
/// Long enough for every queue to come to rest.
const SETTLE: Duration = Duration::from_secs(12);

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    many_queues(flags, figures).await;
    figures.heading("An idle queue with a relay and a consumer");
    let mut traffic = Vec::new();
    for size in [150, 500_000] {
        let (server, mut nats) = (lab::postgres().await, [Nats::start().await]);
        let (outbox, inbox) = (lab::outbox(&server, "shop", "").await, lab::inbox(&server, "points").await);
        let programs = [lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &[])];
        outbox.run(&format!("select emit('orders', 0, 0, {size})")).await;
        inbox.wait_for("select count(*) from effect", "1").await;
        sleep(SETTLE).await;
        let lasts = flags.seconds(20);
        let (sent, used) = (bytes_written(nats[0].process()), programs.each_ref().map(processor_seconds));
        sleep(lasts).await;
        traffic.push((bytes_written(nats[0].process()) - sent) / lasts.as_secs_f64());
        let [relay, consumer] =
            [0, 1].map(|n| 100.0 * (processor_seconds(&programs[n]) - used[n]) / lasts.as_secs_f64());
        figures.note(
            &format!("after a message of {size} bytes"),
            format!(
                "{:.0} bytes/s from the broker; relay {relay:.1}%, consumer {consumer:.1}%",
                traffic[traffic.len() - 1]
            ),
        );
    }
    figures.judge("large / small, bytes from the broker", traffic[1] / traffic[0], AtMost(1.2));
}

async fn many_queues(flags: &Flags, figures: &mut Figures) {
    figures.heading(format!("{QUEUES} idle queues"));
    let settings = ["shared_preload_libraries=pg_stat_statements", "pg_stat_statements.track_utility=on"];
    let (server, mut nats) = (Postgres::start_with(&settings).await, [Nats::start().await]);
    let database = lab::outbox(&server, "shop", "").await;
    let each = format!("from generate_series(1, {QUEUES} - 1) n");
    database.run(&format!("create extension pg_stat_statements; select outbox.create_queue('q' || n) {each}")).await;
    database.run(&format!("select emit('q' || n, n, n, 150) {each}")).await;
    let relay = lab::relay(&database, &nats);
    database.wait_for("select count(*) from outbox.receipt", &(QUEUES - 1).to_string()).await;
    sleep(SETTLE).await;

    let backends = database.rows("select pid from pg_stat_activity").await;
    let mut usage = async || {
        let database_seconds = backends.lines().filter_map(|id| processor_seconds_of(id.parse().ok()?)).sum();
        let statements = database.number("select sum(calls) from pg_stat_statements").await as f64;
        [statements, processor_seconds(&relay), database_seconds, processor_seconds(nats[0].process())]
    };
    let (before, lasts) = (usage().await, flags.seconds(60));
    sleep(lasts).await;
    let after = usage().await;
    let [statements, in_relay, in_database, in_broker] =
        [0, 1, 2, 3].map(|n| (after[n] - before[n]) / lasts.as_secs_f64());
    figures.judge("statements/s", statements, AtMost(50.0));
    let shares = [in_relay, in_database, in_broker].map(|share| 100.0 * share);
    figures.note("% of a core: relay, PostgreSQL, NATS", format!("{shares:.1?}"));
    figures.judge("% of a core, in all", shares.iter().sum::<f64>(), AtMost(5.0));

    let [mut rested, mut awake, mut unwoken, mut lost] = [const { Vec::new() }; 4];
    for queue in 1..=9 {
        for (waits, sequence) in [(&mut rested, 2), (&mut awake, 3)] {
            // For the reader to fall asleep, and off the beat of the survey.
            sleep(Duration::from_millis(fastrand::u64(100..300))).await;
            let enqueue = format!("select emit('q{queue}', 0, 0, 150)");
            waits.push(time_to_store(&database, &nats[0], &enqueue, queue, sequence).await);
        }
        let insert = format!(
            "insert into outbox.message (position, enqueued_at, occurred_at, queue_id, event_version, message_id,
                 event_type, aggregate_type, aggregate_id)
             select nextval(outbox.positions(id)), now(), now(), id, 1, 'quiet', 'OrderPaid', 'Order', '1'
             from outbox.queue_id('q{}') id",
            10 + queue
        );
        unwoken.push(time_to_store(&database, &nats[0], &insert, 10 + queue, 2).await);
        arrivals::connect(&nats[0]).await.delete_stream(format!("outbox_q{}", 20 + queue)).await.unwrap();
        lost.push(time_to_store(&database, &nats[0], "select", 20 + queue, 1).await);
    }
    figures.runs("a first message after idling", "ms", rested);
    figures.runs("a message soon after another", "ms", awake);
    figures.runs("a message whose wake-up was lost", "ms", unwoken);
    figures.runs("a deleted stream is whole again after", "ms", lost);
}

/// The milliseconds from the start of `sql` until the broker has stored this sequence, by its own clock.
async fn time_to_store(database: &Database, nats: &Nats, sql: &str, queue: usize, sequence: u64) -> f64 {
    let stream = arrivals::connect(nats).await.get_stream_no_info(format!("outbox_q{queue}")).await.unwrap();
    let (began, mut stored_at) = (chrono::Utc::now(), None);
    database.run(sql).await;
    eventually(true, async || {
        sleep(Duration::from_millis(50)).await;
        stored_at = stream.get_raw_message(sequence).await.ok().map(|message| message.time);
        stored_at.is_some()
    })
    .await;
    (stored_at.unwrap() - began).as_seconds_f64() * 1e3
}
