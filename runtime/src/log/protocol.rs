//! Requests to a queue's leading relay, on the subject `$JETBOX.LOG.<namespace>.<queue>`.
//!
//! Each request gets one reply, because NATS's `allow_responses` permits no more. An answer is a line of JSON, followed
//! by the bodies if it is a page. An answer that is over `max_payload` comes in parts, with one request for each.

use std::time::Duration;

use async_nats::RequestErrorKind;
use bytes::{Buf, BufMut, Bytes};
use chrono::{DateTime, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::page::Wanted;
use crate::broker::BrokerError;
use crate::nats::Stream;

/// Each part begins with this many bytes: the length and the checksum of the whole answer.
const PREFIX: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The id of the queue, as the stream's label has it. A relay of another queue with that name does not answer.
    pub source: Uuid,
    /// How many bytes of the answer have come already.
    pub offset: usize,
    pub question: Question,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Question {
    /// Shows that requests and replies are permitted. The answer is null.
    Ping,
    /// Reports a consumer's place. The answer is the relay's [`Heads`](super::Heads).
    Poll(Place),
    /// The answer is a [`Page`].
    Page(Wanted),
    /// From a relay that wants to lead. The answer is a [`Leader`], unless the leader is the one who asks, which it
    /// knows by `term`. With `evicts`, the leader gives up after it has answered.
    WhoLeads { term: Uuid, relay: String, evicts: bool },
    /// From a command that holds this advisory lock. The answer says whether the leader's database shows the lock, and
    /// so whether both use the same database.
    SeesLock(i64),
}

/// How far a consumer has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub consumer: String,
    pub identity: Uuid,
    /// The id of the consumer's oldest running instance. A copy of its database has the same identity, but another
    /// witness.
    pub witness: Uuid,
    /// The number in each partition's stored checkpoint.
    pub numbers: Vec<i64>,
    /// The consumer does not want messages that were published before this time.
    pub since: Option<DateTime<Utc>>,
    pub parked: Option<Parked>,
}

/// The messages that a consumer has parked only until their tenant's turn comes. They count for back-pressure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub messages: i64,
    pub first_enqueued: DateTime<Utc>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Leader {
    pub relay: String,
    pub has_led_for: Duration,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    pub items: Vec<Item>,
    /// As in a [`Plan`](super::Plan).
    pub through: i64,
    pub missing_through: i64,
    /// As in a [`Horizon`](super::Horizon).
    pub pruned_number: i64,
    pub forgotten_at: Option<DateTime<Utc>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Item {
    pub number: i64,
    /// The sequence at which the stream has or had its copy, or 0.
    pub sequence: u64,
    pub content: Content,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Content {
    Kept {
        position: i64,
        traceparent: Option<String>,
        length: usize,
        #[serde(skip)]
        body: Bytes,
    },
    /// The outbox no longer has the message, so the consumer must look for it on the stream.
    Pruned { message_id: String },
}

impl Page {
    /// The bodies of its kept messages, which follow the JSON in an answer.
    pub fn bodies(&self) -> impl Iterator<Item = &Bytes> {
        self.items.iter().filter_map(|item| match &item.content {
            Content::Kept { body, .. } => Some(body),
            Content::Pruned { .. } => None,
        })
    }
}

pub fn subject(stream: &Stream) -> String {
    format!("$JETBOX.LOG.{}.{}", stream.jetstream.namespace, stream.queue)
}

/// Encodes the part of an answer that starts at the byte `offset`, in at most `limit` bytes.
pub fn encode_answer<'a>(
    answer: Result<impl Serialize, &str>,
    bodies: impl IntoIterator<Item = &'a Bytes>,
    (offset, limit): (usize, usize),
) -> Bytes {
    let mut whole = vec![0; PREFIX];
    serde_json::to_writer(&mut whole, &answer).expect("an answer is always JSON");
    whole.push(b'\n');
    bodies.into_iter().for_each(|body| whole.extend_from_slice(body));
    let (length, checksum) = (whole.len() - PREFIX, crc32fast::hash(&whole[PREFIX..]));
    whole.drain(PREFIX..PREFIX + offset.min(length));
    whole.truncate(limit);
    let mut prefix = &mut whole[..PREFIX];
    prefix.put_u32(length as u32);
    prefix.put_u32(checksum);
    whole.into()
}

/// Returns `None` if no relay answers in time. Fails if the connection is lost, a permission is missing, or the relay
/// answers with an error.
pub async fn ask<T: DeserializeOwned>(
    stream: &Stream,
    source: Uuid,
    question: Question,
    patience: Duration,
) -> Result<Option<T>, BrokerError> {
    Ok(exchange(stream, source, question, patience).await?.map(|(answer, _)| answer))
}

/// Like [`ask`], and also fills in the bodies.
pub async fn ask_for_page(
    stream: &Stream,
    source: Uuid,
    wanted: Wanted,
    patience: Duration,
) -> Result<Option<Page>, BrokerError> {
    let Some((mut page, mut bodies)) = exchange::<Page>(stream, source, Question::Page(wanted), patience).await? else {
        return Ok(None);
    };
    for item in &mut page.items {
        if let Content::Kept { length, body, .. } = &mut item.content {
            // The body is copied, or one slow message would keep its whole page in memory.
            *body = Bytes::copy_from_slice(bodies.get(..*length).ok_or_else(unreadable)?);
            bodies.advance(*length);
        }
    }
    Ok(Some(page))
}

fn unreadable() -> BrokerError {
    BrokerError::Unavailable("the relay's answer cannot be read, or changed between its parts".into())
}

async fn exchange<T: DeserializeOwned>(
    stream: &Stream,
    source: Uuid,
    question: Question,
    patience: Duration,
) -> Result<Option<(T, Bytes)>, BrokerError> {
    let (mut request, mut whole) = (Request { source, offset: 0, question }, Vec::new());
    loop {
        let Some(mut part) = send(stream, &request, patience).await? else { return Ok(None) };
        if part.len() <= PREFIX {
            return Err(unreadable());
        }
        let (length, checksum) = (part.get_u32() as usize, part.get_u32());
        whole.extend_from_slice(&part);
        request.offset = whole.len();
        if whole.len() < length {
            continue;
        }
        let end = whole.iter().position(|byte| *byte == b'\n').filter(|_| crc32fast::hash(&whole) == checksum);
        let end = end.ok_or_else(unreadable)?;
        let answer: Result<T, String> = serde_json::from_slice(&whole[..end]).map_err(|_| unreadable())?;
        let answer = answer.map_err(|why| BrokerError::Unavailable(format!("the relay answered: {why}")))?;
        return Ok(Some((answer, Bytes::from(whole).slice(end + 1..))));
    }
}

async fn send(stream: &Stream, request: &Request, patience: Duration) -> Result<Option<Bytes>, BrokerError> {
    let (jetstream, subject) = (&stream.jetstream, subject(stream));
    let connection = jetstream.connection().ok_or_else(|| jetstream.lost())?;
    let body = serde_json::to_vec(request).expect("a request is always JSON");
    let request = async_nats::Request::new().payload(body.into()).timeout(Some(patience));
    match tokio::time::timeout(patience, jetstream.client.send_request(subject.clone(), request)).await {
        Ok(Ok(reply)) => Ok(Some(reply.payload)),
        _ if jetstream.connection() != Some(connection) => Err(jetstream.lost()),
        Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Ok(None),
        _ => jetstream.refusal_of(&subject).map_or(Ok(None), Err),
    }
}
