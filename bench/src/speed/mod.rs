//! Jetbox beside its peers. Variants run in turn on private servers, and every run checks that each message arrived.

mod arrivals;
mod bytes;
mod chart;
mod consumer;
mod drain;
mod end_to_end;
mod figures;
mod idle;
mod lab;
mod latency;
mod old_transaction;
mod peers;
mod producer;
mod push;
mod soak;
mod stack;
mod traffic;
pub(crate) mod turns;

use std::path::PathBuf;

use clap::ValueEnum;
pub use consumer::{WorkerFlags, work};
pub use push::{ApplicationFlags, serve};

use self::figures::Figures;

/// What to measure, and how thoroughly.
#[derive(clap::Args)]
pub struct Flags {
    /// The parts to run [default: all]
    #[arg(value_enum, ignore_case = true)]
    parts: Vec<Part>,
    /// A folder with Debezium's jars; without it, Debezium is left out
    #[arg(long, env = "DEBEZIUM_JARS", value_name = "FOLDER")]
    debezium: Option<PathBuf>,
    /// How often each variant runs
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..=25))]
    rounds: u8,
    /// Divide every count and duration by this, for a quick look; no target is judged then
    #[arg(long, default_value_t = 1, value_name = "FACTOR", value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
    /// Draw the end-to-end, drain and latency figures into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// The highest steady rate from the business transaction to the committed effect, beside the usual stack
    EndToEnd,
    /// The same with one message to a producer's transaction
    Singly,
    /// The same with 2 ms to the database and back
    Zones,
    /// A backlog of 1,000,000, beside the ceiling, the usual design and Debezium
    Drain,
    /// A backlog of 200,000, and one ten times that
    Scale,
    /// One hot aggregate, 64 KiB payloads, 50 queues, three replicas, and a million delayed messages
    Shapes,
    /// From enqueue to stored, at 500 transactions/s of 4 messages
    Latency,
    /// That load beside an old snapshot, and beside an open transaction with rollbacks
    Horizon,
    /// Transactions/s from 32 writers, beside a plain insert
    Producer,
    /// One message to a transaction, groups and batches, beside a bare SQL loop
    Consumer,
    /// jetbox-push, beside a load generator that posts straight to the same application
    Push,
    /// The whole path for ten minutes, with pruning on
    Soak,
    /// Bytes on disk for each message, and how fast pruning is
    Bytes,
    /// Working off 100,000 held messages beside an old transaction
    Held,
    /// The buffers that a trickle reads, for four minutes beside old transactions
    Buffers,
    /// Full speed for an hour beside old transactions
    Hour,
    /// What 200 idle queues cost, and how soon they notice a change
    Idle,
}

impl Flags {
    fn count(&self, full: i64) -> i64 {
        full / i64::from(self.shrink)
    }

    fn seconds(&self, full: u64) -> std::time::Duration {
        std::time::Duration::from_secs(full) / self.shrink
    }
}

/// Prints the figures, and returns whether every target was met. A message that did not arrive is a panic.
pub async fn run(flags: &Flags) -> anyhow::Result<bool> {
    if let Some(folder) = &flags.debezium {
        peers::debezium::check(folder)?;
    }
    let mut figures = Figures::new(flags.shrink == 1);
    for part in if flags.parts.is_empty() { Part::value_variants() } else { &flags.parts } {
        let figures = &mut figures;
        match part {
            Part::EndToEnd => end_to_end::run(flags, figures).await,
            Part::Singly => end_to_end::singly(flags, figures).await,
            Part::Zones => end_to_end::across_zones(flags, figures).await,
            Part::Drain => drain::beside_peers(flags, figures).await,
            Part::Scale => drain::scale(flags, figures).await,
            Part::Shapes => drain::shapes(flags, figures).await,
            Part::Latency => latency::beside_debezium(flags, figures).await,
            Part::Horizon => latency::beside_old_transactions(flags, figures).await,
            Part::Producer => producer::run(flags, figures).await,
            Part::Consumer => consumer::run(flags, figures).await,
            Part::Push => push::run(flags, figures).await,
            Part::Soak => soak::run(flags, figures).await,
            Part::Bytes => bytes::run(flags, figures).await,
            Part::Held => old_transaction::held(flags, figures).await,
            Part::Buffers => old_transaction::buffers(flags, figures).await,
            Part::Hour => old_transaction::hour(flags, figures).await,
            Part::Idle => idle::run(flags, figures).await,
        }
    }
    if let Some(file) = &flags.chart {
        std::fs::write(file, chart::draw(&figures.panels))?;
    }
    Ok(figures.conclude())
}
