use std::io::{IsTerminal, stderr};

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

/// `--log-format`. `RUST_LOG` chooses the levels.
#[derive(Debug, Clone, clap::Args)]
pub struct LogFlags {
    /// How to write logs; RUST_LOG chooses the levels
    #[arg(long, env = "JETBOX_LOG_FORMAT", value_enum, ignore_case = true, default_value = "text")]
    log_format: Format,
}

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// The clients' own logs repeat what Jetbox reports with more context.
const DEFAULT_LEVELS: &str = "info,async_nats=off,sqlx=error";

impl LogFlags {
    /// Sends logs to standard error. Call it once, first.
    pub fn install(&self) {
        let levels = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LEVELS));
        let lines = fmt::layer().with_writer(stderr);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // For the whole subscriber: with a filter on the layer, each of sqlx's `enabled!` checks swallows the next event.
        tracing_subscriber::registry().with(levels).with(lines).init();
    }
}
