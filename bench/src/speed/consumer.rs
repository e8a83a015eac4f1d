//! A consumer's rate, beside a loop that does only the same SQL, with no broker.

use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_consumer::{Consumer, Event, Failure, Handler, Message, Start, Transaction};
use jetbox_runtime::postgres::Query;
use jetbox_runtime::program::{self, BrokerFlags, DatabaseFlags, LogFlags};
use jetbox_testkit::{DEADLINE, Database, Nats, Postgres};
use serde::Deserialize;
use sqlx::{Connection, PgPool};
use tokio::task::JoinSet;

use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::traffic::{AGGREGATES, Backlog};
use super::turns::{in_turns, ratio};
use super::{Flags, arrivals, lab};

/// A consumer's default concurrency.
pub(super) const CONNECTIONS: i64 = 8;
/// The worker's flag for group commit.
pub(super) const GROUPS: &str = "--group=32";
pub(super) const EFFECT: &str = "insert into effect (aggregate_id, n, enqueued_at) values ($1, $2, $3)";
const SHARED_EFFECT: &str = "with granted as (update account set points = points + 1 where id = $4 returning id)
    insert into effect (aggregate_id, n, enqueued_at) select $1, $2, $3 from granted";

/// The bare loop's table, which has what an outcome says in plain columns, and finds it in the same ways.
const PLAIN_INBOX: &str = r#"create table plain_inbox (enqueued_at timestamptz, delivered_at timestamptz,
        resolved_at timestamptz default clock_timestamp(), stream_sequence bigint, consumer_id integer, attempts integer,
        message_id text collate "C", status text, event_type text, aggregate_type text, aggregate_id text collate "C",
        correlation_id text collate "C", primary key (message_id, consumer_id));
    create index on plain_inbox (consumer_id, resolved_at);
    create index on plain_inbox (aggregate_id);
    create index on plain_inbox (correlation_id)"#;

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
    #[arg(long, default_value_t = 1)]
    group: usize,
    /// Each message also updates one of this many rows
    #[arg(long, default_value_t = 0)]
    shared_rows: i64,
    #[arg(long, value_parser = humantime::parse_duration)]
    retention: Option<Duration>,
    /// One in this many messages fails its first attempt
    #[arg(long)]
    fail_one_in: Option<i64>,
    /// This message is a dead letter at its first attempt
    #[arg(long)]
    reject: Option<i64>,
}

#[derive(Deserialize)]
struct OrderPaid {
    n: i64,
}

impl Event for OrderPaid {
    const TYPE: &str = "OrderPaid";
    const AGGREGATE: &str = "Order";
}

fn effect(order: &str, n: i64, enqueued_at: impl Into<DateTime<Utc>>, shared_rows: i64) -> Query<'static> {
    let statement = |sql| sqlx::query(sql).bind(order).bind(n).bind(enqueued_at.into());
    if shared_rows == 0 { statement(EFFECT) } else { statement(SHARED_EFFECT).bind(fastrand::i64(0..shared_rows)) }
}

async fn one(mut tx: Transaction, paid: Message<OrderPaid>, shared_rows: i64) -> Result<(), Failure> {
    let enqueued_at = paid.envelope.enqueued_at.ok_or("it has no enqueue time")?;
    effect(&paid.envelope.aggregate_id, paid.event.n, enqueued_at, shared_rows).execute(&mut *tx).await?;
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
    let single = Handler::ack_after_commit(move |tx, paid: Message<OrderPaid>| async move {
        match Some(paid.event.n).filter(|_| paid.attempt == 1) {
            Some(n) if flags.reject == Some(n) => Err(Failure::reject("as asked")),
            Some(n) if flags.fail_one_in.is_some_and(|every| n % every == 0) => Err(Failure::retry("as asked")),
            _ => one(tx, paid, flags.shared_rows).await,
        }
    });
    let handler = flags.batch.map_or(single, |size| Handler::batch_ack_after_commit(size, many));
    let mut consumer = Consumer::new("points", lab::QUEUE, Start::Beginning).handler(handler).group_commit(flags.group);
    if let Some(retention) = flags.retention {
        consumer = consumer.retention(retention);
    }
    let shutdown = program::shutdown_on_signal()?;
    Ok(consumer.run(flags.database.lazy_pool()?, flags.broker.broker()?, shutdown.cancelled()).await?)
}

/// A stream with a backlog, which each run reads into a new inbox.
struct Stock {
    nats: [Nats; 1],
    messages: i64,
}

impl Stock {
    async fn new(server: &Postgres, messages: i64) -> Self {
        let (database, nats) = (lab::outbox(server, &format!("shop{messages}"), "").await, [Nats::start().await]);
        let _relay = lab::relay(&database, &nats);
        Backlog::of(messages).write(&database).await;
        arrivals::wait_for(&nats[0], &[lab::STREAM.to_owned()], messages).await;
        database.run("vacuum analyze").await;
        Self { nats, messages }
    }

    /// The rate of a consumer with this flag, or without one of the bare loop. Also the bytes of WAL for each message.
    async fn measure(&self, server: &Postgres, flag: Option<&str>, shared_rows: i64) -> [f64; 2] {
        let database = lab::inbox(server, &format!("points{}", fastrand::u32(..))).await;
        database.run(PLAIN_INBOX).await;
        lab::flush_disk();
        let before = lab::wal_bytes(&database).await;
        let rows = format!("--shared-rows={shared_rows}");
        let consumer = flag.map(|flag| lab::consumer(&database, &self.nats, &[flag, &rows]));
        let lanes = if consumer.is_none() { CONNECTIONS } else { 0 };
        let loops = (0..lanes).map(|lane| bare_loop(database.pool().clone(), lane, self.messages, shared_rows));
        loops.collect::<JoinSet<_>>().join_all().await;
        let rate = check_effects(&database, self.messages).await;
        if let Some(mut consumer) = consumer {
            consumer.terminate().await;
        }
        let wal = lab::wal_bytes(&database).await - before;
        // Or autovacuum would visit it during the next run.
        database.run("vacuum analyze").await;
        database.pool().close().await;
        [rate, wal / self.messages as f64]
    }
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    let server = lab::postgres().await;
    let [few, some, lots] = [5_000, 15_000, 40_000].map(|messages| Stock::new(&server, flags.count(messages)));
    let (few, some, lots) = (few.await, some.await, lots.await);
    for (what, shared_rows, singly, grouped) in [
        ("", 0, &some, &lots),
        (", and updates one of 1,000", 1000, &some, &some),
        (", and updates one", 1, &few, &few),
    ] {
        figures.heading(format!("A consumer that inserts a row for each message{what}"));
        let mut variants = vec![
            ("the bare SQL loop", None, singly),
            ("one message to a transaction", Some("--group=1"), singly),
            ("groups of up to 32", Some(GROUPS), grouped),
        ];
        variants.extend((shared_rows == 0).then_some(("batches of up to 100", Some("--batch=100"), &lots)));
        let mut wals = Vec::new();
        let turn = async |n: usize| {
            let [rate, wal] = variants[n].2.measure(&server, variants[n].1, shared_rows).await;
            wals.extend((n == 1).then_some(wal));
            rate
        };
        let rates = in_turns(variants.len(), if shared_rows == 0 { 3 } else { 1 } * flags.rounds, turn).await;
        variants.iter().zip(&rates).for_each(|((name, ..), rates)| _ = figures.runs(name, "messages/s", rates.clone()));
        let (bare, single, groups) = (&rates[0], &rates[1], &rates[2]);
        figures.judge(&format!("groups / one to a transaction{what}"), ratio(groups, single), AtLeast(1.0));
        if shared_rows == 1000 {
            figures.judge("groups / bare loop, with shared rows", ratio(groups, bare), AtLeast(1.2));
        } else if shared_rows == 0 {
            figures.judge("groups / bare loop", ratio(groups, bare), AtLeast(2.5));
            figures.judge("one to a transaction / bare loop", ratio(single, bare), AtLeast(0.9));
            figures.runs("WAL, with the handler's row and the commit", "bytes a message", wals);
        }
    }
}

async fn bare_loop(pool: PgPool, lane: i64, messages: i64, shared_rows: i64) {
    let mut connection = pool.acquire().await.unwrap();
    for n in (lane..messages).step_by(CONNECTIONS as usize) {
        let (order, now) = (format!("ord-{}", n % AGGREGATES), Utc::now());
        let mut tx = connection.begin().await.unwrap();
        let claim = sqlx::query(
            "insert into plain_inbox (enqueued_at, delivered_at, stream_sequence, consumer_id, attempts, message_id,
                 status, event_type, aggregate_type, aggregate_id, correlation_id)
             values ($1, $1, $2, 1, 1, $3, 'processed', 'OrderPaid', 'Order', $4, $5) on conflict do nothing",
        );
        let claim = claim.bind(now).bind(n).bind(format!("019b5700-0000-7000-8000-{n:012x}")).bind(&order);
        claim.bind(format!("req-{n}")).execute(&mut *tx).await.unwrap();
        effect(&order, n, now, shared_rows).execute(&mut *tx).await.unwrap();
        tx.commit().await.unwrap();
    }
}

/// Panics unless the messages `0..messages` come to take effect, each once and in order. Returns their rate.
pub(super) async fn check_effects(database: &Database, messages: i64) -> f64 {
    assert_eq!(check_once_each(database, messages).await, 0, "messages were reordered");
    database.number("select (count(*) / extract(epoch from max(at) - min(at)))::bigint from effect").await as f64
}

/// The same in any order. Returns how many took effect after a later one of their aggregate.
pub(super) async fn check_once_each(database: &Database, messages: i64) -> i64 {
    let began = std::time::Instant::now();
    // The first is cheap, and is ahead by what has been rolled back.
    for progress in ["select coalesce(max(id), 0) from effect", "select count(*) from effect"] {
        while database.number(progress).await < messages {
            assert!(began.elapsed() < DEADLINE, "the consumer has stalled");
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }
    let tally = database.rows("select count(*), count(distinct n), max(n) + 1 from effect").await;
    assert_eq!(tally, format!("{messages}|{messages}|{messages}"));
    let reordered = "select count(*) filter (where n < before)
                     from (select n, lag(n) over (partition by aggregate_id order by id) as before from effect) e";
    database.number(reordered).await
}

/// The median and the 99th percentile of the time from enqueue to effect, in milliseconds.
pub(super) async fn time_to_effect(database: &Database) -> (f64, f64) {
    let sql = "select ms[1], ms[2] from (select percentile_cont(array[0.5, 0.99])
                   within group (order by date_part('epoch', at - enqueued_at) * 1000) as ms from effect) p";
    sqlx::query_as(sql).fetch_one(database.pool()).await.unwrap()
}
