//! What a handler takes: one event type, an enum of them, or any.

use std::any::TypeId;

use jetbox_core::{Contract, Envelope, Event, EventContract};
use serde::de::DeserializeOwned;

use super::failure::Failure;
use super::upgrade::Upgrades;

/// What a handler's [`Message`](crate::Message) can hold. Every [`Event`] that can be deserialized is one, and so is
/// [`AnyEvent`]. Implement it for an enum, to have one handler for several types:
///
/// ```
/// # use jetbox_consumer::{Event, Events, Variants};
/// # #[derive(serde::Deserialize)] struct OrderPaid {}
/// # #[derive(serde::Deserialize)] struct OrderRefunded {}
/// # impl Event for OrderPaid { const TYPE: &str = "OrderPaid"; const AGGREGATE: &str = "Order"; }
/// # impl Event for OrderRefunded { const TYPE: &str = "OrderRefunded"; const AGGREGATE: &str = "Order"; }
/// enum OrderEvent {
///     Paid(OrderPaid),
///     Refunded(OrderRefunded),
/// }
///
/// impl Events for OrderEvent {
///     fn variants() -> Variants<Self> {
///         Variants::of(Self::Paid).or(Self::Refunded)
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    note = "give an event both `Event` and `serde::Deserialize`, wrap a `BinaryEvent` in `Binary`, or give an enum of events `Events`"
)]
pub trait Events: Sized + 'static {
    /// The event types and versions that it stands for.
    fn variants() -> Variants<Self>;
}

/// Stands for every event type that has no other handler and is not ignored, in every version. The type and the
/// payload are in the message's envelope.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AnyEvent;

type Read<T> = Box<dyn Fn(&Envelope, &Upgrades) -> Result<T, Failure> + Send + Sync>;

/// How each event becomes a `T`. See [`Events`].
#[must_use]
pub struct Variants<T> {
    typed: Vec<(Typed, Read<T>)>,
    any: Option<fn() -> T>,
}

/// One version of one event type, and the Rust type that it is read as.
#[derive(Debug, Clone)]
pub(crate) struct Typed {
    pub contract: EventContract,
    /// `None` if the handler is in another process.
    pub rust_type: Option<TypeId>,
}

/// The messages that go to one handler.
#[derive(Debug, Clone)]
pub(crate) struct Takes {
    pub typed: Vec<Typed>,
    /// Every version of these types, in any letter case.
    pub named: Vec<String>,
    /// Every type that no handler lists and that is not ignored.
    pub others: bool,
}

impl<E: Event + DeserializeOwned + 'static> Events for E {
    fn variants() -> Variants<Self> {
        Variants::of(|event| event)
    }
}

impl Events for AnyEvent {
    fn variants() -> Variants<Self> {
        Variants { typed: Vec::new(), any: Some(|| Self) }
    }
}

impl<T: 'static> Variants<T> {
    /// Begins with the type and version of `E`.
    pub fn of<E: Event + DeserializeOwned + 'static>(variant: fn(E) -> T) -> Self {
        Self { typed: Vec::new(), any: None }.or(variant)
    }

    /// Adds the type and version of `E`.
    pub fn or<E: Event + DeserializeOwned + 'static>(mut self, variant: fn(E) -> T) -> Self {
        let typed = Typed { contract: EventContract::read::<E>(), rust_type: Some(TypeId::of::<E>()) };
        self.typed.push((typed, Box::new(move |envelope, upgrades| upgrades.read(envelope).map(variant))));
        self
    }

    pub(super) fn takes(&self) -> Takes {
        let typed = self.typed.iter().map(|(typed, _)| typed.clone()).collect();
        Takes { typed, named: Vec::new(), others: self.any.is_some() }
    }

    pub(super) fn read(&self, envelope: &Envelope, upgrades: &Upgrades) -> Result<T, Failure> {
        let Envelope { event_type, event_version, .. } = envelope;
        match (self.typed.iter().find(|(typed, _)| typed.fits(envelope, upgrades)), self.any) {
            (_, Some(any)) => Ok(any()),
            (Some((_, read)), _) => read(envelope, upgrades),
            _ => Err(Failure::reject(format!("the handler does not take {event_type} v{event_version}"))),
        }
    }
}

impl Typed {
    /// Whether the message is of this type and version, or is upgraded to it.
    pub fn fits(&self, envelope: &Envelope, upgrades: &Upgrades) -> bool {
        envelope.is_of_type(&self.contract.event_type)
            && (self.contract.event_version == envelope.event_version || upgrades.lead(envelope, self.rust_type))
    }
}

impl Takes {
    pub fn of(reads: &Contract) -> Self {
        let typed = reads.events.iter().map(|event| Typed { contract: event.clone(), rust_type: None }).collect();
        Self { typed, named: reads.takes.clone(), others: reads.takes_other_types }
    }
}

impl<T> std::fmt::Debug for Variants<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.typed.iter().map(|(typed, _)| &typed.contract.event_type)).finish()
    }
}
