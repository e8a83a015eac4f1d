use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::wire::{MOST_HEADER_BYTES, MOST_HEADERS, TRACESTATE_HEADER, are_safe_headers, is_safe_header};
use crate::{BinaryEvent, Envelope, Fields, PayloadSchema, trace_context};

/// The W3C asks everyone to pass on a `tracestate` of at least this length. A longer one is left out.
const LONGEST_TRACESTATE: usize = 512;
/// Even with its smallest `max_stack_depth`, PostgreSQL reads JSON that is nested this deep.
const SAFE_DEPTH: usize = 256;

/// A fact about one aggregate. The implementing type is the payload; the aggregate's id travels in the envelope.
///
/// The payload can be as little as `struct OrderPaid {}` (ids only), a few chosen fields, or a whole snapshot.
pub trait Event {
    /// The name on the wire: 1 to 128 of `A-Z a-z 0-9 _ -` and single inner dots.
    const TYPE: &str;
    /// Raise it when the payload changes in a way that an old consumer could not read.
    const VERSION: i32 = 1;
    /// The kind of thing that the event is about, such as `Order`. Order is kept per aggregate.
    const AGGREGATE: &str;
    /// Set it to `PayloadSchema::of::<Self>()`, and `jetbox contract` can check the fields. Otherwise it checks only
    /// that the type and version are handled. See [`Contract`](crate::Contract).
    const SCHEMA: PayloadSchema = PayloadSchema::UNKNOWN;
    /// The content type of a [`Binary`](crate::Binary) event.
    #[doc(hidden)]
    const BINARY_TYPE: Option<&str> = None;
}

/// An event addressed to a queue, ready for `jetbox_core::enqueue`, or for its [`statement`](Self::statement).
#[derive(Debug)]
#[non_exhaustive]
#[must_use = "nothing is sent until this is passed to `enqueue`"]
pub struct Outgoing {
    // The hidden fields are for `jetbox-core`, which binds them.
    #[doc(hidden)]
    pub queue: String,
    #[doc(hidden)]
    pub event_type: Cow<'static, str>,
    #[doc(hidden)]
    pub event_version: i32,
    #[doc(hidden)]
    pub aggregate_type: Cow<'static, str>,
    #[doc(hidden)]
    pub aggregate_id: String,
    #[doc(hidden)]
    pub payload: serde_json::Result<String>,
    /// A content type and bytes, which take the place of `payload`.
    #[doc(hidden)]
    pub binary: Option<(Cow<'static, str>, Vec<u8>)>,
    #[doc(hidden)]
    pub message_id: Option<String>,
    #[doc(hidden)]
    pub occurred_at: Option<DateTime<Utc>>,
    #[doc(hidden)]
    pub correlation_id: Option<String>,
    #[doc(hidden)]
    pub causation_id: Option<String>,
    #[doc(hidden)]
    pub traceparent: Option<String>,
    // At most one of these two is set.
    #[doc(hidden)]
    pub deliver_at: Option<DateTime<Utc>>,
    #[doc(hidden)]
    pub delay_seconds: Option<f64>,
    headers: BTreeMap<String, String>,
    /// The `tracestate` that came with `traceparent`. It travels among the headers, if there is space.
    tracestate: Option<String>,
}

impl Outgoing {
    /// `event` happened to the aggregate `aggregate_id`, and goes to `queue`.
    pub fn new<E: Event + Serialize>(queue: &str, aggregate_id: impl ToString, event: &E) -> Self {
        Self::of_type(queue, E::TYPE, E::AGGREGATE, aggregate_id, event).event_version(E::VERSION)
    }

    /// For an event whose type is known only at run time. Its version is 1 unless it is [set](Self::event_version).
    ///
    /// ```
    /// let change = String::from("Shipped");
    /// let payload = serde_json::json!({ "carrier": "post" });
    /// let message = jetbox_event::Outgoing::of_type("orders", format!("Order{change}"), "Order", 1001, &payload);
    /// ```
    pub fn of_type(
        queue: &str,
        event_type: impl Into<Cow<'static, str>>,
        aggregate_type: impl Into<Cow<'static, str>>,
        aggregate_id: impl ToString,
        payload: &(impl Serialize + ?Sized),
    ) -> Self {
        let (traceparent, tracestate) = trace_context::current();
        Self {
            queue: queue.to_owned(),
            event_type: event_type.into(),
            event_version: 1,
            aggregate_type: aggregate_type.into(),
            aggregate_id: aggregate_id.to_string(),
            payload: serde_json::to_string(payload),
            binary: None,
            message_id: None,
            occurred_at: None,
            correlation_id: None,
            causation_id: None,
            traceparent,
            deliver_at: None,
            delay_seconds: None,
            headers: BTreeMap::new(),
            tracestate,
        }
    }

    /// Like [`new`](Self::new), for an event whose payload is bytes.
    pub fn binary<E: BinaryEvent>(queue: &str, aggregate_id: impl ToString, event: &E) -> Self {
        let bytes = event.to_bytes();
        Self::of_bytes(queue, E::TYPE, E::AGGREGATE, aggregate_id, E::CONTENT_TYPE, bytes).event_version(E::VERSION)
    }

    /// Like [`of_type`](Self::of_type), for bytes that are encoded already. They may be empty.
    ///
    /// ```
    /// let message = jetbox_event::Outgoing::of_bytes("orders", "InvoiceMade", "Order", 1001, "application/pdf", b"%PDF");
    /// ```
    pub fn of_bytes(
        queue: &str,
        event_type: impl Into<Cow<'static, str>>,
        aggregate_type: impl Into<Cow<'static, str>>,
        aggregate_id: impl ToString,
        content_type: impl Into<Cow<'static, str>>,
        payload: impl Into<Vec<u8>>,
    ) -> Self {
        let binary = Some((content_type.into(), payload.into()));
        Self { binary, ..Self::of_type(queue, event_type, aggregate_type, aggregate_id, &()) }
    }

    /// Replaces the version, which is 1 or more.
    pub fn event_version(mut self, version: i32) -> Self {
        self.event_version = version;
        self
    }

    /// Adds a header, or replaces the one of that name in any letter case. Handlers find it in their envelope.
    ///
    /// The enqueue refuses a name that is reserved, and more than 32 headers or 8,192 bytes.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        let name = name.into();
        self.headers.retain(|other, _| !other.eq_ignore_ascii_case(&name));
        self.headers.insert(name, value.into());
        self
    }

    /// Replaces the generated UUIDv7. Enqueueing the same message with the same id again does nothing.
    pub fn message_id(mut self, id: impl Into<String>) -> Self {
        self.message_id = Some(id.into());
        self
    }

    /// When it happened. The default is the start of the transaction.
    pub fn occurred_at(mut self, time: impl Into<DateTime<Utc>>) -> Self {
        self.occurred_at = Some(time.into());
        self
    }

    /// Holds the message back until this time, unless it is cancelled first. It takes its place in its
    /// aggregate's order when it is due. A time that has passed means now.
    pub fn deliver_at(mut self, time: impl Into<DateTime<Utc>>) -> Self {
        (self.deliver_at, self.delay_seconds) = (Some(time.into()), None);
        self
    }

    /// Like [`deliver_at`](Self::deliver_at), this long after the enqueue, by the database's clock.
    pub fn deliver_after(mut self, delay: Duration) -> Self {
        (self.deliver_at, self.delay_seconds) = (None, Some(delay.as_secs_f64()));
        self
    }

    /// Ties together all messages that stem from one request.
    pub fn correlation_id(mut self, id: impl Into<String>) -> Self {
        self.correlation_id = Some(id.into());
        self
    }

    /// The id of the message or command that led to this one.
    pub fn causation_id(mut self, id: impl Into<String>) -> Self {
        self.causation_id = Some(id.into());
        self
    }

    /// Passes a request's `traceparent` header on to consumers, unless the message has the context of a span already.
    /// A malformed one is left out, as the W3C asks, and never fails the transaction.
    pub fn continue_trace(self, traceparent: &str) -> Self {
        self.continue_trace_with_state(traceparent, "")
    }

    /// Like [`continue_trace`](Self::continue_trace), with the request's `tracestate` header too.
    pub fn continue_trace_with_state(mut self, traceparent: &str, tracestate: &str) -> Self {
        if self.traceparent.is_none()
            && trace_context::is_well_formed(traceparent)
            && !trace_context::is_void(traceparent)
        {
            (self.traceparent, self.tracestate) = (Some(traceparent.to_owned()), Some(tracestate.to_owned()));
        }
        self
    }

    /// Takes the correlation id and trace of `cause`, and its message id as the causation id, unless they are set.
    /// Its other headers are not passed on.
    pub fn caused_by(mut self, cause: &Envelope) -> Self {
        self.correlation_id = self.correlation_id.or_else(|| cause.correlation_id.clone());
        self.causation_id = self.causation_id.or_else(|| Some(cause.message_id.clone()));
        let (traceparent, tracestate) = (cause.traceparent.as_deref(), cause.header(TRACESTATE_HEADER));
        self.continue_trace_with_state(traceparent.unwrap_or_default(), tracestate.unwrap_or_default())
    }

    /// Whether it is JSON, is not delayed, and would surely pass every check of `outbox.enqueue` that needs no table.
    #[doc(hidden)]
    pub fn needs_no_checks(&self) -> bool {
        let fields = Fields {
            event_type: &self.event_type,
            event_version: self.event_version,
            aggregate_type: &self.aggregate_type,
            aggregate_id: &self.aggregate_id,
            message_id: self.message_id.as_deref(),
            occurred_at: self.occurred_at,
            correlation_id: self.correlation_id.as_deref(),
            causation_id: self.causation_id.as_deref(),
            traceparent: self.traceparent.as_deref(),
        };
        let is_shallow = |json: &String| json.bytes().filter(|byte| b"[{".contains(byte)).count() <= SAFE_DEPTH;
        (self.deliver_at, self.delay_seconds) == (None, None)
            && self.binary.is_none()
            && fields.first_invalid().is_none()
            && are_safe_headers(&self.headers)
            && self.payload.as_ref().is_ok_and(is_shallow)
    }

    /// The `headers` argument of `outbox.enqueue`. The `tracestate` comes from an outside request, so it is left out
    /// if the enqueue would refuse it, which would fail the transaction.
    #[doc(hidden)]
    pub fn headers_json(&self) -> Option<String> {
        let mut headers: BTreeMap<_, _> = self.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let bytes: usize = headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        let fits = |state: &&str| {
            (1..=LONGEST_TRACESTATE).contains(&state.len())
                && is_safe_header(TRACESTATE_HEADER, state)
                && headers.len() < MOST_HEADERS
                && bytes + TRACESTATE_HEADER.len() + state.len() <= MOST_HEADER_BYTES
                && !headers.keys().any(|name| name.eq_ignore_ascii_case(TRACESTATE_HEADER))
        };
        let state = self.tracestate.as_deref().filter(|state| state.is_ascii()).filter(fits);
        headers.extend(state.map(|state| (TRACESTATE_HEADER, state)));
        (!headers.is_empty()).then(|| serde_json::json!(headers).to_string())
    }
}
