use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jetbox_core::{Event, EventContract};
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::message::Message;
use super::retry::Retry;
use super::transaction::Transaction;
use super::upgrade::Upgrades;

type Running = BoxFuture<'static, Result<(), Failure>>;
pub(crate) type TransactionalFn = Arc<dyn Fn(Transaction, Vec<Message<()>>, &Upgrades) -> Running + Send + Sync>;
pub(crate) type CallFn = Arc<dyn Fn(Message<()>, &Upgrades) -> Running + Send + Sync>;

/// A function for one event type and version, and the point at which its messages are acknowledged.
#[must_use = "pass it to `Consumer::handler`"]
pub struct Handler {
    pub(crate) event_type: &'static str,
    pub(crate) version: i32,
    pub(crate) takes: TypeId,
    pub(crate) contract: EventContract,
    pub(crate) kind: Kind,
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Transactional { batch: usize, run: TransactionalFn },
    Call { at_most_once: bool, run: CallFn },
}

fn typed<E: Event + DeserializeOwned + 'static>(
    message: Message<()>,
    upgrades: &Upgrades,
) -> Result<Message<E>, Failure> {
    upgrades.read(&message.envelope).map(|event| message.with(event))
}

fn start(running: Result<impl Future<Output = Result<(), Failure>> + Send + 'static, Failure>) -> Running {
    async move { running?.await }.boxed()
}

impl Handler {
    /// Runs in the transaction that claims the message, so its writes happen exactly once. This is the default.
    pub fn ack_after_commit<E, F>(handler: impl Fn(Transaction, Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Event + DeserializeOwned + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::batch_ack_after_commit(1, move |tx, mut one| handler(tx, one.remove(0)))
    }

    /// Like [`ack_after_commit`](Self::ack_after_commit), for up to `size` messages in one transaction.
    ///
    /// A batch is whatever is waiting; it never waits to fill up. An aggregate's messages are in order within it.
    /// When a batch fails it is halved until the bad message runs alone, and only that attempt is counted.
    pub fn batch_ack_after_commit<E, F>(
        size: usize,
        handler: impl Fn(Transaction, Vec<Message<E>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        E: Event + DeserializeOwned + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let run = move |tx, batch: Vec<_>, upgrades: &Upgrades| {
            let batch = batch.into_iter().map(|message| typed(message, upgrades)).collect::<Result<_, _>>();
            start(batch.map(|batch| handler(tx, batch)))
        };
        Self::new::<E>(Kind::Transactional { batch: size, run: Arc::new(run) })
    }

    /// For a call to something outside the database, with no transaction held during it. The message is acknowledged
    /// once the success is recorded. A crash in between repeats the call, so pass on [`Message::idempotency_key`].
    pub fn ack_after_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Event + DeserializeOwned + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::call(false, handler)
    }

    /// At most once, for work that is better lost than repeated. The message is recorded and acknowledged first.
    ///
    /// A call that fails or is interrupted is never retried by itself. It is a dead letter, and holds nothing.
    pub fn ack_before_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Event + DeserializeOwned + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::call(true, handler)
    }

    /// Overrides the consumer's retry policy.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = Some(retry);
        self
    }

    /// Overrides the consumer's timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    fn call<E, F>(at_most_once: bool, handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Event + DeserializeOwned + 'static,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let run = move |message, upgrades: &Upgrades| start(typed(message, upgrades).map(&handler));
        Self::new::<E>(Kind::Call { at_most_once, run: Arc::new(run) })
    }

    fn new<E: Event + 'static>(kind: Kind) -> Self {
        let (takes, contract) = (TypeId::of::<E>(), EventContract::read::<E>());
        Self { event_type: E::TYPE, version: E::VERSION, takes, contract, kind, retry: None, timeout: None }
    }
}

impl std::fmt::Debug for Handler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Handler({} v{})", self.event_type, self.version)
    }
}
