//! The relay as a sidecar.

use std::error::Error;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use jetbox_relay::{Relay, Wake};
use jetbox_runtime::program::{self, BrokerFlags, DatabaseFlags, LogFlags, typed};

/// Publishes a Jetbox outbox to NATS JetStream. Run as many as you like: one leads each queue, the others stand by.
#[derive(Parser)]
#[command(version)]
struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    #[command(flatten)]
    broker: BrokerFlags,
    /// Publish only this queue; may be repeated [default: every queue, new ones included]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    queue: Vec<String>,
    /// How an idle relay learns of new messages
    #[arg(long, value_enum, ignore_case = true, default_value = "listen")]
    wake: Wake,
    /// With --wake poll, the longest pause between two reads
    #[arg(long, value_name = "TIME", default_value = "100ms", value_parser = typed::span)]
    poll_interval: Duration,
    /// With --wake listen, how often to read even without a notification; 0 for never
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = typed::span)]
    safety_poll: Duration,
    /// Serve /healthz, /readyz and /metrics here, such as 0.0.0.0:9464
    #[arg(long, env = "JETBOX_HTTP_ADDR", value_name = "HOST:PORT")]
    http_addr: Option<String>,
    #[command(flatten)]
    log: LogFlags,
}

// One thread: the work is a pipeline of short steps, and handing them between threads costs more than it gains.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    program::exit(run(Flags::parse()).await)
}

async fn run(flags: Flags) -> Result<(), Box<dyn Error>> {
    let _logs = flags.log.install()?;
    let shutdown = program::shutdown_on_signal()?;
    let relay = Relay::new(flags.database.lazy_pool()?, flags.broker.broker()?)
        .wake(flags.wake)
        .poll_interval(flags.poll_interval)
        .safety_poll(Some(flags.safety_poll).filter(|interval| !interval.is_zero()));
    let mut relay = flags.queue.iter().fold(relay, |relay, name| relay.queue(name.trim()));
    if let Some(address) = &flags.http_addr {
        program::serve(address, program::routes(relay.health())?, shutdown.clone()).await?;
        // A sidecar that keeps exiting takes its pod out of service.
        relay = relay.wait_for_login();
    }
    Ok(relay.run(shutdown.cancelled()).await?)
}
