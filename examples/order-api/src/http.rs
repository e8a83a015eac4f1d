//! What every route needs of HTTP: where a request comes from, and errors as JSON.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{AppendHeaders, IntoResponse, Response};
use jetbox_core::{Outgoing, SlowDown, trace_context};
use tracing::Instrument;

/// The request's `X-Request-Id`, `traceparent` and `tracestate`.
#[derive(Clone)]
pub struct Origin {
    request_id: Option<String>,
    traceparent: String,
    tracestate: String,
}

impl Origin {
    /// So that the message can be found by the request's id, and its handlers join the request's trace.
    pub fn stamp(&self, message: Outgoing) -> Outgoing {
        self.request_id
            .iter()
            .fold(message, Outgoing::correlation_id)
            .continue_trace_with_state(&self.traceparent, &self.tracestate)
    }
}

/// Gives each request its [`Origin`] and a span.
pub async fn note_origin(mut request: Request, next: Next) -> Result<Response, Problem> {
    let headers = request.headers();
    let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let (request_id, traceparent) =
        (header("x-request-id").filter(|id| !id.is_empty()), header("traceparent").unwrap_or_default());
    if request_id.as_ref().is_some_and(|id| id.chars().count() > 255) {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "X-Request-Id must be at most 255 characters"));
    }
    let span = tracing::info_span!("request", path = request.uri().path(), request_id);
    let tracestate = header("tracestate").unwrap_or_default();
    trace_context::adopt_with_state(&span, &traceparent, &tracestate);
    request.extensions_mut().insert(Origin { request_id, traceparent, tracestate });
    Ok(next.run(request).instrument(span).await)
}

pub struct Problem {
    status: StatusCode,
    error: String,
    retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), retry_after: None }
    }

    fn internal(error: &dyn std::error::Error) -> Self {
        tracing::error!(error = error.to_string(), "request failed");
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed")
    }
}

impl From<sqlx::Error> for Problem {
    fn from(error: sqlx::Error) -> Self {
        // 22021 is an id with a NUL in it, which no order has.
        let code = error.as_database_error().and_then(|error| error.code());
        if matches!(error, sqlx::Error::RowNotFound) || code.as_deref() == Some("22021") {
            return Self::new(StatusCode::NOT_FOUND, "orderId: there is no such order");
        }
        Self::internal(&error)
    }
}

impl From<jetbox_core::Error> for Problem {
    fn from(error: jetbox_core::Error) -> Self {
        Self::internal(&error)
    }
}

impl From<SlowDown> for Problem {
    fn from(slow_down: SlowDown) -> Self {
        Self { retry_after: Some(slow_down.retry_after), ..Self::new(StatusCode::TOO_MANY_REQUESTS, slow_down.reason) }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let retry_after = AppendHeaders(self.retry_after.map(|wait| (header::RETRY_AFTER, wait.as_secs())));
        (self.status, retry_after, Json(serde_json::json!({ "error": self.error }))).into_response()
    }
}
