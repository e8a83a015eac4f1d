//! From the business transaction to the committed effect: the highest rate at which the lag stays level, with pruning on.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use sqlx::Executor;

use super::Flags;
use super::chart::Panel;
use super::consumer::GROUPS;
use super::figures::Figures;
use super::figures::Target::AtLeast;
use super::stack::{MOST_LAG, Stack};
use super::traffic::MESSAGES_A_TRANSACTION;
use super::turns::{in_turns, ratio};
use crate::statistics::Spread;

/// Each with the flags of Jetbox's consumer. The usual stack has none.
const STACKS: [(&str, Option<&[&str]>); 3] =
    [("Jetbox, group commit", Some(&[GROUPS])), ("Jetbox", Some(&[])), ("The usual stack", None)];

pub(super) async fn run(flags: &Flags, figures: &mut Figures) {
    let rates = compare(flags, figures, MESSAGES_A_TRANSACTION, Duration::ZERO).await;
    figures.judge("group commit / the usual stack", ratio(&rates[0], &rates[2]), AtLeast(1.5));
    figures.judge("Jetbox / the usual stack", ratio(&rates[1], &rates[2]), AtLeast(0.95));
    let bars = STACKS.iter().zip(rates).map(|((name, _), rates)| (*name, Spread::of(rates))).collect();
    figures.panels.push(Panel { title: "From commit to effect, messages a second (more is better)", bars });
}

pub(super) async fn singly(flags: &Flags, figures: &mut Figures) {
    let rates = compare(flags, figures, 1, Duration::ZERO).await;
    figures.note("group commit / the usual stack", ratio(&rates[0], &rates[2]));
    figures.note("Jetbox / the usual stack", ratio(&rates[1], &rates[2]));
}

pub(super) async fn across_zones(flags: &Flags, figures: &mut Figures) {
    // The timer rounds this up to its next tick, which gives about a millisecond each way.
    let rates = compare(flags, figures, MESSAGES_A_TRANSACTION, Duration::from_micros(1)).await;
    figures.note("group commit / the usual stack", ratio(&rates[0], &rates[2]));
    figures.judge("Jetbox / the usual stack, across zones", ratio(&rates[1], &rates[2]), AtLeast(1.0));
}

/// Each stack's rate in each round.
async fn compare(flags: &Flags, figures: &mut Figures, size: i64, delay: Duration) -> Vec<Vec<f64>> {
    figures.heading(format!("From commit to effect, {size} to a transaction, with at most {MOST_LAG} messages of lag"));
    let stacks = join_all(STACKS.map(|(_, flags)| Stack::start(flags, delay))).await;
    figures.runs("a round trip to the database", "ms", round_trips(&stacks[0]).await);
    // In a turn's first period, the last stack finishes its pruning and this one starts. The second has two sweeps.
    let turn = async |n: usize| {
        let mut last = 0.0;
        stacks[n].sustain(size, &[flags.seconds(3), flags.seconds(6)], |rate| last = rate).await;
        last
    };
    let rates = in_turns(stacks.len(), 2 * flags.rounds, turn).await;
    for (((name, _), stack), rates) in STACKS.into_iter().zip(&stacks).zip(&rates) {
        figures.runs(name, "messages/s", rates.clone());
        figures.note("  out of order", format!("{:.0}%", 100.0 * stack.check().await));
        let [outbox, inbox] = stack.pruned().await.map(|share| 100.0 * share);
        figures.note("  pruned", format!("{outbox:.0}% of the outbox, {inbox:.0}% of the inbox"));
    }
    rates
}

async fn round_trips(stack: &Stack) -> Vec<f64> {
    let (mut connection, mut times) = (stack.inbox.pool().acquire().await.unwrap(), Vec::new());
    for _ in 0..100 {
        let began = Instant::now();
        connection.execute("").await.unwrap();
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    times
}
