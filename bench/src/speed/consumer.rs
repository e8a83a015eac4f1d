//! A consumer's rate, beside a loop that does only the same SQL, with no broker.

use std::time::Duration;

use jetbox_consumer::{Consumer, Event, Failure, Handler, Message, Start, Transaction};
use jetbox_runtime::program::{self, BrokerFlags, DatabaseFlags, LogFlags};
use jetbox_testkit::{DEADLINE, Database, Nats};
use serde::Deserialize;
use sqlx::{Connection, PgPool};
use tokio::task::JoinSet;

use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::traffic::{AGGREGATES, Backlog};
use super::{Flags, arrivals, lab};

/// A consumer's default concurrency.
const CONNECTIONS: i64 = 8;
/// The worker's flags for a batch handler.
pub(super) const BATCHES: &[&str] = &["--batch", "100"];
pub(super) const EFFECT: &str = "insert into effect (aggregate_id, n, enqueued_at) values ($1, $2, $3)";

/// How the measured consumer is started.
#[derive(clap::Args)]
pub struct WorkerFlags {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    #[command(flatten)]
    log: LogFlags,
    #[arg(long)]
    batch: Option<usize>,
    #[arg(long, value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
}

#[derive(Deserialize)]
struct OrderPaid {
    n: i64,
}

impl Event for OrderPaid {
    const TYPE: &str = "OrderPaid";
    const AGGREGATE: &str = "Order";
}

async fn one(mut tx: Transaction, paid: Message<OrderPaid>) -> Result<(), Failure> {
    let effect = sqlx::query(EFFECT).bind(&paid.envelope.aggregate_id).bind(paid.event.n);
    effect.bind(paid.envelope.enqueued_at).execute(&mut *tx).await?;
    Ok(())
}

async fn many(mut tx: Transaction, batch: Vec<Message<OrderPaid>>) -> Result<(), Failure> {
    sqlx::query("insert into effect (aggregate_id, n, enqueued_at) select * from unnest($1, $2, $3)")
        .bind(batch.iter().map(|paid| paid.envelope.aggregate_id.as_str()).collect::<Vec<_>>())
        .bind(batch.iter().map(|paid| paid.event.n).collect::<Vec<_>>())
        .bind(batch.iter().map(|paid| paid.envelope.enqueued_at).collect::<Vec<_>>())
        .execute(&mut *tx)
        .await?;
    Ok(())
}

/// Runs the measured consumer until SIGTERM.
pub async fn work(flags: WorkerFlags) -> anyhow::Result<()> {
    let _logs = flags.log.install()?;
    let handler =
        flags.batch.map_or(Handler::ack_after_commit(one), |size| Handler::batch_ack_after_commit(size, many));
    let mut consumer = Consumer::new("points", lab::QUEUE, Start::Beginning).handler(handler);
    if let Some(retention) = flags.retention {
        consumer = consumer.retention(retention);
    }
    let shutdown = program::shutdown_on_signal()?;
    Ok(consumer.run(flags.database.lazy_pool()?, flags.broker.broker()?, shutdown.cancelled()).await?)
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading("A consumer that inserts one row for each message");
    let server = lab::postgres().await;
    let (few, lots) = (flags.count(40_000), flags.count(300_000));
    let mut brokers = Vec::new();
    for messages in [few, lots] {
        let (database, nats) = (lab::outbox(&server, &format!("shop{messages}"), "").await, [Nats::start().await]);
        let _relay = lab::relay(&database, &nats);
        Backlog::of(messages).write(&database).await;
        arrivals::wait_for(&nats[0], &[lab::STREAM.to_owned()], messages).await;
        database.run("vacuum analyze").await;
        brokers.push(nats);
    }

    let (mut bare, mut single, mut batched) = (Vec::new(), Vec::new(), Vec::new());
    for round in 0..flags.rounds {
        let database = lab::inbox(&server, &format!("bare{round}")).await;
        lab::flush_disk();
        let loops = (0..CONNECTIONS).map(|lane| bare_loop(database.pool().clone(), lane, few));
        loops.collect::<JoinSet<_>>().join_all().await;
        bare.push(check_effects(&database, few).await);
        database.pool().close().await;

        for (rates, nats, messages, options) in
            [(&mut single, &brokers[0], few, &[][..]), (&mut batched, &brokers[1], lots, BATCHES)]
        {
            let database = lab::inbox(&server, &format!("points{messages}_{round}")).await;
            lab::flush_disk();
            let before = lab::wal_bytes(&database).await;
            let mut consumer = lab::consumer(&database, nats, options);
            rates.push(check_effects(&database, messages).await);
            consumer.terminate().await;
            if round == 0 && options.is_empty() {
                let wal = (lab::wal_bytes(&database).await - before) / messages as f64;
                let table = lab::table_bytes(&database, "inbox.outcome").await / messages as f64;
                figures.note("inbox.outcome with its indexes", format!("{table:.0} bytes a message"));
                figures.note("WAL, with the handler's row and the commit", format!("{wal:.0} bytes a message"));
            }
            // Or autovacuum would visit it during the next variant's run.
            database.run("vacuum analyze").await;
        }
    }
    let bare = figures.runs("the bare SQL loop", "messages/s", bare);
    let single = figures.runs("one message to a transaction", "messages/s", single);
    let batched = figures.runs("batches of 100", "messages/s", batched);
    figures.judge("one to a transaction / bare loop", single / bare, AtLeast(0.8));
    figures.judge("batches / one to a transaction", batched / single, AtLeast(8.0));
}

async fn bare_loop(pool: PgPool, lane: i64, messages: i64) {
    let mut connection = pool.acquire().await.unwrap();
    for n in (lane..messages).step_by(CONNECTIONS as usize) {
        let (order, now) = (format!("ord-{}", n % AGGREGATES), chrono::Utc::now());
        let mut tx = connection.begin().await.unwrap();
        let claim = sqlx::query(
            "insert into inbox.outcome (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
                 status, event_type, aggregate_type, aggregate_id, correlation_id)
             values ($1, $1, $2, 1, 1, $3, 'processed', 'OrderPaid', 'Order', $4, $5) on conflict do nothing",
        );
        let claim = claim.bind(now).bind(n).bind(format!("019b5700-0000-7000-8000-{n:012x}")).bind(&order);
        claim.bind(format!("req-{n}")).execute(&mut *tx).await.unwrap();
        sqlx::query(EFFECT).bind(&order).bind(n).bind(now).execute(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
    }
}

/// Panics unless the messages `0..messages` come to take effect, each once and in order. Returns their rate.
pub(super) async fn check_effects(database: &Database, messages: i64) -> f64 {
    let began = std::time::Instant::now();
    while database.number("select coalesce(max(id), 0) from effect").await < messages {
        assert!(began.elapsed() < DEADLINE, "the consumer has stalled");
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let tally = "select count(*), count(distinct n), max(n) + 1, count(*) filter (where n < before)
                 from (select n, lag(n) over (partition by aggregate_id order by id) as before from effect) e";
    database.wait_for(tally, &format!("{messages}|{messages}|{messages}|0")).await;
    database.number("select (count(*) / extract(epoch from max(at) - min(at)))::bigint from effect").await as f64
}
