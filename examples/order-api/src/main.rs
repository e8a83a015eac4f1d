//! An order service. It never talks to the broker: `jetbox-relay` runs beside it and publishes what it enqueues.

mod events;
mod http;
mod orders;

use clap::Parser;
use jetbox_core::{OUTBOX, Queue};
use jetbox_runtime::Health;
use jetbox_runtime::program::{self, DatabaseFlags, LogFlags};

/// Takes, pays and refunds orders.
#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Where to serve the API, /healthz, /readyz and /metrics
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:8080")]
    http_addr: String,
    #[command(flatten)]
    log: LogFlags,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let flags = Flags::parse();
    let _logs = flags.log.install()?;

    let pool = flags.database.connect().await?;
    OUTBOX.migrate(&pool).await?;
    sqlx::migrate!().run(&pool).await?;
    Queue::new("orders").owner("team-orders").create(&pool).await?;
    Queue::new("notifications").owner("team-orders").create(&pool).await?;

    let routes = orders::routes(pool).merge(program::routes(Health::serving())?);
    Ok(program::serve(&flags.http_addr, routes, program::shutdown_on_signal()?).await?.await?)
}
