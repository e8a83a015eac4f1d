//! A message's headers and body, for any target.

use bytes::Bytes;
use jetbox_consumer::{Delivery, Envelope, Namespace};
use jetbox_core::content_type;
use jetbox_core::wire::{TRACEPARENT_HEADER, TRACESTATE_HEADER, is_safe_header};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What CloudEvents has encoded in a header, beside all that is not ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Jetbox's envelope, as it is on the stream
    Envelope,
    /// CloudEvents 1.0 in binary mode: the payload, with the rest in ce- headers
    #[value(name = "cloudevents", alias = "cloud-events")]
    CloudEvents,
    /// The payload's own bytes, with its content type, and the rest in Jetbox- headers
    Raw,
}

pub struct Formatter {
    pub format: Format,
    /// With a message's id, it names the event among those of all queues.
    source: String,
}

pub struct Formatted {
    /// Their values are visible ASCII and spaces.
    pub headers: Vec<(&'static str, String)>,
    pub body: Bytes,
}

/// Any text, as a header's value. NATS would take `Nats-` for the start of a header of its own, wherever it stands.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string().replace("Nats-", "Nats%2D")
}

/// The message's own headers, apart from its trace's state. Another publisher's may be anything, so they are checked.
pub fn own_headers(envelope: &Envelope) -> impl Iterator<Item = (&String, &String)> {
    let headers = envelope.headers.iter().filter(|(name, value)| is_safe_header(name, value));
    headers.filter(|(name, _)| !name.eq_ignore_ascii_case(TRACESTATE_HEADER))
}

/// The content type of the message's payload. Another publisher's may be unfit for a header.
pub fn payload_type(envelope: &Envelope) -> String {
    let is_fit = |text: &&str| !text.is_empty() && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    // NATS would take `Nats-` for a header of its own, and a content type means the same in any letter case.
    Some(envelope.payload_type()).filter(is_fit).unwrap_or(content_type::UNKNOWN).replace("Nats-", "nats-")
}

impl Formatter {
    pub fn new(format: Format, namespace: &Namespace, queue: &str) -> Self {
        Self { format, source: format!("/jetbox/{namespace}/{queue}") }
    }

    pub fn format(&self, delivery: &Delivery) -> Formatted {
        let envelope = &delivery.message.envelope;
        let (content_type, body) = match self.format {
            Format::Envelope => (content_type::JSON.to_owned(), delivery.body.clone()),
            // With no payload this is `null`, and not an empty body, which the libraries that check a signature refuse.
            Format::CloudEvents | Format::Raw => (payload_type(envelope), envelope.payload_bytes().to_vec().into()),
        };
        let mut headers = vec![("Content-Type", content_type)];
        let is_plain = |value: &&str| value.is_ascii() && is_safe_header(TRACESTATE_HEADER, value);
        let trace = [
            (TRACEPARENT_HEADER, envelope.traceparent.as_deref()),
            (TRACESTATE_HEADER, envelope.header(TRACESTATE_HEADER)),
        ];
        headers.extend(trace.into_iter().filter_map(|(name, value)| Some((name, value.filter(is_plain)?.to_owned()))));
        headers.extend(self.attributes(envelope));
        Formatted { headers, body }
    }

    /// The envelope's fields, for the formats whose body is only the payload.
    fn attributes(&self, envelope: &Envelope) -> Vec<(&'static str, String)> {
        let time_and_version = || (envelope.occurred_at.to_rfc3339(), envelope.event_version.to_string());
        let headers = |attributes: &[(&'static str, Option<&str>)]| -> Vec<_> {
            attributes.iter().filter_map(|&(name, value)| Some((name, escaped(value?)))).collect()
        };
        match self.format {
            Format::Envelope => Vec::new(),
            Format::CloudEvents => {
                let (time, version) = time_and_version();
                headers(&[
                    ("ce-specversion", Some("1.0")),
                    ("ce-id", Some(&envelope.message_id)),
                    ("ce-source", Some(&self.source)),
                    ("ce-type", Some(&envelope.event_type)),
                    ("ce-subject", Some(&envelope.aggregate_id)),
                    ("ce-time", Some(&time)),
                    ("ce-eventversion", Some(&version)),
                    ("ce-aggregatetype", Some(&envelope.aggregate_type)),
                    ("ce-correlationid", envelope.correlation_id.as_deref()),
                    ("ce-causationid", envelope.causation_id.as_deref()),
                    ("ce-traceparent", envelope.traceparent.as_deref()),
                    ("ce-tracestate", envelope.header(TRACESTATE_HEADER)),
                ])
            }
            Format::Raw => {
                let (time, version) = time_and_version();
                headers(&[
                    ("Jetbox-Message-Id", Some(&envelope.message_id)),
                    ("Jetbox-Event-Type", Some(&envelope.event_type)),
                    ("Jetbox-Subject", envelope.subject.as_deref()),
                    ("Jetbox-Event-Version", Some(&version)),
                    ("Jetbox-Aggregate-Type", Some(&envelope.aggregate_type)),
                    ("Jetbox-Aggregate-Id", Some(&envelope.aggregate_id)),
                    ("Jetbox-Occurred-At", Some(&time)),
                    ("Jetbox-Correlation-Id", envelope.correlation_id.as_deref()),
                    ("Jetbox-Causation-Id", envelope.causation_id.as_deref()),
                ])
            }
        }
    }
}
