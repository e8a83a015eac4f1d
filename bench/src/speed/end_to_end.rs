//! From the business transaction to the committed effect: the highest rate at which the lag stays level.
//!
//! The writers go as fast as they can, and wait whenever the effects are more than a fixed number of messages behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use jetbox_core::enqueue_all;
use jetbox_testkit::{Database, Nats, Postgres};
use sqlx::{Connection, PgPool};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::chart::Panel;
use super::consumer::{GROUPS, check_once_each, time_to_effect};
use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::peers::{self, usual};
use super::traffic::{AGGREGATES, MESSAGES_A_TRANSACTION, OrderPaid};
use super::{Flags, lab};

const WRITERS: i64 = 8;
const MOST_LAG: i64 = 2000;
const BETWEEN_LOOKS: Duration = Duration::from_millis(20);

/// Each with the flag of Jetbox's consumer. The usual stack has none.
const STACKS: [(&str, Option<&str>); 3] =
    [("Jetbox, group commit", Some(GROUPS)), ("Jetbox, no groups", Some("--group=1")), ("The usual stack", None)];

struct Run {
    rate: f64,
    p99: f64,
    reordered: i64,
}

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    figures.heading(format!("From the business transaction to the effect, with at most {MOST_LAG} messages of lag"));
    let mut runs = STACKS.map(|_| Vec::new());
    for _ in 0..flags.rounds {
        for ((_, flag), runs) in STACKS.iter().zip(&mut runs) {
            runs.push(measure(&lab::postgres().await, *flag, flags.seconds(30)).await);
        }
    }
    let mut bars = Vec::new();
    for ((name, _), runs) in STACKS.into_iter().zip(&runs) {
        bars.push((name, figures.runs(name, "messages/s", runs.iter().map(|run| run.rate))));
        figures.runs("  from enqueue to effect at that rate, p99", "ms", runs.iter().map(|run| run.p99));
        figures.runs("  out of order", "messages", runs.iter().map(|run| run.reordered as f64));
    }
    figures.judge("group commit / the usual stack", bars[0].1 / bars[2].1, AtLeast(1.5));
    figures.note("no groups / the usual stack", format!("{:.2}", bars[1].1 / bars[2].1));
    figures.panels.push(Panel { title: "From commit to effect, messages a second (more is better)", bars });
}

async fn measure(server: &Postgres, flag: Option<&str>, lasts: Duration) -> Run {
    let inbox = lab::inbox(server, "points").await;
    let Some(flag) = flag else {
        let (outbox, nats) = (usual::database(server, "shop").await, peers::broker().await);
        let _tasks = usual::start(&outbox, &inbox, &nats).await;
        return sustain(&outbox, &inbox, false, lasts).await;
    };
    let (outbox, nats) = (lab::outbox(server, "shop", "").await, [Nats::start().await]);
    let _programs = (lab::relay(&outbox, &nats), lab::consumer(&inbox, &nats, &[flag]));
    lab::wait_until_reading(&inbox).await;
    let run = sustain(&outbox, &inbox, true, lasts).await;
    assert_eq!(run.reordered, 0, "messages were reordered");
    run
}

/// The first sixth of the time is a warm-up.
async fn sustain(outbox: &Database, inbox: &Database, is_jetbox: bool, lasts: Duration) -> Run {
    lab::flush_disk();
    let (next, (allow, allowed)) = (Arc::new(AtomicI64::new(0)), watch::channel(MOST_LAG));
    let writers =
        (0..WRITERS).map(|writer| write(outbox.pool().clone(), writer, is_jetbox, next.clone(), allowed.clone()));
    let writers: JoinSet<_> = writers.collect();
    let follow_for = async |time| {
        let began = Instant::now();
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            let latest = sqlx::query_scalar("select coalesce(max(id), 0) from effect");
            let latest: i64 = latest.fetch_one(inbox.pool()).await.unwrap();
            allow.send_replace(latest + MOST_LAG);
            if began.elapsed() > time {
                return (inbox.number("select count(*) from effect").await, Instant::now());
            }
        }
    };
    let (warm, end) = (follow_for(lasts / 6).await, follow_for(lasts * 5 / 6).await);
    drop(allow);
    writers.join_all().await;
    let reordered = check_once_each(inbox, next.load(Ordering::Relaxed)).await;
    Run {
        rate: (end.0 - warm.0) as f64 / (end.1 - warm.1).as_secs_f64(),
        p99: time_to_effect(inbox).await.1,
        reordered,
    }
}

/// Each transaction has a business row, and 4 messages of one aggregate. An aggregate has one writer.
async fn write(pool: PgPool, writer: i64, is_jetbox: bool, next: Arc<AtomicI64>, mut allowed: watch::Receiver<i64>) {
    let mut connection = pool.acquire().await.unwrap();
    for aggregate in (writer..AGGREGATES).step_by(WRITERS as usize).cycle() {
        if allowed.wait_for(|allowed| next.load(Ordering::Relaxed) < *allowed).await.is_err() {
            return;
        }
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
