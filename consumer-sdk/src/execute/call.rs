use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;
use tracing::Span;

use super::executor::Executor;
use super::task;
use crate::api::{CallFn, Failure, Message, Upgrades};
use crate::store::Connection;

/// A handler that calls something outside the database, with no transaction open.
pub(super) struct Call {
    pub handler: CallFn,
    pub upgrades: Upgrades,
    pub timeout: Duration,
}

impl Executor for Call {
    fn run<'a>(
        &'a self,
        connection: &'a mut Connection,
        mut messages: Vec<Message<()>>,
        span: Span,
    ) -> BoxFuture<'a, sqlx::Result<Result<(), Failure>>> {
        Box::pin(async move {
            connection.give_back().await;
            let (handler, upgrades, message) = (self.handler.clone(), self.upgrades.clone(), messages.remove(0));
            let called = task::run(async move { handler(message, &upgrades).await }, span);
            Ok(timeout(self.timeout, called).await.unwrap_or_else(|_| Err(task::too_slow(self.timeout))))
        })
    }
}
