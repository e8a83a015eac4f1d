use std::io::{IsTerminal, stderr};

use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use super::StartError;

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

/// The logs of the two client libraries are turned down, because Jetbox reports the same errors with more context.
const DEFAULT_LEVELS: &str = "info,async_nats=off,sqlx=error";

/// Keep this until the program ends. Dropping it sends the last spans.
#[derive(Debug)]
#[must_use]
pub struct Logs {
    #[cfg(feature = "otlp")]
    _exporter: Option<super::otlp::Exporter>,
}

impl LogFlags {
    /// Sends logs to standard error. Call it once, first.
    ///
    /// With the feature `otlp`, it also exports spans if `OTEL_EXPORTER_OTLP_ENDPOINT` is set.
    pub fn install(&self) -> Result<Logs, StartError> {
        let levels = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new(DEFAULT_LEVELS));
        let lines = fmt::layer().with_writer(stderr);
        let lines = match self.log_format {
            Format::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            Format::Json => lines.json().flatten_event(true).boxed(),
        };
        // The filter is on the whole subscriber. With a filter on the layer, each `enabled!` check in sqlx would
        // swallow the next event.
        let subscriber = tracing_subscriber::registry().with(levels).with(lines);
        #[cfg(feature = "otlp")]
        let exporter = super::otlp::Exporter::from_environment()
            .map_err(|error| StartError(format!("cannot export spans: {error}")))?;
        #[cfg(feature = "otlp")]
        let subscriber = subscriber
            .with(exporter.as_ref().map(|exporter| tracing_opentelemetry::layer().with_tracer(exporter.tracer())));
        subscriber.try_init().map_err(|error| StartError(format!("cannot write logs: {error}")))?;
        Ok(Logs {
            #[cfg(feature = "otlp")]
            _exporter: exporter,
        })
    }
}
