//! W3C trace context, from a request through the outbox to a handler.
//!
//! With the feature `opentelemetry`, a message takes the context of the span that it is made in, and a handler's span
//! continues it. Without, [`Outgoing::continue_trace`](crate::Outgoing::continue_trace) passes a header on as it is.

#[cfg(feature = "opentelemetry")]
use {
    opentelemetry::propagation::TextMapPropagator, opentelemetry_sdk::propagation::TraceContextPropagator,
    std::collections::HashMap, tracing_opentelemetry::OpenTelemetrySpanExt,
};

#[cfg(feature = "opentelemetry")]
use crate::wire::{TRACEPARENT_HEADER, TRACESTATE_HEADER};

/// Makes `span`, which must not have been entered yet, a child of `traceparent`. It does nothing without the feature.
#[doc(hidden)]
pub fn adopt(span: &tracing::Span, traceparent: &str) {
    adopt_with_state(span, traceparent, "");
}

#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
#[doc(hidden)]
pub fn adopt_with_state(span: &tracing::Span, traceparent: &str, tracestate: &str) {
    #[cfg(feature = "opentelemetry")]
    {
        let headers = [(TRACEPARENT_HEADER, traceparent), (TRACESTATE_HEADER, tracestate)];
        let headers = HashMap::from(headers.map(|(name, value)| (name.to_owned(), value.to_owned())));
        // It fails where nothing exports spans, and then there is nothing to do.
        let _ = span.set_parent(TraceContextPropagator::new().extract(&headers));
    }
}

/// The current span's `traceparent` and `tracestate`.
#[cfg(feature = "opentelemetry")]
pub(crate) fn current() -> (Option<String>, Option<String>) {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&tracing::Span::current().context(), &mut headers);
    (headers.remove(TRACEPARENT_HEADER), headers.remove(TRACESTATE_HEADER))
}

#[cfg(not(feature = "opentelemetry"))]
pub(crate) fn current() -> (Option<String>, Option<String>) {
    (None, None)
}

/// The form that `outbox.enqueue` accepts.
pub(crate) fn is_well_formed(traceparent: &str) -> bool {
    traceparent.split('-').map(str::len).eq([2, 32, 16, 2])
        && traceparent.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
