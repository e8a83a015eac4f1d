use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use jetbox_core::Contract;

use super::events::{Events, Takes};
use super::executor::Executor;
use super::failure::Failure;
use super::message::Message;
use super::retry::Retry;
use super::transaction::Transaction;
use super::upgrade::Upgrades;

pub(super) type Running = BoxFuture<'static, Result<(), Failure>>;
/// A handler with its event type erased. An outside call gets no transaction.
pub(crate) type HandlerFn = Arc<dyn Fn(Option<Transaction>, Vec<Message<()>>, Upgrades) -> Running + Send + Sync>;

/// A function for one event type and version, or for [several](Events), and the point at which its messages are
/// acknowledged.
#[must_use = "pass it to `Consumer::handler`"]
pub struct Handler {
    /// How it appears in reports.
    pub(crate) name: String,
    pub(crate) takes: Takes,
    pub(crate) mode: Mode,
    pub(crate) run: Run,
    pub(crate) retry: Option<Retry>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) group: Option<usize>,
}

/// How a handler's work relates to the claim of its messages. It is not public API.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// The work commits in the transaction that claims the messages.
    Transaction {
        /// The most messages in one call of the handler.
        batch: usize,
    },
    /// An outside call whose target claims the message in a transaction of its own.
    ClaimingCall,
    /// An outside call, which is recorded once it has succeeded.
    Call,
    /// An outside call, which is recorded before it is made.
    CallAtMostOnce,
}

/// Where a handler's code is.
#[derive(Clone)]
pub(crate) enum Run {
    Function(HandlerFn),
    Executor(Arc<dyn Executor>),
}

impl Mode {
    pub(crate) fn can_group(self) -> bool {
        self == Self::Transaction { batch: 1 }
    }

    pub(crate) fn calls_out(self) -> bool {
        !matches!(self, Self::Transaction { .. })
    }
}

impl Run {
    /// Whether another process claims the messages, with tokens.
    pub fn uses_tokens(&self, mode: Mode) -> bool {
        matches!((self, mode), (Self::Executor(_), Mode::Transaction { .. } | Mode::ClaimingCall))
    }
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
        Self::function(Mode::Transaction { batch: size }, move |tx, batch| {
            handler(tx.expect("its mode has one"), batch)
        })
    }

    /// For a call to something outside the database, with no transaction held during it. The message is acknowledged
    /// once the success is recorded. A crash in between repeats the call, so pass on [`Message::idempotency_key`].
    pub fn ack_after_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::function(Mode::Call, move |_, mut one| handler(one.remove(0)))
    }

    /// At most once, for work that is better lost than repeated. The message is recorded and acknowledged first.
    ///
    /// A call that fails or is interrupted is never retried by itself. It is a dead letter, and holds nothing.
    pub fn ack_before_call<E, F>(handler: impl Fn(Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        Self::function(Mode::CallAtMostOnce, move |_, mut one| handler(one.remove(0)))
    }

    /// Not public API: a handler in another process. It gets the messages that `reads` lists or takes.
    #[doc(hidden)]
    pub fn external(name: &str, reads: &Contract, mode: Mode, executor: Arc<dyn Executor>) -> Self {
        Self::new(name.to_owned(), Takes::of(reads), mode, Run::Executor(executor))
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

    fn function<E, F>(
        mode: Mode,
        handler: impl Fn(Option<Transaction>, Vec<Message<E>>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let variants = E::variants();
        let takes = variants.takes();
        let events = takes.typed.iter().map(|typed| &typed.contract);
        let names: Vec<_> = events.map(|event| format!("{} v{}", event.event_type, event.event_version)).collect();
        let name = if takes.others { "AnyEvent".into() } else { names.join(" and ") };
        let run = move |tx, messages: Vec<Message<()>>, upgrades| {
            let read =
                |message: Message<()>| variants.read(&message.envelope, &upgrades).map(|event| message.with(event));
            let running = messages.into_iter().map(read).collect::<Result<_, _>>().map(|typed| handler(tx, typed));
            async move { running?.await }.boxed()
        };
        Self::new(name, takes, mode, Run::Function(Arc::new(run)))
    }

    fn new(name: String, takes: Takes, mode: Mode, run: Run) -> Self {
        Self { name, takes, mode, run, retry: None, timeout: None, group: None }
    }
}

impl std::fmt::Debug for Handler {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Handler({})", self.name)
    }
}
