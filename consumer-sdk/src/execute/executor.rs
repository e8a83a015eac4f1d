use bytes::Bytes;
use futures_util::future::BoxFuture;
use tracing::Span;

use crate::api::{Failure, Message};
use crate::store::Connection;

/// What one run of a handler gets.
pub(super) struct Input {
    pub messages: Vec<Message<()>>,
    /// The first message's bytes, and its token if it has one.
    pub body: Bytes,
    pub token: Option<String>,
    pub span: Span,
}

/// A success may come with the answer that shows it.
pub(super) type Output = Result<Option<String>, Failure>;

/// One kind of handler.
pub(super) trait Executor: Send + Sync {
    /// Runs the handler for messages that the open transaction of `connection` has claimed, or that have a token.
    ///
    /// It never commits. If it leaves that transaction open, the handler's effect is durable only once the worker
    /// commits it, together with the claims. If it gives the connection back, the effect must be durable when it
    /// returns, and the worker claims again to record it. With a token, only the application's claim says whether there
    /// was an effect. The outer error is the database's, and costs no attempt.
    fn run<'a>(&'a self, connection: &'a mut Connection, input: Input) -> BoxFuture<'a, sqlx::Result<Output>>;
}
