//! Sends a page to JetStream: pipelined across aggregates, one at a time within each.

use std::mem::take;
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Message, StatusCode, Subscriber};
use futures_util::StreamExt;
use jetbox_runtime::BrokerError;
use jetbox_runtime::internal::JetStream;
use metrics::counter;
use serde::Deserialize;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::anchor::{Anchor, Chain};
use crate::error::Trouble;
use crate::lanes::Lanes;
use crate::leader::Leader;
use crate::outbound::Outbound;
use crate::reader::Page;
use crate::recorder::Confirmed;
use crate::stream::Target;

const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const CONNECTION_CHECK: Duration = Duration::from_millis(100);

const MESSAGE_TOO_LARGE: u64 = 10054;
const HEADERS_TOO_LARGE: u64 = 10097;
const STORE_FAILED: u64 = 10077;

pub(crate) struct Publisher<'a> {
    leader: &'a Leader,
    target: &'a Target,
    /// The connection on which the anchor was checked. After a reconnect the broker may have another history.
    connection: Option<u64>,
    inbox: String,
    replies: Subscriber,
    /// How many messages earlier pages held, so that a late reply is never taken for one of this page.
    numbered: usize,
    chain: Chain,
}

/// What became of a page. A message that is in none of these is still pending.
#[derive(Default)]
pub(crate) struct Outcome {
    pub confirmed: Confirmed,
    pub trouble: Option<Trouble>,
}

#[derive(Deserialize)]
struct Ack {
    stream: String,
    seq: i64,
    #[serde(default)]
    duplicate: bool,
}

enum NotStored {
    /// The broker can never take this message.
    Never(String),
    NotNow(Trouble),
}

fn unavailable(why: impl Into<String>) -> Trouble {
    BrokerError::Unavailable(why.into()).into()
}

impl<'a> Publisher<'a> {
    pub async fn new(leader: &'a Leader, target: &'a Target, anchor: Option<Anchor>) -> Result<Self, Trouble> {
        let jetstream = &leader.stream.jetstream;
        let inbox = jetstream.client.new_inbox();
        let replies = timeout(SILENCE_LIMIT, jetstream.client.subscribe(format!("{inbox}.*"))).await;
        let replies = replies.ok().and_then(Result::ok).ok_or_else(|| unavailable("cannot subscribe"))?;
        let chain = Chain { highest: anchor, doubts: Vec::new() };
        Ok(Self { leader, target, connection: target.connection, inbox, replies, numbered: 0, chain })
    }

    /// Ends with the pages, or after the first one that was not stored whole.
    pub async fn run(
        &mut self,
        mut pages: mpsc::Receiver<Page>,
        confirmations: mpsc::Sender<Confirmed>,
    ) -> Result<(), Trouble> {
        while let Some(page) = pages.recv().await {
            let Outcome { mut confirmed, trouble } = self.publish(page.messages).await;
            let whole = trouble.is_none() && confirmed.failures.is_empty();
            confirmed.floor = whole.then_some(page.floor);
            if confirmations.send(confirmed).await.is_err() || !whole {
                return trouble.map_or(Ok(()), Err);
            }
        }
        Ok(())
    }

    pub async fn publish(&mut self, mut page: Vec<Outbound>) -> Outcome {
        let mut outcome = Outcome::default();
        if let Err(trouble) = self.exchange(&mut page, &mut outcome).await {
            counter!("jetbox_relay_publish_failures_total", "queue" => self.leader.queue.clone(), "kind" => "passing")
                .increment(1);
            outcome.trouble = Some(trouble);
        }
        self.numbered += page.len();
        outcome.confirmed.doubts = take(&mut self.chain.doubts);
        outcome.confirmed.anchor = self.chain.highest.clone();
        outcome
    }

    async fn exchange(&mut self, page: &mut [Outbound], outcome: &mut Outcome) -> Result<(), Trouble> {
        self.check_connection()?;
        let mut lanes = Lanes::new(page.iter().map(|message| message.aggregate));
        let mut ready = take(&mut lanes.heads);
        let mut awaited = vec![false; page.len()];
        let mut in_flight = 0;
        loop {
            for index in ready.drain(..) {
                match self.send(index, &mut page[index]).await {
                    Ok(()) => (awaited[index], in_flight) = (true, in_flight + 1),
                    Err(NotStored::NotNow(trouble)) => return Err(trouble),
                    Err(never) => self.note(&page[index], never, outcome),
                }
            }
            if in_flight == 0 {
                return self.check_connection();
            }

            let reply = self.next_reply().await?;
            let number = reply.subject.rsplit('.').next().and_then(|token| token.parse::<usize>().ok());
            let Some(index) = number.and_then(|number| number.checked_sub(self.numbered)) else { continue };
            if !awaited.get_mut(index).is_some_and(take) {
                continue;
            }
            in_flight -= 1;
            let message = &mut page[index];
            match self.read_ack(&reply, message) {
                Ok(ack) => {
                    outcome.confirmed.push(message.position, ack.seq, message.tag);
                    self.chain.confirm(Anchor { sequence: ack.seq, id: take(&mut message.id) }, ack.duplicate);
                    ready.extend(lanes.after(index));
                }
                // The rest of its lane is never sent.
                Err(not_stored) => self.note(message, not_stored, outcome),
            }
        }
    }

    fn note(&self, message: &Outbound, not_stored: NotStored, outcome: &mut Outcome) {
        let kind = match not_stored {
            NotStored::Never(reason) => {
                outcome.confirmed.failures.push((message.position, reason));
                "permanent"
            }
            NotStored::NotNow(trouble) => {
                outcome.trouble = Some(trouble);
                "passing"
            }
        };
        counter!("jetbox_relay_publish_failures_total", "queue" => self.leader.queue.clone(), "kind" => kind)
            .increment(1);
    }

    async fn send(&self, index: usize, message: &mut Outbound) -> Result<(), NotStored> {
        let client = &self.leader.stream.jetstream.client;
        let reply = format!("{}.{}", self.inbox, self.numbered + index);
        let (subject, headers) = (message.subject.clone(), take(&mut message.headers));
        let send = client.publish_with_reply_and_headers(subject, reply, headers, message.body.clone());
        match timeout(SILENCE_LIMIT, send).await {
            Ok(Ok(())) => Ok(()),
            Ok(Err(error)) if error.kind() == PublishErrorKind::MaxPayloadExceeded => Err(NotStored::Never(format!(
                "its {} bytes and its headers are over the broker's max_payload of {}; raise that, then retry",
                message.body.len(),
                client.max_payload()
            ))),
            Ok(Err(error)) if error.kind() == PublishErrorKind::InvalidSubject => {
                Err(NotStored::Never(format!("{:?} is not a valid subject", message.subject.as_str())))
            }
            _ => Err(NotStored::NotNow(unavailable("the connection takes no more messages"))),
        }
    }

    async fn next_reply(&mut self) -> Result<Message, Trouble> {
        for _ in 0..SILENCE_LIMIT.as_millis() / CONNECTION_CHECK.as_millis() {
            if let Ok(reply) = timeout(CONNECTION_CHECK, self.replies.next()).await {
                self.leader.pulse.beat();
                return reply.ok_or_else(|| unavailable("the connection is closed"));
            }
            self.check_connection()?;
        }
        Err(unavailable("a publish was not confirmed in time; if this lasts, check the user's NATS permissions"))
    }

    fn check_connection(&self) -> Result<(), Trouble> {
        let same = self.leader.stream.jetstream.connection() == self.connection;
        if same { Ok(()) } else { Err(unavailable("the connection was lost")) }
    }

    fn read_ack(&self, reply: &Message, message: &Outbound) -> Result<Ack, NotStored> {
        let stream = &self.leader.stream.name;
        let not_now = |why: String| NotStored::NotNow(unavailable(why));
        if reply.status == Some(StatusCode::NO_RESPONDERS) {
            return Err(not_now(format!("stream {stream} is not answering")));
        }
        let size = message.body.len();
        match JetStream::read_reply::<Ack>(&reply.payload) {
            Ok(ack) if ack.stream != *stream => Err(not_now(format!("stream {:?} took the message", ack.stream))),
            // A 2.10 cluster can answer "duplicate" at sequence 0 for a message that it never stored.
            Ok(ack) if ack.seq <= 0 => Err(not_now("a publish was confirmed without a sequence".into())),
            Ok(ack) => Ok(ack),
            Err(BrokerError::Refused { code: MESSAGE_TOO_LARGE | HEADERS_TOO_LARGE, description, .. }) => {
                Err(NotStored::Never(format!(
                    "stream {stream} refused its {size} bytes: {description}; raise max_msg_size, then retry"
                )))
            }
            Err(BrokerError::Refused { code: STORE_FAILED, .. }) if !self.target.could_hold(message) => {
                Err(NotStored::Never(format!(
                    "its {size} bytes would not fit even an empty stream {stream}; raise stream_max_bytes, then retry"
                )))
            }
            Err(BrokerError::Refused { code: STORE_FAILED, description, .. }) if description.contains("maximum") => {
                Err(NotStored::NotNow(Trouble::Refused(format!(
                    "stream {stream} is full ({description}), so messages wait in the outbox; raise the queue's \
                     stream_max_bytes, or shorten its stream_retention"
                ))))
            }
            Err(error) => Err(NotStored::NotNow(error.into())),
        }
    }
}
