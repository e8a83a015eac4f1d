//! Events whose payload is bytes.

use std::marker::PhantomData;
use std::{fmt, ops};

use serde::de::value::BytesDeserializer;
use serde::de::{self, DeserializeOwned, Error, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Envelope, Event, content_type};

/// Like an [`Event`], with an encoding of its own in place of JSON, such as Protobuf or Avro.
///
/// Send it with [`Outgoing::binary`](crate::Outgoing::binary). Wherever an `Event` is wanted, as in a handler, an
/// upgrade or a contract, give [`Binary<Self>`](Binary).
///
/// ```
/// use jetbox_event::{Binary, BinaryEvent, Contract, Outgoing};
///
/// struct OrderPaid {
///     amount: i64,
/// }
///
/// impl BinaryEvent for OrderPaid {
///     const TYPE: &str = "OrderPaid";
///     const AGGREGATE: &str = "Order";
///     const CONTENT_TYPE: &str = "application/vnd.shop.amount";
///
///     fn to_bytes(&self) -> Vec<u8> {
///         self.amount.to_be_bytes().into()
///     }
///
///     fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
///         Ok(Self { amount: i64::from_be_bytes(bytes.try_into()?) })
///     }
/// }
///
/// let message = Outgoing::binary("orders", "ord-1001", &OrderPaid { amount: 129_000 });
/// let contract = Contract::producer("orders").writes::<Binary<OrderPaid>>();
/// ```
pub trait BinaryEvent: Sized {
    /// See [`Event::TYPE`].
    const TYPE: &str;
    /// See [`Event::VERSION`].
    const VERSION: i32 = 1;
    /// See [`Event::AGGREGATE`].
    const AGGREGATE: &str;
    /// Such as `application/protobuf`. A handler rejects a message of another content type, because many decoders make
    /// nonsense of the wrong bytes instead of failing. Letter case, parameters and `x-` before the subtype make no
    /// difference, and `application/octet-stream` fits every type.
    const CONTENT_TYPE: &str;

    /// The payload.
    fn to_bytes(&self) -> Vec<u8>;

    /// Reads a payload. An error makes the message a dead letter.
    fn from_bytes(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>>;
}

/// A [`BinaryEvent`] as an [`Event`]: a handler takes `Message<Binary<OrderPaid>>`. It dereferences to the event.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Binary<E>(pub E);

impl<E: BinaryEvent> Event for Binary<E> {
    const TYPE: &str = E::TYPE;
    const VERSION: i32 = E::VERSION;
    const AGGREGATE: &str = E::AGGREGATE;
    const BINARY_TYPE: Option<&str> = Some(E::CONTENT_TYPE);
}

impl<E> ops::Deref for Binary<E> {
    type Target = E;

    fn deref(&self) -> &E {
        &self.0
    }
}

impl<'de, E: BinaryEvent> Deserialize<'de> for Binary<E> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Decoder(PhantomData))
    }
}

struct Decoder<E>(PhantomData<E>);

impl<E: BinaryEvent> Visitor<'_> for Decoder<E> {
    type Value = Binary<E>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bytes of {}", E::CONTENT_TYPE)
    }

    fn visit_bytes<F: de::Error>(self, bytes: &[u8]) -> Result<Binary<E>, F> {
        E::from_bytes(bytes).map(Binary).map_err(F::custom)
    }
}

impl Envelope {
    /// Reads the payload in the event's own encoding, be that JSON or binary. It does not look at the type or version.
    pub fn event<E: Event + DeserializeOwned>(&self) -> serde_json::Result<E> {
        match (E::BINARY_TYPE, self.payload_type()) {
            (None, _) => self.payload_as(),
            (Some(read), written) if content_type::fits(written, read) => {
                E::deserialize(BytesDeserializer::new(self.payload_bytes()))
            }
            (Some(read), written) => Err(Error::custom(format!("its content type is {written:?}, not {read}"))),
        }
    }
}
