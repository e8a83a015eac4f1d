//! Handlers that call something outside the database, with no transaction open.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::timeout;

use super::executor::{Executor, Input, Output};
use super::task;
use crate::api::{CallFn, Delivery, Failure, SendFn, Upgrades};
use crate::store::Connection;

/// The user's.
pub(super) struct Call {
    pub handler: CallFn,
    pub upgrades: Upgrades,
    pub timeout: Duration,
}

/// That of `jetbox-push`.
pub(super) struct Forward {
    pub send: SendFn,
    pub timeout: Duration,
}

impl Executor for Call {
    fn run<'a>(&'a self, connection: &'a mut Connection, mut input: Input) -> BoxFuture<'a, sqlx::Result<Output>> {
        Box::pin(async move {
            connection.give_back().await;
            let (handler, upgrades, message) = (self.handler.clone(), self.upgrades.clone(), input.messages.remove(0));
            let called = task::run(async move { handler(message, &upgrades).await.map(|()| None) }, input.span);
            Ok(timeout(self.timeout, called).await.unwrap_or_else(|_| Err(task::too_slow(self.timeout))))
        })
    }
}

impl Executor for Forward {
    fn run<'a>(&'a self, connection: &'a mut Connection, input: Input) -> BoxFuture<'a, sqlx::Result<Output>> {
        Box::pin(async move {
            connection.give_back().await;
            let Input { mut messages, body, token, span } = input;
            let sent = task::run((self.send)(Delivery { message: messages.remove(0), body, token }), span);
            let too_slow = |_| Err(Failure::retry(format!("no answer within {:?}", self.timeout)));
            Ok(timeout(self.timeout, sent).await.unwrap_or_else(too_slow).map(Some))
        })
    }
}
