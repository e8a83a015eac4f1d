//! The whole path from the business transaction to the effect, on servers of its own, and writers that keep it full.
//!
//! The writers go as fast as they can, and wait whenever the effects are more than a fixed number of messages behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use jetbox_core::{enqueue, enqueue_all};
use jetbox_testkit::{Database, Nats, Postgres, Process, Proxy, in_time};
use sqlx::{Connection, PgPool};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::consumer::check_once_each;
use super::lab;
use super::peers::{self, usual};
use super::traffic::{AGGREGATES, OrderPaid};

const WRITERS: i64 = 8;
pub(super) const MOST_LAG: i64 = 2000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);
/// Those of the outbox and the stream. They are so short that each message is pruned while the writers still run.
const RETENTIONS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// With a delay, the lag alone can last 3 s, and the usual stack loses a message that the stream drops unread.
const DISTANT_RETENTIONS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(8)];

pub(super) struct Stack {
    pub outbox: Database,
    pub inbox: Database,
    is_jetbox: bool,
    /// The number of the next message.
    next: Arc<AtomicI64>,
    _programs: Vec<Process>,
    _tasks: JoinSet<()>,
    _servers: (Postgres, [Nats; 1], Proxy),
}

impl Stack {
    /// Jetbox, whose consumer has these flags, or with `None` the usual stack. Each packet to and from the database is held
    /// up for `delay`.
    pub async fn start(flags: Option<&[&str]>, delay: Duration) -> Self {
        let server = lab::postgres().await;
        let proxy = Proxy::to(server.port()).await;
        proxy.delay(delay);
        let reach =
            |database: Database| if delay.is_zero() { database } else { Database::at(&proxy.reroute(database.url())) };
        let inbox = reach(lab::inbox(&server, "points").await);
        let retentions = if delay.is_zero() { RETENTIONS } else { DISTANT_RETENTIONS };
        let (outbox, nats, _programs, _tasks) = if let Some(flags) = flags {
            let [outbox, stream] = retentions.map(|time| time.as_secs());
            let options = format!(", outbox_retention => '{outbox} s', stream_retention => '{stream} s'");
            let (outbox, nats) = (reach(lab::outbox(&server, "shop", &options).await), [Nats::start().await]);
            let programs =
                vec![lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &[flags, &["--retention=1s"]].concat())];
            lab::wait_until_reading(&inbox).await;
            (outbox, nats, programs, JoinSet::new())
        } else {
            let (outbox, nats) = (reach(usual::database(&server, "shop").await), peers::broker().await);
            let tasks = usual::start(&outbox, &inbox, &nats, retentions).await;
            (outbox, [nats], Vec::new(), tasks)
        };
        Self {
            outbox,
            inbox,
            is_jetbox: flags.is_some(),
            next: Arc::default(),
            _programs,
            _tasks,
            _servers: (server, nats, proxy),
        }
    }

    /// Writes transactions of `size` messages without a break, and returns the rate of the effects in each of the periods. It
    /// then waits for the last effect.
    pub async fn sustain(&self, size: i64, periods: &[Duration], mut each: impl FnMut(f64)) {
        lab::flush_disk();
        let mut latest = self.next.load(Ordering::Relaxed);
        let (allow, allowed) = watch::channel(latest + MOST_LAG);
        let writer = |n| write(self.outbox.pool().clone(), n, size, self.is_jetbox, self.next.clone(), allowed.clone());
        let writers: JoinSet<_> = (0..WRITERS).map(writer).collect();
        let mut observer = self.inbox.pool().acquire().await.unwrap();
        let mut effects = async || {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            sqlx::query_scalar("select coalesce(max(id), 0) from effect").fetch_one(&mut *observer).await.unwrap()
        };
        for period in periods {
            let (first, began) = (latest, Instant::now());
            while began.elapsed() < *period {
                latest = effects().await;
                allow.send_replace(latest + MOST_LAG);
            }
            each((latest - first) as f64 / began.elapsed().as_secs_f64());
        }
        drop(allow);
        writers.join_all().await;
        let written = self.next.load(Ordering::Relaxed);
        in_time(async { while effects().await < written {} }).await;
    }

    /// Panics unless each message has taken effect once, and with Jetbox in order. Returns the share that was out of order.
    pub async fn check(&self) -> f64 {
        let messages = self.next.load(Ordering::Relaxed);
        let reordered = check_once_each(&self.inbox, messages).await;
        assert!(!self.is_jetbox || reordered == 0, "messages were reordered");
        reordered as f64 / messages as f64
    }

    /// The shares of the messages that have been pruned from the outbox and from the inbox.
    pub async fn pruned(&self) -> [f64; 2] {
        let tables = if self.is_jetbox { ["outbox.message", "inbox.outcome"] } else { ["outbox", "seen"] };
        let [outbox, inbox] = tables.map(|table| format!("select count(*) from {table}"));
        let kept = [self.outbox.number(&outbox).await, self.inbox.number(&inbox).await];
        kept.map(|kept| 1.0 - kept as f64 / self.next.load(Ordering::Relaxed) as f64)
    }
}

/// Each transaction has a business row, and `size` messages of one aggregate. An aggregate has one writer.
async fn write(
    pool: PgPool,
    writer: i64,
    size: i64,
    is_jetbox: bool,
    next: Arc<AtomicI64>,
    mut allowed: watch::Receiver<i64>,
) {
    let mut connection = pool.acquire().await.unwrap();
    while allowed.wait_for(|allowed| next.load(Ordering::Relaxed) < *allowed).await.is_ok()
        && allowed.has_changed().is_ok()
    {
        let aggregate = fastrand::i64(0..AGGREGATES / WRITERS) * WRITERS + writer;
        let first = next.fetch_add(size, Ordering::Relaxed);
        let message = |n| OrderPaid::number(n).outgoing(aggregate);
        let mut tx = connection.begin().await.unwrap();
        sqlx::query("insert into business values ($1, 129000)").bind(first).execute(&mut *tx).await.unwrap();
        match (is_jetbox, size) {
            (true, 1) => drop(enqueue(&mut tx, message(first)).await.unwrap()),
            (true, _) => drop(enqueue_all(&mut tx, Vec::from_iter((first..first + size).map(message))).await.unwrap()),
            (false, _) => usual::enqueue(&mut tx, first..first + size, aggregate).await,
        }
        tx.commit().await.unwrap();
    }
}
