use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::executor::{Executor, Input, Output};
use super::task;
use crate::api::{Transaction, TransactionalFn, Upgrades};
use crate::store::Connection;

/// A handler that writes in the transaction that has claimed its messages.
pub(super) struct InTransaction {
    pub handler: TransactionalFn,
    pub takes_batches: bool,
    pub upgrades: Upgrades,
    pub timeout: Duration,
}

impl Executor for InTransaction {
    fn run<'a>(&'a self, connection: &'a mut Connection, input: Input) -> BoxFuture<'a, sqlx::Result<Output>> {
        Box::pin(async move {
            let Input { messages, span, .. } = input;
            let cause = (!self.takes_batches).then(|| messages[0].envelope.clone());
            let (tx, returned) = Transaction::lend(connection.lend()?, cause);
            let (handler, upgrades) = (self.handler.clone(), self.upgrades.clone());
            let handled = task::run(async move { handler(tx, messages, &upgrades).await }, span);
            if let Ok((result, Ok(raw))) = timeout(self.timeout, async { (handled.await, returned.await) }).await {
                connection.take_back(raw);
                return Ok(result.map(|()| None));
            }
            // It may be in the middle of a statement, or hold on to the transaction in a task of its own.
            connection.abandon().await;
            Ok(Err(task::too_slow(self.timeout)))
        })
    }
}
