//! The user's code around every handler of a consumer.

use std::sync::Arc;

use futures_util::FutureExt;

use super::failure::Failure;
use super::handler::{HandlerFn, Run, Running};
use super::message::Message;
use super::transaction::Transaction;
use super::upgrade::Upgrades;

/// A handler that is about to run, as [`Consumer::around`](crate::Consumer::around) gets it.
#[must_use = "the handler runs only once `run` is awaited"]
pub struct Invocation {
    transaction: Option<Transaction>,
    messages: Vec<Message<()>>,
    upgrades: Upgrades,
    /// The later middleware, and the handler.
    inner: HandlerFn,
}

#[derive(Clone)]
pub(crate) struct Middleware(Arc<dyn Fn(Invocation) -> Running + Send + Sync>);

impl Invocation {
    /// One message, or a batch. Their payloads have not been read yet.
    pub fn messages(&self) -> &[Message<()>] {
        &self.messages
    }

    /// The header's value, which all of the messages share.
    ///
    /// It fails for a batch whose messages differ in it. Pass that failure on: the batch is then halved, at no cost in
    /// attempts, until they do not. So one tenant's messages never run with another's settings.
    pub fn header(&self, name: &str) -> Result<Option<String>, Failure> {
        let mut values = self.messages.iter().map(|message| message.envelope.header(name));
        let first = values.next().flatten();
        match values.all(|value| value == first) {
            true => Ok(first.map(str::to_owned)),
            false => Err(Failure::retry(format!("the batch's messages differ in the header {name}"))),
        }
    }

    /// The transaction that the handler will get. `None` for a handler of outside calls.
    pub fn transaction(&mut self) -> Option<&mut Transaction> {
        self.transaction.as_mut()
    }

    /// Runs the later middleware and the handler. The transaction has not committed yet when this returns.
    pub async fn run(self) -> Result<(), Failure> {
        (self.inner)(self.transaction, self.messages, self.upgrades).await
    }
}

impl Middleware {
    pub fn new<F>(around: impl Fn(Invocation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self(Arc::new(move |invocation| around(invocation).boxed()))
    }

    pub fn wrap(&self, run: Run) -> Run {
        let Run::Function(inner) = run else { return run };
        let around = self.0.clone();
        Run::Function(Arc::new(move |transaction, messages, upgrades| {
            around(Invocation { transaction, messages, upgrades, inner: inner.clone() })
        }))
    }
}

impl std::fmt::Debug for Invocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Invocation").field("messages", &self.messages).finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Middleware {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Middleware")
    }
}
