//! The command line of the campaign and the measurements.

use std::process::ExitCode;

use clap::Parser;
use jetbox_bench::{campaign, measure, speed, worker};

/// Starts its own servers, and needs Jetbox's programs beside it. scripts/bench builds them and runs this.
#[derive(Parser)]
enum Command {
    /// Runs load under a seeded schedule of faults, then checks every effect
    Campaign(campaign::Flags),
    /// Measures rates, latency and memory, beside the ceiling, the usual design and Debezium
    Speed(speed::Flags),
    /// Times how soon a killed, frozen or stopped consumer's partitions move
    Handover,
    /// Measures what parked messages cost healthy ones, and how fast they run themselves
    Parked,
    /// Measures how well tenants are kept from holding each other back, and what that costs
    Tenants(measure::TenantFlags),
    /// Measures the relay's memory as it drains large messages, and one huge transaction
    Memory,
    /// Times the recovery from a loss of the last 5 messages, with 100,000 and with 1,000,000 before them
    Repair,
    /// Times a consumer that gets 1,000,000 messages from the outbox, beside one that gets them from the stream
    CatchUp,
    /// Times the jetbox command with 5,000,000 messages kept
    Reports,
    /// Times an operator's jobs with 1,000,000 messages and 200 queues
    Jobs,
    /// Times the erasure of large aggregates, and the discarding of 100,000 dead letters
    Bulk,
    /// Migrates 10,000,000 messages and outcomes of the current release, while a producer writes
    Migration(measure::MigrationFlags),
    /// The consumer that the others start
    #[command(hide = true)]
    Worker(Box<worker::Flags>),
    /// The application that the campaign pushes to
    #[command(hide = true)]
    Application(campaign::push::application::Flags),
    /// The application that `speed` pushes to
    #[command(hide = true)]
    SpeedApplication(speed::ApplicationFlags),
    /// The consumer that `speed` measures
    #[command(hide = true)]
    SpeedWorker(Box<speed::WorkerFlags>),
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let passed = match Command::parse() {
        Command::Campaign(flags) => campaign::run(&flags).await,
        Command::Speed(flags) => speed::run(&flags).await?,
        Command::Handover => measure::handover().await,
        Command::Parked => measure::parked().await,
        Command::Tenants(flags) => measure::tenants(&flags).await,
        Command::Memory => measure::memory().await,
        Command::Repair => measure::repair().await,
        Command::CatchUp => measure::catch_up().await,
        Command::Reports => measure::reports().await,
        Command::Jobs => measure::jobs().await,
        Command::Bulk => measure::bulk().await,
        Command::Migration(flags) => measure::migration(&flags).await,
        Command::Worker(flags) => worker::run(*flags).await.map(|()| true)?,
        Command::Application(flags) => campaign::push::application::run(flags).await.map(|()| true)?,
        Command::SpeedApplication(flags) => speed::serve(flags).await.map(|()| true)?,
        Command::SpeedWorker(flags) => speed::work(*flags).await.map(|()| true)?,
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
