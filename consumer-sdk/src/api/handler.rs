use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::delivery::{Delivery, SendFn};
use super::events::{Events, Takes, Variants};
use super::failure::Failure;
use super::message::Message;
use super::retry::Retry;
use super::transaction::Transaction;
use super::upgrade::Upgrades;

pub(super) type Running = BoxFuture<'static, Result<(), Failure>>;
pub(crate) type TransactionalFn = Arc<dyn Fn(Transaction, Vec<Message<()>>, &Upgrades) -> Running + Send + Sync>;
pub(crate) type CallFn = Arc<dyn Fn(Message<()>, &Upgrades) -> Running + Send + Sync>;

/// A function for one event type and version, or for [several](Events), and the point at which its messages are
/// acknowledged.
#[must_use = "pass it to `Consumer::handler`"]
pub struct Handler {
    pub(crate) takes: Takes,
    pub(crate) kind: Kind,
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) group: Option<usize>,
}

#[derive(Clone)]
pub(crate) enum Kind {
    Transactional { batch: usize, run: TransactionalFn },
    Call { at_most_once: bool, run: CallFn },
    Send { target_claims: bool, run: SendFn },
}

impl Kind {
    pub fn can_group(&self) -> bool {
        matches!(self, Self::Transactional { batch: 1, .. })
    }
}

fn typed<E: Events>(message: Message<()>, variants: &Variants<E>, upgrades: &Upgrades) -> Result<Message<E>, Failure> {
    variants.read(&message.envelope, upgrades).map(|event| message.with(event))
}

fn start(running: Result<impl Future<Output = Result<(), Failure>> + Send + 'static, Failure>) -> Running {
    async move { running?.await }.boxed()
}

impl Handler {
    /// Runs in the transaction that claims the message, so its writes happen exactly once. This is the default.
    pub fn ack_after_commit<E, F>(handler: impl Fn(Transaction, Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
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
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let variants = E::variants();
        let takes = variants.takes();
        let run = move |tx, batch: Vec<_>, upgrades: &Upgrades| {
            let batch = batch.into_iter().map(|message| typed(message, &variants, upgrades)).collect::<Result<_, _>>();
            start(batch.map(|batch| handler(tx, batch)))
        };
        Self::new(takes, Kind::Transactional { batch: size, run: Arc::new(run) })
    }

    /// For a call to something outside the database, with no transaction held during it. The message is acknowledged
    /// once the success is recorded. A crash in between repeats the call, so pass on [`Message::idempotency_key`].
    pub fn ack_after_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::call(false, handler)
    }

    /// At most once, for work that is better lost than repeated. The message is recorded and acknowledged first.
    ///
    /// A call that fails or is interrupted is never retried by itself. It is a dead letter, and holds nothing.
    pub fn ack_before_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::call(true, handler)
    }

    /// The one handler of `jetbox-push`, and no public interface. With no `types`, it takes all.
    #[doc(hidden)]
    pub fn push<F>(
        types: Vec<String>,
        target_claims: bool,
        send: impl Fn(Delivery) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<String, Failure>> + Send + 'static,
    {
        let takes = if types.is_empty() { Takes::Others } else { Takes::Named(types) };
        Self::new(takes, Kind::Send { target_claims, run: Arc::new(move |delivery| send(delivery).boxed()) })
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

    /// Overrides the consumer's [group commit](crate::Consumer::group_commit). With 1, each message has a transaction
    /// to itself.
    pub fn group_commit(mut self, messages: usize) -> Self {
        self.group = Some(messages);
        self
    }

    fn call<E, F>(at_most_once: bool, handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let variants = E::variants();
        let takes = variants.takes();
        let run = move |message, upgrades: &Upgrades| start(typed(message, &variants, upgrades).map(&handler));
        Self::new(takes, Kind::Call { at_most_once, run: Arc::new(run) })
    }

    fn new(takes: Takes, kind: Kind) -> Self {
        Self { takes, kind, retry: None, timeout: None, group: None }
    }

    /// How it appears in reports.
    pub(crate) fn name(&self) -> String {
        let names = self.takes.typed().iter().map(|typed| &typed.contract);
        let names: Vec<_> = names.map(|event| format!("{} v{}", event.event_type, event.event_version)).collect();
        match (&self.kind, &self.takes) {
            (Kind::Send { .. }, _) => "push".into(),
            (_, Takes::Typed(_)) => names.join(" and "),
            _ => "AnyEvent".into(),
        }
    }
}

impl std::fmt::Debug for Handler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Handler({})", self.name())
    }
}
