//! Which handler a message goes to.

use std::sync::Arc;
use std::time::Duration;

use jetbox_core::Envelope;

use super::foreign;
use super::group_size::GroupSize;
use crate::api::{Consumer, Mode, Retry, Run, Takes, Upgrades};

/// A group that has run for this long is cancelled, so that one slow message does not hold up the others.
const GROUP_TIME_LIMIT: Duration = Duration::from_secs(1);

/// A handler with the consumer's defaults filled in.
pub(crate) struct BoundHandler {
    /// Its place in [`Routes::handlers`].
    pub index: usize,
    pub name: String,
    takes: Takes,
    pub upgrades: Upgrades,
    pub mode: Mode,
    pub run: Run,
    pub retry: Retry,
    pub timeout: Duration,
    /// Set if it has group commit.
    pub group: Option<GroupSize>,
}

impl BoundHandler {
    /// How many messages one turn may have, as a batch or as a group.
    pub fn batch_size(&self) -> usize {
        let Mode::Transaction { batch } = self.mode else { return 1 };
        self.group.as_ref().map_or(batch, GroupSize::get)
    }

    /// How long a turn of this many messages may run.
    pub fn time_limit(&self, messages: usize) -> Duration {
        if self.group.is_some() && messages > 1 { GROUP_TIME_LIMIT } else { self.timeout }
    }

    /// Whether the worker commits a transaction for each single message.
    pub fn commits_singly(&self) -> bool {
        self.borrows_transaction() && self.mode.can_group() && self.group.is_none()
    }

    /// Whether the handler writes in the worker's own transaction.
    pub fn borrows_transaction(&self) -> bool {
        !self.calls_out() && !self.uses_tokens()
    }

    /// Whether it calls another service, so that the rate limit and the service's back-off apply.
    pub fn calls_out(&self) -> bool {
        self.mode.calls_out()
    }

    /// Whether another process claims its messages.
    pub fn uses_tokens(&self) -> bool {
        self.run.uses_tokens(self.mode)
    }
}

pub(crate) enum Route {
    Handle(Arc<BoundHandler>),
    Ignore,
    /// No handler takes it, so it waits for an instance that has one. The text is the error to record.
    Unknown(String),
    /// The bytes are no envelope, or a foreign stream's message lacks what a handler needs. The text says how.
    Unreadable(String),
}

pub(crate) struct Routes {
    pub handlers: Vec<Arc<BoundHandler>>,
    pub tenant_header: Option<String>,
    ignored: Vec<String>,
    ignore_other_types: bool,
    is_foreign: bool,
    key_header: Option<String>,
}

impl Routes {
    pub fn new(consumer: &Consumer) -> Self {
        let upgrades = Upgrades::new(&consumer.upgrades);
        let handlers = consumer.handlers.iter().enumerate().map(|(index, handler)| {
            let group = handler.group.unwrap_or(consumer.group);
            Arc::new(BoundHandler {
                index,
                name: handler.name.clone(),
                takes: handler.takes.clone(),
                upgrades: upgrades.clone(),
                mode: handler.mode,
                run: consumer.middleware.iter().rfold(handler.run.clone(), |run, around| around.wrap(run)),
                retry: handler.retry.unwrap_or(consumer.retry),
                timeout: handler.timeout.unwrap_or(consumer.timeout),
                group: (group > 1 && handler.mode.can_group()).then(|| GroupSize::up_to(group)),
            })
        });
        let (ignored, ignore_other_types) = (consumer.ignored.clone(), consumer.ignore_other_types);
        let (is_foreign, key_header) = (consumer.stream().is_some(), consumer.key_header.clone());
        Self {
            handlers: handlers.collect(),
            tenant_header: consumer.tenant_header.clone(),
            ignored,
            ignore_other_types,
            is_foreign,
            key_header,
        }
    }

    /// The longest that any handler may run.
    pub fn longest_timeout(&self) -> Duration {
        self.handlers.iter().map(|handler| handler.timeout).max().unwrap_or_default()
    }

    pub fn route(&self, envelope: &Envelope) -> Route {
        let (name, version) = (&envelope.event_type, envelope.event_version);
        let is_ignored = self.ignored.iter().any(|ignored| envelope.is_of_type(ignored));
        let mut typed = self.handlers.iter().flat_map(|handler| &handler.takes.typed);
        let is_other_type = !typed.any(|one| envelope.is_of_type(&one.contract.event_type));
        let takes_it = |handler: &&Arc<BoundHandler>| {
            let Takes { typed, named, others } = &handler.takes;
            typed.iter().any(|one| one.fits(envelope, &handler.upgrades))
                || named.iter().any(|wanted| wanted.eq_ignore_ascii_case(name) || envelope.is_of_type(wanted))
                || (*others && is_other_type && !is_ignored)
        };
        match self.handlers.iter().find(takes_it) {
            Some(handler) => {
                let fault = self.is_foreign.then(|| foreign::fault(envelope, self.key_header.as_deref())).flatten();
                fault.map_or_else(|| Route::Handle(handler.clone()), Route::Unreadable)
            }
            None if is_ignored || (is_other_type && self.ignore_other_types) => Route::Ignore,
            None => Route::Unknown(format!(
                "no handler for {name} v{version}; it waits for an instance that handles or ignores it"
            )),
        }
    }
}
