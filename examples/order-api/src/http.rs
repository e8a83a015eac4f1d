//! What every route needs of HTTP: the request's id, and errors as JSON.

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use jetbox_core::Outgoing;

/// `X-Request-Id`, if the caller sent one.
pub struct RequestId(Option<String>);

impl RequestId {
    /// Makes it the message's correlation id, so that the message can be found by it.
    pub fn stamp(&self, message: Outgoing) -> Outgoing {
        self.0.iter().fold(message, Outgoing::correlation_id)
    }
}

impl<S: Sync> FromRequestParts<S> for RequestId {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        let Some(header) = request.headers.get("x-request-id").filter(|id| !id.is_empty()) else {
            return Ok(Self(None));
        };
        match str::from_utf8(header.as_bytes()) {
            Ok(id) if id.chars().count() <= 255 => Ok(Self(Some(id.to_owned()))),
            _ => Err(Problem::new(StatusCode::BAD_REQUEST, "X-Request-Id must be at most 255 characters of UTF-8")),
        }
    }
}

pub struct Problem(StatusCode, String);

impl Problem {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self(status, error.into())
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

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}
