//! From enqueue to stored, under a steady load.

use std::time::Duration;

use jetbox_testkit::{Database, Nats, Process};

use super::Flags;
use super::arrivals::{Arrivals, Latency};
use super::chart::Panel;
use super::figures::Figures;
use super::figures::Target::AtMost;
use super::peers::debezium::Debezium;
use super::traffic::Paced;
use super::{lab, peers, traffic};
use crate::usage::processor_seconds;

/// No message may wait longer than this for there to have been no backlog.
const BACKLOG_MILLISECONDS: f64 = 1000.0;

struct Run {
    stored: Latency,
    transactions: Latency,
    /// What the relay or its peer used.
    percent_of_a_core: f64,
}

/// Writes for `warm_up`, and then measures for `lasts`.
async fn steady(
    (database, nats, stream): (&Database, &Nats, &str),
    mover: &Process,
    (warm_up, lasts): (Duration, Duration),
) -> Run {
    lab::flush_disk();
    let skipped = traffic::pace(database, 0, warm_up).await.messages;
    let before = processor_seconds(mover);
    let Paced { messages, transactions } = traffic::pace(database, skipped, lasts).await;
    let percent_of_a_core = 100.0 * (processor_seconds(mover) - before) / lasts.as_secs_f64();
    let all = skipped + messages;
    let stored = Arrivals::check(nats, &[stream.to_owned()], all).await.latency(skipped..all);
    Run { stored, transactions, percent_of_a_core }
}

pub(super) async fn beside_debezium(flags: &Flags, figures: &mut Figures) {
    figures.heading("From enqueue to stored, at 500 transactions/s of 4 messages");
    let times = (flags.seconds(3), flags.seconds(20));
    let server = lab::postgres().await;
    let mut debezium = None;
    if let Some(jars) = &flags.debezium {
        let started = debezium.insert(Debezium::start(jars, "latency", flags.count(200_000)).await);
        // Small batches take other paths through the JVM's code than a backlog does.
        steady((&started.database, &started.nats, &peers::streams()[0]), &started.engine, times).await;
        started.engine.freeze();
    }
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..flags.rounds {
        let (database, nats) = (lab::outbox(&server, &format!("round{round}"), "").await, [Nats::start().await]);
        let mut relay = lab::relay(&database, &nats);
        ours.push(steady((&database, &nats[0], lab::STREAM), &relay, times).await);
        relay.terminate().await;
        if let Some(debezium) = &mut debezium {
            debezium.engine.thaw();
            debezium.forget().await;
            theirs.push(
                steady((&debezium.database, &debezium.nats, &peers::streams()[0]), &debezium.engine, times).await,
            );
            debezium.engine.freeze();
        }
    }

    let medians = |name: &str, runs: &[Run]| {
        let median =
            |what, unit, of: fn(&Run) -> f64| figures.runs(&format!("{name}, {what}"), unit, runs.iter().map(of));
        let (p50, p99) = (median("p50", "ms", |run| run.stored.p50), median("p99", "ms", |run| run.stored.p99));
        median("the writers' transactions, p50", "ms", |run| run.transactions.p50);
        median("the writers' transactions, p99", "ms", |run| run.transactions.p99);
        median("its own process", "% of a core", |run| run.percent_of_a_core);
        (p50, p99)
    };
    let (p50, p99) = medians("Jetbox", &ours);
    let mut bars = vec![("Jetbox p50", p50), ("Jetbox p99", p99)];
    if debezium.is_some() {
        let (their_p50, their_p99) = medians("Debezium", &theirs);
        figures.judge("Jetbox / Debezium, p50", p50.median / their_p50.median, AtMost(1.0));
        figures.judge("Jetbox / Debezium, p99", p99.median / their_p99.median, AtMost(1.0));
        bars = vec![bars[0], ("Debezium p50", their_p50), bars[1], ("Debezium p99", their_p99)];
    }
    figures.panels.push(Panel { title: "From enqueue to stored, milliseconds (less is better)", bars });
}

/// Each variant runs once, for it is long enough to be its own average.
pub(super) async fn beside_old_transactions(flags: &Flags, figures: &mut Figures) {
    figures.heading("That load beside a transaction that stays open");
    let mut normal_p99 = 0.0;
    for (name, opening, rollbacks, seconds) in [
        ("normal", None, 0, 100),
        ("an old snapshot", Some("begin isolation level repeatable read; select count(*) from business"), 0, 300),
        ("an open write", Some("begin; select emit('orders', -1, -1, 150)"), flags.count(10_000), 300),
    ] {
        let (server, nats) = (lab::postgres().await, [Nats::start().await]);
        let database = lab::outbox(&server, "shop", "").await;
        let relay = lab::relay(&database, &nats);
        let mut old = database.pool().acquire().await.unwrap();
        if let Some(opening) = opening {
            sqlx::raw_sql(opening).execute(&mut *old).await.unwrap();
        }
        let lasts = flags.seconds(seconds);
        let load = steady((&database, &nats[0], lab::STREAM), &relay, (flags.seconds(3), lasts));
        // Spread among the commits, so that each leaves a gap of its own, and all are there for the second half.
        let (Run { stored: latency, transactions, .. }, ()) =
            tokio::join!(load, roll_back(&database, rollbacks, lasts / 2));

        figures.note(name, latency);
        figures.note(&format!("{name}, the writers' transactions"), transactions);
        match opening {
            None => normal_p99 = latency.p99,
            Some(_) => {
                figures.judge(&format!("{name}: longest wait, ms"), latency.longest, AtMost(BACKLOG_MILLISECONDS))
            }
        }
        if opening.is_some() && rollbacks == 0 {
            figures.judge("with the snapshot / normal, p99", latency.p99 / normal_p99, AtMost(1.5));
        }
    }
}

async fn roll_back(database: &Database, times: i64, within: Duration) {
    let began = tokio::time::Instant::now();
    for done in 0..times {
        tokio::time::sleep_until(began + within.mul_f64(done as f64 / times as f64)).await;
        database.run("begin; select emit('orders', -2, -2, 150); rollback").await;
    }
}
