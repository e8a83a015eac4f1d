//! Which handler a message goes to.

use std::sync::Arc;
use std::time::Duration;

use jetbox_core::Envelope;

use crate::api::{Consumer, Kind, Retry, Upgrades};

/// A handler with the consumer's defaults filled in.
pub(crate) struct BoundHandler {
    /// Its place in [`Routes::handlers`].
    pub index: usize,
    pub event_type: &'static str,
    pub version: i32,
    pub upgrades: Upgrades,
    pub kind: Kind,
    pub retry: Retry,
    pub timeout: Duration,
}

impl BoundHandler {
    pub fn batch_size(&self) -> usize {
        match self.kind {
            Kind::Transactional { batch, .. } => batch,
            Kind::Call { .. } => 1,
        }
    }

    /// Whether its effect lies outside the database.
    pub fn calls_out(&self) -> bool {
        matches!(self.kind, Kind::Call { .. })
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
        let handlers = consumer.handlers.iter().enumerate().map(|(index, handler)| {
            Arc::new(BoundHandler {
                index,
                event_type: handler.event_type,
                version: handler.version,
                upgrades: Upgrades::to(handler.event_type, handler.takes, &consumer.upgrades),
                kind: handler.kind.clone(),
                retry: handler.retry.unwrap_or(consumer.retry),
                timeout: handler.timeout.unwrap_or(consumer.timeout),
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
        let mut of_type = self.handlers.iter().filter(|handler| handler.event_type == name).peekable();
        let is_other_type = of_type.peek().is_none();
        match of_type.find(|handler| handler.version == version || handler.upgrades.start_at(version)) {
            Some(handler) => Route::Handle(handler.clone()),
            None if self.ignored.contains(name) || (is_other_type && self.ignore_other_types) => Route::Ignore,
            None => Route::Unknown(format!(
                "no handler for {name} v{version}; it waits for an instance that handles or ignores it"
            )),
        }
    }
}
