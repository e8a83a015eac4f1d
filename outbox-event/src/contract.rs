use std::fmt;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Event;

/// How to derive the JSON Schema of an event's payload. See [`Event::SCHEMA`].
#[derive(Debug, Clone, Copy)]
pub struct PayloadSchema(Option<fn(SchemaSettings) -> Value>);

impl PayloadSchema {
    pub(crate) const UNKNOWN: Self = Self(None);

    /// The schema of a type that derives [`schemars::JsonSchema`], which follows its serde attributes.
    pub const fn of<T: JsonSchema>() -> Self {
        Self(Some(|settings| settings.into_generator().into_root_schema_for::<T>().to_value()))
    }
}

/// The events that a producer writes to a queue, or that a consumer reads from it. It prints as the JSON that
/// `jetbox contract` takes.
///
/// ```
/// use jetbox_event::{Contract, Event, PayloadSchema};
///
/// #[derive(serde::Serialize, schemars::JsonSchema)]
/// struct OrderPaid {
///     amount: i64,
/// }
///
/// impl Event for OrderPaid {
///     const TYPE: &str = "OrderPaid";
///     const AGGREGATE: &str = "Order";
///     const SCHEMA: PayloadSchema = PayloadSchema::of::<Self>();
/// }
///
/// let contract = Contract::producer("orders").writes::<OrderPaid>();
/// assert!(contract.to_string().contains("amount"));
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Contract {
    /// The queue's name.
    pub queue: String,
    /// The consumer's name, or `None` for a producer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<String>,
    /// The events that are written, or read.
    pub events: Vec<EventContract>,
    /// The types that the consumer takes in every version, as they come. They may be in another letter case.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub takes: Vec<String>,
    /// Whether the consumer takes, as it comes, each type that it neither reads in any version nor ignores.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub takes_other_types: bool,
    /// The types that the consumer ignores, in each version that it does not read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignores: Vec<String>,
    /// Whether the consumer ignores each type that it reads in no version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignores_other_types: bool,
}

/// One version of one event type, in a [`Contract`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct EventContract {
    /// See [`Event::TYPE`].
    pub event_type: String,
    /// See [`Event::VERSION`].
    pub event_version: i32,
    /// The payload's JSON Schema, if the event has an [`Event::SCHEMA`].
    #[serde(default)]
    pub schema: Option<Value>,
    /// The content type of a [`BinaryEvent`](crate::BinaryEvent). `None` if the payload is JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_type: Option<String>,
}

impl Contract {
    /// A producer's contract, with no event yet.
    pub fn producer(queue: impl Into<String>) -> Self {
        Self {
            queue: queue.into(),
            consumer: None,
            events: Vec::new(),
            takes: Vec::new(),
            takes_other_types: false,
            ignores: Vec::new(),
            ignores_other_types: false,
        }
    }

    /// Adds an event that the producer writes. Its schema describes what serializing it gives.
    #[must_use]
    pub fn writes<E: Event>(mut self) -> Self {
        self.events.push(EventContract::new::<E>(SchemaSettings::draft2020_12().for_serialize()));
        self
    }
}

impl EventContract {
    /// For an event that a consumer reads. Its schema describes what deserializing accepts, so a field with a default is optional.
    #[doc(hidden)]
    pub fn read<E: Event>() -> Self {
        Self::new::<E>(SchemaSettings::draft2020_12().for_deserialize())
    }

    fn new<E: Event>(settings: SchemaSettings) -> Self {
        let schema = E::SCHEMA.0.map(|derive| derive(settings));
        Self {
            event_type: E::TYPE.to_owned(),
            event_version: E::VERSION,
            schema,
            content_type: E::BINARY_TYPE.map(str::to_owned),
        }
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}
