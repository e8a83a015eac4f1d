//! Publishing to another JetStream subject, for readers that have that subject already.

use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, HeaderValue, Request, RequestErrorKind};
use jetbox_consumer::{Broker, BrokerError, Delivery, Failure};
use jetbox_runtime::nats::{JetStream, PublishAck};
use tokio::sync::OnceCell;

use crate::format::{Format, Formatted, Formatter, escaped, own_headers, payload_type};

const PLACEHOLDER: &str = "{type}";
const DEADLINE: Duration = Duration::from_secs(5);

pub struct Nats {
    subject: String,
    broker: Broker,
    /// Its own, so that large publishes do not hold up the acks.
    connection: OnceCell<JetStream>,
}

fn is_subject(text: &str) -> bool {
    let is_odd = |letter: char| letter.is_whitespace() || letter.is_control() || "*>{}$/@".contains(letter);
    text.split('.').all(|token| !token.is_empty() && !token.contains(is_odd))
}

impl Nats {
    pub fn new(subject: &str, broker: &Broker) -> Result<Self, String> {
        // A URL may hold a password, so this is not repeated.
        if subject.starts_with("//") {
            return Err("--to takes a subject, as in nats:shop.orders.{type}; the server is that of NATS_URL".into());
        }
        if !is_subject(&subject.replace(PLACEHOLDER, "T")) {
            return Err(format!("--to must have a subject with no wildcard, and no placeholder but {PLACEHOLDER}"));
        }
        // Otherwise a message could come back to its own queue, or choose any subject by its type.
        let first = subject.split('.').next().unwrap_or_default();
        if first == broker.current_namespace().as_str() || first.contains(PLACEHOLDER) {
            return Err(format!("the subject of --to must begin with a word of its own, not with {first}"));
        }
        Ok(Self { subject: subject.to_owned(), broker: broker.clone(), connection: OnceCell::new() })
    }

    pub async fn publish(&self, delivery: &Delivery, formatter: &Formatter) -> Result<String, Failure> {
        let envelope = &delivery.message.envelope;
        let subject = self.subject.replace(PLACEHOLDER, &envelope.event_type);
        if !is_subject(&subject) {
            return Err(Failure::reject(format!("its type makes {subject:?}, which is not a subject")));
        }
        let (Formatted { headers: fixed, body }, mut headers) = (formatter.format(delivery), HeaderMap::new());
        let is_taken = |name: &str| {
            let name = name.to_ascii_lowercase();
            name == "content-type" || (formatter.format == Format::CloudEvents && name.starts_with("ce-"))
        };
        for (name, value) in own_headers(envelope).filter(|(name, _)| !is_taken(name)) {
            headers.insert(name.as_str(), HeaderValue::from_lossy(value));
        }
        if formatter.format == Format::CloudEvents {
            headers.insert("ce-datacontenttype", HeaderValue::from_lossy(&payload_type(envelope)));
        }
        fixed.into_iter().for_each(|(name, value)| headers.insert(name, HeaderValue::from_lossy(&value)));
        headers.insert(NATS_MESSAGE_ID, HeaderValue::from_lossy(&escaped(&delivery.message.idempotency_key())));

        let jetstream = self.connection.get_or_try_init(|| JetStream::connect(&self.broker, "jetbox-push")).await;
        let jetstream = jetstream.map_err(Failure::unreachable)?;
        // Otherwise it would wait in the client's buffer, and be sent long after it was given up.
        let connection = jetstream.connection().ok_or_else(|| Failure::unreachable(jetstream.lost()))?;
        let request = Request::new().headers(headers).payload(body).timeout(Some(DEADLINE));
        let error = match jetstream.client.send_request(subject.clone(), request).await {
            Ok(reply) => {
                return match PublishAck::read(&reply.payload) {
                    Ok(PublishAck { stream, seq, .. }) => Ok(format!("stored in stream {stream} at sequence {seq}")),
                    Err(error @ BrokerError::Refused { code, .. }) if PublishAck::TOO_LARGE.contains(&code) => {
                        Err(Failure::reject(error))
                    }
                    // Such as a full stream, which is no fault of this message's.
                    Err(error) => Err(Failure::unreachable(format!("{subject} was not stored: {error}"))),
                };
            }
            Err(error) => error,
        };
        Err(match error.kind() {
            RequestErrorKind::NoResponders => Failure::retry(format!("no stream takes the subject {subject}")),
            RequestErrorKind::TimedOut if jetstream.connection() == Some(connection) => {
                let failure = Failure::retry(jetstream.unanswered(&format!("no stream has confirmed {subject}")));
                // This node may be cut off from its cluster.
                jetstream.reconnect().await;
                failure
            }
            RequestErrorKind::TimedOut => Failure::unreachable(jetstream.lost()),
            _ => error.into(),
        })
    }
}
