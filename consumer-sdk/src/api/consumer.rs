use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use jetbox_core::wire::{self, Namespace, check_name, is_safe_header};
use jetbox_core::{Contract, Event};
use jetbox_runtime::Health;
use serde::de::DeserializeOwned;

use super::events::Events;
use super::failure::Failure;
use super::handler::{Handler, Mode};
use super::message::Message;
use super::middleware::{Invocation, Middleware};
use super::retry::Retry;
use super::transaction::Transaction;
use super::upgrade::Upgrade;

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Where a new consumer begins, by enqueue time. It is stored at the first start, and later changes have no effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With the oldest message that the outbox or the stream still has.
    Beginning,
    /// With what is enqueued after this consumer's first start.
    Now,
    /// With what was enqueued at this time or later.
    At(DateTime<Utc>),
}

/// What a failing message does to the later ones of its aggregate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// They wait while it is retried, and while it is a dead letter.
    #[default]
    Strict,
    /// They wait while it is retried, and go on once it is a dead letter.
    PastDeadLetters,
    /// They never wait, and may run at the same time.
    None,
}

/// A named reader of one queue, with its handlers. Instances with the same name and database share the work.
#[derive(Debug)]
#[must_use = "a consumer does nothing until `run` is awaited"]
pub struct Consumer {
    pub(crate) name: String,
    /// A queue's name, or `stream:NAME`.
    pub(crate) queue: String,
    pub(crate) subject: Option<String>,
    pub(crate) key_header: Option<String>,
    pub(crate) start: Start,
    pub(crate) handlers: Vec<Handler>,
    pub(crate) upgrades: Vec<Upgrade>,
    pub(crate) middleware: Vec<Middleware>,
    pub(crate) ignored: Vec<String>,
    pub(crate) ignore_other_types: bool,
    pub(crate) order: Order,
    pub(crate) tenant_header: Option<String>,
    pub(crate) retry: Retry,
    pub(crate) timeout: Duration,
    pub(crate) group: usize,
    pub(crate) outage_limit: Duration,
    pub(crate) concurrency: usize,
    pub(crate) prefetch_messages: usize,
    pub(crate) prefetch_bytes: usize,
    pub(crate) rate_limit: Option<(u32, Duration)>,
    pub(crate) lease: Duration,
    pub(crate) shutdown_timeout: Duration,
    pub(crate) retention: Duration,
    pub(crate) owner: Option<String>,
    pub(crate) latency_objective: Option<Duration>,
    pub(crate) dead_letter_objective: Option<Duration>,
    pub(crate) health: Health,
}

impl Consumer {
    /// Both names are 1 to 64 of `a-z 0-9 _ -`. Another name is another consumer, which handles everything again.
    pub fn new(name: impl Into<String>, queue: impl Into<String>, start: Start) -> Self {
        Self {
            name: name.into(),
            queue: queue.into(),
            subject: None,
            key_header: None,
            start,
            handlers: Vec::new(),
            upgrades: Vec::new(),
            middleware: Vec::new(),
            ignored: Vec::new(),
            ignore_other_types: false,
            order: Order::default(),
            tenant_header: None,
            retry: Retry::default(),
            timeout: Duration::from_secs(30),
            group: 1,
            outage_limit: DAY,
            concurrency: 8,
            prefetch_messages: 2048,
            prefetch_bytes: 32 << 20,
            rate_limit: None,
            lease: Duration::from_secs(10),
            shutdown_timeout: Duration::from_secs(25),
            retention: 30 * DAY,
            owner: None,
            latency_objective: None,
            dead_letter_objective: None,
            health: Health::default(),
        }
    }

    /// Reads a JetStream stream that Jetbox does not feed, and never changes it. One instance reads, and the others
    /// stand by. Reports show `stream:NAME` as its queue.
    ///
    /// A message's event type is its subject, in version 1, and [`Event::TYPE`] may have wildcards. Its id is its
    /// `Nats-Msg-Id`, or else its place in the stream. [`Start`] goes by the time at which the broker stored it.
    ///
    /// ```
    /// # use jetbox_consumer::{AnyEvent, Consumer, Failure, Message, Start, Transaction};
    /// async fn archive(tx: Transaction, message: Message<AnyEvent>) -> Result<(), Failure> {
    ///     let (subject, bytes) = (&message.envelope.subject, message.envelope.payload_bytes());
    ///     Ok(())
    /// }
    ///
    /// let consumer =
    ///     Consumer::of_stream("archive", "ORDERS", Start::Beginning).subject("orders.>").key_header("Order-Id").on(archive);
    /// ```
    pub fn of_stream(name: impl Into<String>, stream: &str, start: Start) -> Self {
        Self::new(name, wire::foreign_queue(stream), start)
    }

    /// For a consumer [of a stream](Self::of_stream): reads only the subjects that match this filter.
    pub fn subject(mut self, filter: impl Into<String>) -> Self {
        self.subject = Some(filter.into());
        self
    }

    /// For a consumer [of a stream](Self::of_stream): keeps order within each value of this header, in place of the whole
    /// stream. A message without it is a dead letter. It cannot change once the consumer has had messages.
    pub fn key_header(mut self, name: impl Into<String>) -> Self {
        self.key_header = Some(name.into());
        self
    }

    /// Handles the [events](Events) that `E` stands for, in a transaction. Short for [`Handler::ack_after_commit`].
    pub fn on<E, F>(self, handler: impl Fn(Transaction, Message<E>) -> F + Send + Sync + 'static) -> Self
    where
        E: Events,
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.handler(Handler::ack_after_commit(handler))
    }

    /// Adds a handler of any kind.
    pub fn handler(mut self, handler: Handler) -> Self {
        self.handlers.push(handler);
        self
    }

    /// Runs `middleware` around every handler, within its timeout. What is added first is outermost. Its result counts
    /// as the handler's, so a message is processed if it returns `Ok`, even without [`Invocation::run`].
    ///
    /// ```
    /// # use jetbox_consumer::{Consumer, Failure, Invocation, Start};
    /// async fn as_tenant(mut invocation: Invocation) -> Result<(), Failure> {
    ///     let tenant = invocation.header("tenant")?.ok_or(Failure::reject("it has no tenant"))?;
    ///     if let Some(tx) = invocation.transaction() {
    ///         sqlx::query("select set_config('app.tenant', $1, true)").bind(tenant).execute(&mut **tx).await?;
    ///     }
    ///     invocation.run().await
    /// }
    ///
    /// let consumer = Consumer::new("points", "orders", Start::Beginning).around(as_tenant);
    /// ```
    pub fn around<F>(mut self, middleware: impl Fn(Invocation) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.middleware.push(Middleware::new(middleware));
        self
    }

    /// Reads the version of `Old` as that type, and hands it to the handler of `New`, or on to the upgrade from `New`.
    /// Both are versions of one event type. The handler's envelope still shows the version that was sent.
    ///
    /// ```
    /// # use jetbox_consumer::{Consumer, Event, Failure, Message, Start, Transaction};
    /// #[derive(serde::Deserialize)]
    /// struct PaidV1 { amount: i64 }
    /// #[derive(serde::Deserialize)]
    /// struct Paid { amount: i64, currency: String }
    /// # impl Event for PaidV1 { const TYPE: &str = "Paid"; const AGGREGATE: &str = "Order"; }
    /// # impl Event for Paid { const TYPE: &str = "Paid"; const VERSION: i32 = 2; const AGGREGATE: &str = "Order"; }
    /// # async fn grant(_: Transaction, _: Message<Paid>) -> Result<(), Failure> { Ok(()) }
    ///
    /// let consumer = Consumer::new("points", "orders", Start::Beginning)
    ///     .on(grant)
    ///     .upgrade(|old: PaidV1| Paid { amount: old.amount, currency: "KRW".into() });
    /// assert_eq!(consumer.contract().events.len(), 2);
    /// ```
    pub fn upgrade<Old, New>(mut self, convert: impl Fn(Old) -> New + Send + Sync + 'static) -> Self
    where
        Old: Event + DeserializeOwned + 'static,
        New: Event + 'static,
    {
        self.upgrades.push(Upgrade::new(convert));
        self
    }

    /// Records this type as `ignored`, in every version that has no handler.
    ///
    /// A message that is neither handled nor ignored waits for an instance that knows it, and holds its aggregate.
    pub fn ignore(mut self, event_type: impl Into<String>) -> Self {
        self.ignored.push(event_type.into());
        self
    }

    /// Ignores every type that has no handler at all. A new version of a handled type still waits.
    pub fn ignore_other_types(mut self) -> Self {
        self.ignore_other_types = true;
        self
    }

    /// By default [`Order::Strict`].
    pub fn order(mut self, order: Order) -> Self {
        self.order = order;
        self
    }

    /// Takes turns among the values of this header, whose name may be in any letter case. Messages without it count as one
    /// more tenant.
    ///
    /// A tenant with a large backlog, or whose messages are slow, throttled or failing, then holds back only itself. An
    /// aggregate's messages still run in order, also if they name different tenants.
    ///
    /// ```
    /// # use jetbox_consumer::{Consumer, Start};
    /// let consumer = Consumer::new("webhooks", "orders", Start::Beginning).tenant_header("merchant");
    /// ```
    pub fn tenant_header(mut self, name: impl Into<String>) -> Self {
        self.tenant_header = Some(name.into());
        self
    }

    /// For handlers that have no policy of their own.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.retry = retry;
        self
    }

    /// A handler that runs longer is cancelled, which counts as a failed attempt. By default 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Lets up to `messages` share one transaction and its commit. Each still gets its own call of a one-message
    /// handler. 32 suits most; the default is 1. Handlers of batches and of outside calls are not affected.
    ///
    /// A group is whatever is waiting, and never waits to fill up. Groups shrink while handlers are slow or wait for
    /// each other's locks. When a handler fails, its group is rolled back and runs again, and the failed message runs
    /// alone. Only a message that fails alone spends an attempt.
    ///
    /// Row locks, `now()`, `set local` and deferred constraints last for the whole group.
    ///
    /// ```
    /// # use jetbox_consumer::{Consumer, Start};
    /// let consumer = Consumer::new("points", "orders", Start::Beginning).group_commit(32);
    /// ```
    pub fn group_commit(mut self, messages: usize) -> Self {
        self.group = messages;
        self
    }

    /// For how long a handler that fails for every message is taken to have an outage, in which failures spend no
    /// attempts. After that they count again, so that a run of bad messages ends as dead letters. A dead letter of an
    /// outage waits as long for the handler to work again. By default 1 day.
    pub fn outage_limit(mut self, limit: Duration) -> Self {
        self.outage_limit = limit;
        self
    }

    /// How many handlers this instance runs at once, each with its own database connection. By default 8.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.concurrency = handlers;
        self
    }

    /// How much this instance fetches ahead, split evenly among its partitions. By default 2,048 messages and 32 MiB.
    ///
    /// Each partition can always hold one message, and can pass its part of the bytes by the broker's `max_payload`.
    pub fn prefetch(mut self, messages: usize, bytes: usize) -> Self {
        (self.prefetch_messages, self.prefetch_bytes) = (messages, bytes);
        self
    }

    /// Starts at most `calls` outside calls in `period`, evenly spaced, with retries. The limit is **per instance**,
    /// and is shared by the [`ack_after_call`](Handler::ack_after_call) and
    /// [`ack_before_call`](Handler::ack_before_call) handlers.
    pub fn rate_limit_per_instance(mut self, calls: u32, period: Duration) -> Self {
        self.rate_limit = Some((calls, period));
        self
    }

    /// How long after an instance dies or freezes the others take its partitions. By default 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// How long running handlers get to finish after the shutdown signal. By default 25 s.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// How long outcomes are kept; by default 30 days. They are always kept while a copy could still come.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = retention;
        self
    }

    /// Whom to call about this consumer. Reports show it.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.owner = Some(owner.into());
        self
    }

    /// How long a message may take from enqueue to effect before reports call it late.
    pub fn latency_objective(mut self, objective: Duration) -> Self {
        self.latency_objective = Some(objective);
        self
    }

    /// How long a dead letter may lie before reports call it overdue.
    pub fn dead_letter_objective(mut self, objective: Duration) -> Self {
        self.dead_letter_objective = Some(objective);
        self
    }

    /// What it reads and ignores. It records this while it runs, and it prints as a file for `jetbox contract`.
    pub fn contract(&self) -> Contract {
        let mut contract = Contract::producer(&self.queue);
        contract.consumer = Some(self.name.clone());
        for handler in &self.handlers {
            contract.events.extend(handler.takes.typed.iter().map(|one| one.contract.clone()));
            contract.takes.extend_from_slice(&handler.takes.named);
            contract.takes_other_types |= handler.takes.others;
        }
        contract.events.extend(self.upgrades.iter().map(|upgrade| upgrade.old.clone()));
        contract.events.sort_by(|a, b| (&a.event_type, a.event_version).cmp(&(&b.event_type, b.event_version)));
        (contract.ignores, contract.ignores_other_types) = (self.ignored.clone(), self.ignore_other_types);
        contract
    }

    /// For liveness and readiness probes.
    pub fn health(&self) -> Health {
        self.health.clone()
    }

    /// The name of its stream, if Jetbox does not feed that.
    pub(crate) fn stream(&self) -> Option<&str> {
        wire::foreign_stream(&self.queue)
    }

    /// Whether all of its messages belong to one aggregate, and so run one after the other.
    pub(crate) fn has_one_lane(&self) -> bool {
        self.stream().is_some() && self.key_header.is_none() && self.order != Order::None
    }

    pub(crate) fn between_calls(&self) -> Option<Duration> {
        self.rate_limit.map(|(calls, period)| period / calls)
    }

    /// Whether another process claims the messages of any handler, with tokens.
    pub(crate) fn hands_out_tokens(&self) -> bool {
        self.handlers.iter().any(|handler| handler.run.uses_tokens(handler.mode))
    }

    pub(crate) fn idempotency_scope(&self, namespace: &Namespace) -> Arc<str> {
        let prefix = if *namespace == Namespace::default() { String::new() } else { format!("{namespace}/") };
        format!("{prefix}{}:{}", self.name, self.queue).into()
    }

    fn validate_source(&self) -> Result<(), String> {
        let Some(stream) = self.stream() else {
            check_name("a queue's name", &self.queue).map_err(|error| error.to_string())?;
            let why = || format!("consumer {}: a subject and a key header are for a stream, not a queue", self.name);
            return self.subject.as_ref().or(self.key_header.as_ref()).map_or(Ok(()), |_| Err(why()));
        };
        let is_word = |text: &str, barred: &str| {
            let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || barred.contains(letter);
            (1..=255).contains(&text.len()) && !text.contains(is_odd)
        };
        let is_filter =
            |text: &&str| text.split('.').all(|word| is_word(word, "")) && !format!(".{text}").contains(".>.");
        if !is_word(stream, ".*>/\\") {
            Err(format!("a stream's name is one word with none of . * > / \\, but this is {stream:?}"))
        } else if let Some(filter) = self.subject.as_deref().filter(|text| !is_filter(text)) {
            Err(format!("a subject filter is like orders.*.paid or orders.>, but this is {filter:?}"))
        } else if let Some(name) = self.key_header.as_ref().filter(|name| !is_word(name, ":")) {
            Err(format!("a key header is a header's name, such as Order-Id, but this is {name:?}"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        check_name("a consumer's name", &self.name).map_err(|error| error.to_string())?;
        self.validate_source()?;
        let rule = |holds: bool, rule: &str| holds.then_some(()).ok_or(format!("consumer {}: {rule}", self.name));
        rule(!self.handlers.is_empty(), "it needs at least one handler")?;
        if let Some(name) = &self.tenant_header {
            let advice = "give 1 to 64 of A-Z a-z 0-9 _ . - and no name that NATS or Jetbox reserves";
            let why = format!("no message can have the tenant header {name:?}; {advice}");
            rule(is_safe_header(&name.to_ascii_lowercase(), ""), &why)?;
        }
        rule((1..=1000).contains(&self.concurrency), "concurrency must be 1 to 1000")?;
        rule((1..=50_000).contains(&self.prefetch_messages), "prefetch must be 1 to 50000 messages")?;
        rule(self.prefetch_bytes > 0, "prefetch must be at least 1 byte")?;
        rule((Duration::from_secs(1)..=DAY).contains(&self.lease), "the lease must be 1 second to 1 day")?;
        let paced = |(calls, period): (u32, Duration)| calls > 0 && period <= DAY && !(period / calls).is_zero();
        rule(self.rate_limit.is_none_or(paced), "the rate limit must be 1 call or more, in a period of up to 1 day")?;
        let calls_out = self.handlers.iter().any(|handler| handler.mode.calls_out());
        rule(self.rate_limit.is_none() || calls_out, "the rate limit is for outside calls, and no handler is one")?;
        let takers = self.handlers.iter().filter(|handler| handler.takes.others).count();
        rule(takers <= 1, "AnyEvent has two handlers")?;
        rule(takers == 0 || !self.ignore_other_types, "it cannot both handle AnyEvent and ignore other types")?;
        for [one, next] in self.contract().events.array_windows() {
            let (name, version) = (&one.event_type, one.event_version);
            rule(
                (name, version) != (&next.event_type, next.event_version),
                &format!("{name} v{version} has two handlers"),
            )?;
        }
        for upgrade in &self.upgrades {
            let (name, version) = (&upgrade.old.event_type, upgrade.old.event_version);
            let mut typed = self.handlers.iter().flat_map(|handler| &handler.takes.typed);
            let is_handled = typed.any(|one| upgrade.leads_to(&one.contract.event_type, one.rust_type, &self.upgrades));
            rule(is_handled, &format!("the upgrade of {name} v{version} leads to no handler of {name}"))?;
        }
        for handler in &self.handlers {
            let timeout = handler.timeout.unwrap_or(self.timeout);
            rule(!timeout.is_zero() && timeout <= DAY, "a timeout must be above zero and at most 1 day")?;
            let retry = handler.retry.unwrap_or(self.retry);
            rule(retry.attempts > 0 && !retry.first.is_zero(), "a retry policy needs 1 attempt or more, and a delay")?;
            rule(handler.mode != Mode::Transaction { batch: 0 }, "a batch's size must be 1 or more")?;
            rule((1..=1000).contains(&handler.group.unwrap_or(self.group)), "a group must be 1 to 1000 messages")?;
            let can_group = handler.group.is_none_or(|size| size == 1) || handler.mode.can_group();
            rule(can_group, "group commit is for handlers that take one message in a transaction")?;
        }
        Ok(())
    }
}
