use futures_util::future::BoxFuture;
use tracing::Span;

use crate::api::{Failure, Message};
use crate::store::Connection;

/// One kind of handler.
pub(super) trait Executor: Send + Sync {
    /// Runs the handler for messages that the open transaction of `connection` has claimed.
    ///
    /// It never commits. If it leaves that transaction open, the handler's effect is durable only once the worker
    /// commits it, together with the claims. If it gives the connection back, the effect must be durable when it
    /// returns, and the worker claims again to record it. The outer error is the database's, and costs no attempt.
    fn run<'a>(
        &'a self,
        connection: &'a mut Connection,
        messages: Vec<Message<()>>,
        span: Span,
    ) -> BoxFuture<'a, sqlx::Result<Result<(), Failure>>>;
}
