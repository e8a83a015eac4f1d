//! Exports spans by OTLP over HTTP, as the standard `OTEL_*` variables say.

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};

/// Sends the spans that are still waiting when it is dropped.
#[derive(Debug)]
pub(super) struct Exporter(SdkTracerProvider);

impl Exporter {
    /// `None` unless an endpoint is set.
    pub fn from_environment() -> Result<Option<Self>, opentelemetry_otlp::ExporterBuildError> {
        let variables = ["OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"];
        if variables.iter().all(|name| std::env::var_os(name).is_none()) {
            return Ok(None);
        }
        let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
        Ok(Some(Self(SdkTracerProvider::builder().with_batch_exporter(exporter).build())))
    }

    pub fn tracer(&self) -> SdkTracer {
        self.0.tracer("jetbox")
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        if let Err(error) = self.0.shutdown() {
            tracing::warn!(%error, "could not export the last spans");
        }
    }
}
