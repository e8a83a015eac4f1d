//! Which handler a message goes to.

use std::sync::Arc;
use std::time::Duration;

use jetbox_core::Envelope;

use super::group_size::GroupSize;
use crate::api::{Consumer, Kind, Retry, Takes, Upgrades};

/// A handler with the consumer's defaults filled in.
pub(crate) struct BoundHandler {
    /// Its place in [`Routes::handlers`].
    pub index: usize,
    pub name: String,
    takes: Takes,
    pub upgrades: Upgrades,
    pub kind: Kind,
    pub retry: Retry,
    pub timeout: Duration,
    /// Set if it has group commit.
    pub group: Option<GroupSize>,
}

impl BoundHandler {
    /// How many messages one turn may have, as a batch or as a group.
    pub fn batch_size(&self) -> usize {
        match self.kind {
            Kind::Transactional { batch, .. } => self.group.as_ref().map_or(batch, GroupSize::get),
            Kind::Call { .. } | Kind::Send { .. } => 1,
        }
    }

    /// Whether each of its messages has a transaction of its own.
    pub fn commits_singly(&self) -> bool {
        self.group.is_none() && matches!(self.kind, Kind::Transactional { batch: 1, .. })
    }

    /// Whether its effect lies outside the worker's transaction.
    pub fn calls_out(&self) -> bool {
        !matches!(self.kind, Kind::Transactional { .. })
    }

    pub fn is_at_most_once(&self) -> bool {
        matches!(self.kind, Kind::Call { at_most_once: true, .. })
    }
}

pub(crate) enum Route {
    Handle(Arc<BoundHandler>),
    Ignore,
    /// It waits for an instance that knows it. The text says so.
    Unknown(String),
    Unreadable(String),
}

pub(crate) struct Routes {
    pub handlers: Vec<Arc<BoundHandler>>,
    ignored: Vec<String>,
    ignore_other_types: bool,
}

impl Routes {
    pub fn new(consumer: &Consumer) -> Self {
        let upgrades = Upgrades::new(&consumer.upgrades);
        let handlers = consumer.handlers.iter().enumerate().map(|(index, handler)| {
            let group = handler.group.unwrap_or(consumer.group);
            Arc::new(BoundHandler {
                index,
                name: handler.name(),
                takes: handler.takes.clone(),
                upgrades: upgrades.clone(),
                kind: consumer.middleware.iter().rfold(handler.kind.clone(), |kind, around| around.wrap(kind)),
                retry: handler.retry.unwrap_or(consumer.retry),
                timeout: handler.timeout.unwrap_or(consumer.timeout),
                group: (group > 1 && handler.kind.can_group()).then(|| GroupSize::up_to(group)),
            })
        });
        let (ignored, ignore_other_types) = (consumer.ignored.clone(), consumer.ignore_other_types);
        Self { handlers: handlers.collect(), ignored, ignore_other_types }
    }

    /// The longest that any handler may run.
    pub fn longest_timeout(&self) -> Duration {
        self.handlers.iter().map(|handler| handler.timeout).max().unwrap_or_default()
    }

    pub fn route(&self, envelope: &Envelope) -> Route {
        let (name, version) = (&envelope.event_type, envelope.event_version);
        let (is_ignored, mut typed) =
            (self.ignored.contains(name), self.handlers.iter().flat_map(|handler| handler.takes.typed()));
        let is_other_type = !typed.any(|one| one.contract.event_type == *name);
        let takes_it = |handler: &&Arc<BoundHandler>| match &handler.takes {
            Takes::Typed(typed) => typed.iter().any(|one| one.fits(envelope, &handler.upgrades)),
            Takes::Named(types) => types.iter().any(|wanted| wanted.eq_ignore_ascii_case(name)),
            Takes::Others => is_other_type && !is_ignored,
        };
        match self.handlers.iter().find(takes_it) {
            Some(handler) => Route::Handle(handler.clone()),
            None if is_ignored || (is_other_type && self.ignore_other_types) => Route::Ignore,
            None => Route::Unknown(format!(
                "no handler for {name} v{version}; it waits for an instance that handles or ignores it"
            )),
        }
    }
}
