//! One call of a handler, with its timeout. It runs in a task of its own, so that neither a panic nor a hang takes the
//! worker with it.

use std::any::Any;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use crate::api::{Delivery, Failure, Mode, Run, Transaction};
use crate::inbound::BoundHandler;
use crate::store::Connection;

/// Never commits. A handler in this process borrows the open transaction of `connection`, unless it is an outside
/// call. For all other handlers the connection goes back to the pool first.
///
/// A success has the executor's answer, if there is one. The outer error is the database's, and costs no attempt.
pub(super) async fn call(
    handler: &BoundHandler,
    connection: &mut Connection,
    deliveries: Vec<Delivery>,
    limit: Duration,
    span: Span,
) -> sqlx::Result<Result<Option<String>, Failure>> {
    let (function, upgrades) = match handler.run.clone() {
        Run::Function(function) => (function, handler.upgrades.clone()),
        Run::Executor(executor) => {
            connection.give_back().await;
            let error = executor.timeout_error();
            let answer = timeout(limit, spawn(async move { executor.execute(deliveries).await.map(Some) }, span));
            return Ok(answer.await.unwrap_or_else(|_| Err(Failure::retry(format!("{error} {limit:?}")))));
        }
    };
    let messages: Vec<_> = deliveries.into_iter().map(|delivery| delivery.message).collect();
    let cause = (handler.mode == Mode::Transaction { batch: 1 }).then(|| messages[0].envelope.clone());
    let run = |tx| spawn(async move { function(tx, messages, upgrades).await.map(|()| None) }, span);
    let too_slow = || Err(Failure::retry(format!("the handler timed out after {limit:?}")));
    if handler.calls_out() {
        connection.give_back().await;
        return Ok(timeout(limit, run(None)).await.unwrap_or_else(|_| too_slow()));
    }
    let (tx, returned) = Transaction::lend(connection.lend()?, cause);
    if let Ok((result, Ok(raw))) = timeout(limit, async { (run(Some(tx)).await, returned.await) }).await {
        connection.take_back(raw);
        return Ok(result);
    }
    // The handler may be in the middle of a statement, or may have moved the transaction to a task of its own.
    connection.abandon().await;
    Ok(too_slow())
}

/// Dropping the future cancels the handler.
async fn spawn<T: Send + 'static>(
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
