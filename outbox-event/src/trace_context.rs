//! W3C trace context, from a request through the outbox to a handler.
//!
//! With the feature `opentelemetry`, a message takes the context of the span that it is made in, and a handler's span
//! continues it. Without, [`Outgoing::continue_trace`](crate::Outgoing::continue_trace) passes a header on as it is.

#[cfg(feature = "opentelemetry")]
use {
    opentelemetry::propagation::TextMapPropagator,
    opentelemetry::trace::{Status, TraceContextExt},
    opentelemetry_sdk::propagation::TraceContextPropagator,
    std::collections::HashMap,
    tracing_opentelemetry::OpenTelemetrySpanExt,
};

use crate::Envelope;
#[cfg(feature = "opentelemetry")]
use crate::wire::{TRACEPARENT_HEADER, TRACESTATE_HEADER};

/// Makes `span`, which must not have been entered yet, a child of `traceparent`. It does nothing without the feature.
#[doc(hidden)]
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
pub fn adopt_with_state(span: &tracing::Span, traceparent: &str, tracestate: &str) {
    // This fails if the program exports no spans, and then there is nothing to do.
    #[cfg(feature = "opentelemetry")]
    let _ = span.set_parent(extract(traceparent, tracestate));
}

/// Gives a handler's span the attributes of OpenTelemetry's conventions for messaging. The span becomes a child of the
/// first message's trace context, and gets a link to the context of each message.
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
#[doc(hidden)]
pub fn describe_handling<'a>(
    span: &tracing::Span,
    queue: &str,
    consumer: &str,
    messages: impl Iterator<Item = &'a Envelope>,
) {
    #[cfg(feature = "opentelemetry")]
    if !span.is_disabled() {
        let messages = Vec::from_iter(messages);
        for (index, message) in messages.iter().enumerate() {
            let Some(traceparent) = &message.traceparent else { continue };
            let context = extract(traceparent, message.header(TRACESTATE_HEADER).unwrap_or_default());
            span.add_link(context.span().span_context().clone());
            if index == 0 {
                let _ = span.set_parent(context);
            }
        }
        let only = messages.first().filter(|_| messages.len() == 1);
        for (name, value) in [
            ("messaging.system", Some("nats")),
            ("messaging.operation.name", Some("handle")),
            ("messaging.operation.type", Some("process")),
            ("messaging.destination.name", Some(queue)),
            ("messaging.consumer.group.name", Some(consumer)),
            ("messaging.message.id", only.map(|one| &*one.message_id)),
            ("messaging.message.conversation_id", only.and_then(|one| one.correlation_id.as_deref())),
        ] {
            value.into_iter().for_each(|value| span.set_attribute(name, value.to_owned()));
        }
        if only.is_none() {
            span.set_attribute("messaging.batch.message_count", messages.len() as i64);
        }
    }
}

/// Marks a handler's span as failed. The error's text is left out, since it may quote the payload.
#[cfg_attr(not(feature = "opentelemetry"), expect(unused_variables))]
#[doc(hidden)]
pub fn describe_failure(span: &tracing::Span) {
    #[cfg(feature = "opentelemetry")]
    {
        span.set_attribute("error.type", "_OTHER");
        span.set_status(Status::error(""));
    }
}

#[cfg(feature = "opentelemetry")]
fn extract(traceparent: &str, tracestate: &str) -> opentelemetry::Context {
    let headers = [(TRACEPARENT_HEADER, traceparent), (TRACESTATE_HEADER, tracestate)];
    TraceContextPropagator::new()
        .extract(&HashMap::from(headers.map(|(name, value)| (name.to_owned(), value.to_owned()))))
}

/// Whether the W3C says to ignore this `traceparent`: its version is `ff`, or one of its ids is all zeros.
#[doc(hidden)]
pub fn is_void(traceparent: &str) -> bool {
    traceparent.starts_with("ff-")
        || traceparent.split('-').skip(1).take(2).any(|id| id.bytes().all(|byte| byte == b'0'))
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

/// Whether it has the form that `outbox.enqueue` accepts: four groups of lower-case hex digits.
pub(crate) fn is_well_formed(traceparent: &str) -> bool {
    traceparent.split('-').map(str::len).eq([2, 32, 16, 2])
        && traceparent.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
