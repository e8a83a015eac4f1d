//! Runs the user's code in a task of its own, so that neither a panic nor a hang takes the worker with it.

use std::any::Any;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::api::Failure;

/// Dropping the future cancels the handler.
pub(super) async fn run<T: Send + 'static>(
    handler: impl Future<Output = Result<T, Failure>> + Send + 'static,
    span: Span,
) -> Result<T, Failure> {
    AbortOnDropHandle::new(tokio::spawn(handler.instrument(span))).await.unwrap_or_else(|error| {
        let panic = error.try_into_panic().ok();
        Err(Failure::retry(format!("the handler panicked: {}", panic.as_deref().and_then(text).unwrap_or("?"))))
    })
}

fn text(panic: &(dyn Any + Send)) -> Option<&str> {
    panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str))
}

pub(super) fn too_slow(timeout: Duration) -> Failure {
    Failure::retry(format!("the handler timed out after {timeout:?}"))
}
