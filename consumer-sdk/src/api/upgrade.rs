//! Reads an old version of an event, and turns it into the type that a handler takes.

use std::any::{Any, TypeId};
use std::sync::Arc;

use jetbox_core::{Envelope, Event, EventContract};
use serde::de::DeserializeOwned;

use super::failure::Failure;

type Payload = Box<dyn Any>;

#[derive(Clone)]
pub(crate) struct Upgrade {
    pub old: EventContract,
    from: TypeId,
    to: TypeId,
    read: fn(&Envelope) -> Result<Payload, Failure>,
    convert: Arc<dyn Fn(Payload) -> Payload + Send + Sync>,
}

/// All of a consumer's upgrades. Validation ensures that each leads to a handler, and that no two read the same type
/// and version.
#[derive(Clone, Default)]
pub(crate) struct Upgrades(Arc<[Upgrade]>);

/// A payload that does not fit is rejected, because it would not fit in a retry either.
fn parse<E: Event + DeserializeOwned>(envelope: &Envelope) -> Result<E, Failure> {
    let misfit = |error| Failure::reject(format!("the payload does not fit {} v{}: {error}", E::TYPE, E::VERSION));
    envelope.event().map_err(misfit)
}

fn unbox<E: 'static>(payload: Payload) -> E {
    *payload.downcast().expect("upgrades are chained by their types")
}

impl Upgrade {
    pub fn new<Old, New>(convert: impl Fn(Old) -> New + Send + Sync + 'static) -> Self
    where
        Old: Event + DeserializeOwned + 'static,
        New: 'static,
    {
        Self {
            old: EventContract::read::<Old>(),
            from: TypeId::of::<Old>(),
            to: TypeId::of::<New>(),
            read: |envelope| Ok(Box::new(parse::<Old>(envelope)?)),
            convert: Arc::new(move |old| Box::new(convert(unbox(old)))),
        }
    }

    /// Whether this upgrade reads `event_type`, and produces the Rust type `takes`, directly or through further upgrades.
    pub fn leads_to(&self, event_type: &str, takes: Option<TypeId>, all: &[Self]) -> bool {
        let mut steps = std::iter::successors(Some(self), |step| all.iter().find(|next| next.from == step.to));
        // No more steps than there are upgrades, because upgrades that form a cycle would never end.
        self.old.event_type == event_type && steps.by_ref().take(all.len()).any(|step| Some(step.to) == takes)
    }
}

impl Upgrades {
    pub fn new(all: &[Upgrade]) -> Self {
        Self(all.into())
    }

    fn first_for(&self, envelope: &Envelope) -> Option<&Upgrade> {
        let wanted = (&envelope.event_type, envelope.event_version);
        self.0.iter().find(|upgrade| (&upgrade.old.event_type, upgrade.old.event_version) == wanted)
    }

    /// Whether the upgrades turn the message into the Rust type `to`.
    pub fn lead(&self, envelope: &Envelope, to: Option<TypeId>) -> bool {
        self.first_for(envelope).is_some_and(|first| first.leads_to(&envelope.event_type, to, &self.0))
    }

    /// Reads the payload as the handler's type `E`, through upgrades if it is of an older version.
    pub fn read<E: Event + DeserializeOwned + 'static>(&self, envelope: &Envelope) -> Result<E, Failure> {
        let Some(first) = self.first_for(envelope) else { return parse(envelope) };
        let steps = std::iter::successors(Some(first), |step| self.0.iter().find(|next| next.from == step.to));
        Ok(unbox(steps.fold((first.read)(envelope)?, |payload, step| (step.convert)(payload))))
    }
}

impl std::fmt::Debug for Upgrade {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Upgrade({} v{})", self.old.event_type, self.old.event_version)
    }
}
