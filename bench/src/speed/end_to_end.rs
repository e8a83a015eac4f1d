//! From the business transaction to the committed effect: the highest rate at which the lag stays level.
//!
//! The writers go as fast as they can, and wait whenever the effects are more than a fixed number of messages behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use jetbox_core::enqueue_all;
use jetbox_testkit::{Database, Nats, Postgres, Process, in_time};
use sqlx::{Connection, PgPool};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::chart::Panel;
use super::consumer::{GROUPS, check_once_each};
use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::peers::{self, usual};
use super::traffic::{AGGREGATES, MESSAGES_A_TRANSACTION, OrderPaid};
use super::turns::{in_turns, ratio};
use super::{Flags, lab};

const WRITERS: i64 = 8;
const MOST_LAG: i64 = 2000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Each with the flag of Jetbox's consumer. The usual stack has none.
const STACKS: [(&str, Option<&str>); 3] =
    [("Jetbox, group commit", Some(GROUPS)), ("Jetbox, no groups", Some("--group=1")), ("The usual stack", None)];

/// One of the stacks, running on servers of its own.
struct Stack {
    outbox: Database,
    inbox: Database,
    is_jetbox: bool,
    /// The number of the next message.
    next: Arc<AtomicI64>,
    _programs: Vec<Process>,
    _tasks: JoinSet<()>,
    _servers: (Postgres, [Nats; 1]),
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading(format!("From the business transaction to the effect, with at most {MOST_LAG} messages of lag"));
    let stacks = join_all(STACKS.map(|(_, flag)| Stack::start(flag))).await;
    let rates = in_turns(stacks.len(), 4 * flags.rounds, async |n| stacks[n].sustain(flags.seconds(5)).await).await;

    let mut bars = Vec::new();
    for (((name, _), stack), rates) in STACKS.into_iter().zip(&stacks).zip(&rates) {
        let messages = stack.next.load(Ordering::Relaxed);
        let reordered = check_once_each(&stack.inbox, messages).await;
        assert!(!stack.is_jetbox || reordered == 0, "messages were reordered");
        bars.push((name, figures.runs(name, "messages/s", rates.clone())));
        figures.note("  out of order", format!("{reordered} of {messages}"));
    }
    figures.judge("group commit / the usual stack", ratio(&rates[0], &rates[2]), AtLeast(1.5));
    figures.note("no groups / the usual stack", format!("{:.2}", ratio(&rates[1], &rates[2])));
    figures.panels.push(Panel { title: "From commit to effect, messages a second (more is better)", bars });
}

impl Stack {
    async fn start(flag: Option<&str>) -> Self {
        let (server, is_jetbox) = (lab::postgres().await, flag.is_some());
        let inbox = lab::inbox(&server, "points").await;
        let (outbox, nats, _programs, _tasks) = if let Some(flag) = flag {
            let (outbox, nats) = (lab::outbox(&server, "shop", "").await, [Nats::start().await]);
            let programs = vec![lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &[flag])];
            lab::wait_until_reading(&inbox).await;
            (outbox, nats, programs, JoinSet::new())
        } else {
            let (outbox, nats) = (usual::database(&server, "shop").await, peers::broker().await);
            let tasks = usual::start(&outbox, &inbox, &nats).await;
            (outbox, [nats], Vec::new(), tasks)
        };
        Self { outbox, inbox, is_jetbox, next: Arc::default(), _programs, _tasks, _servers: (server, nats) }
    }

    /// The rate of the effects from the first write until the last of them, so no lag is left uncounted.
    async fn sustain(&self, lasts: Duration) -> f64 {
        lab::flush_disk();
        let (first, began) = (self.next.load(Ordering::Relaxed), Instant::now());
        let (allow, allowed) = watch::channel(first + MOST_LAG);
        let writer = |n| write(self.outbox.pool().clone(), n, self.is_jetbox, self.next.clone(), allowed.clone());
        let writers: JoinSet<_> = (0..WRITERS).map(writer).collect();
        let effects = async || {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let latest = sqlx::query_scalar("select coalesce(max(id), 0) from effect");
            latest.fetch_one(self.inbox.pool()).await.unwrap()
        };
        while began.elapsed() < lasts {
            let latest: i64 = effects().await;
            allow.send_replace(latest + MOST_LAG);
        }
        drop(allow);
        writers.join_all().await;
        let written = self.next.load(Ordering::Relaxed);
        in_time(async { while effects().await < written {} }).await;
        (written - first) as f64 / began.elapsed().as_secs_f64()
    }
}

/// Each transaction has a business row, and 4 messages of one aggregate. An aggregate has one writer.
async fn write(pool: PgPool, writer: i64, is_jetbox: bool, next: Arc<AtomicI64>, mut allowed: watch::Receiver<i64>) {
    let mut connection = pool.acquire().await.unwrap();
    while allowed.wait_for(|allowed| next.load(Ordering::Relaxed) < *allowed).await.is_ok()
        && allowed.has_changed().is_ok()
    {
        let aggregate = fastrand::i64(0..AGGREGATES / WRITERS) * WRITERS + writer;
        let first = next.fetch_add(MESSAGES_A_TRANSACTION, Ordering::Relaxed);
        let numbers = first..first + MESSAGES_A_TRANSACTION;
        let mut tx = connection.begin().await.unwrap();
        sqlx::query("insert into business values ($1, 129000)").bind(first).execute(&mut *tx).await.unwrap();
        if is_jetbox {
            let messages = Vec::from_iter(numbers.map(|n| OrderPaid::number(n).outgoing(aggregate)));
            enqueue_all(&mut tx, messages).await.unwrap();
        } else {
            usual::enqueue(&mut tx, numbers, aggregate).await;
        }
        tx.commit().await.unwrap();
    }
}
