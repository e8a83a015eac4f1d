//! The JetStream consumer of one partition. It is pulled with deadlines of our own, and is given up as soon as a
//! delivery is repeated, missing or out of order.

use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subscriber, jetstream};
use chrono::{DateTime, Utc};
use futures_util::{FutureExt, StreamExt};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{DurableName, InboxTag, Stream};
use jetbox_runtime::trouble::{Cause, Interruption};
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::ack::Cursor;
use crate::inbound::{Mark, Size};
use crate::instance::Instance;
use crate::schedule::OwnedPartition;

pub(super) const PULL_EXPIRY: Duration = Duration::from_secs(3);
/// A pull that the broker has not ended this long after its expiry was lost.
const PULL_GRACE: Duration = Duration::from_secs(2);
/// A new durable that gets none of this many pulls is gone.
const MOST_UNHEARD_PULLS: u64 = 20;
/// The broker must never redeliver on a timer: it cannot know how long a message waits in its lane.
const ACK_WAIT: Duration = Duration::from_secs(48 * 3600);
/// A stopped consumer's durables stay this long, and show its lag meanwhile.
const INACTIVE_THRESHOLD: Duration = Duration::from_secs(3600);

/// JetStream's error code for a `max_ack_pending` above the server's or the account's limit.
const ACK_PENDING_OVER_LIMIT: u64 = 10121;
/// The same for an `inactive_threshold` above the stream's limit.
const INACTIVE_OVER_LIMIT: u64 = 10153;
/// Bounds the acks that wait for the checkpoint, on a stream that drops what is acknowledged.
const MOST_HELD_ACKS: i32 = 100_000;

/// What a durable reads.
pub(super) struct Reach<'a> {
    /// `None` for all of the stream's.
    pub subjects: Option<&'a str>,
    /// The last sequence.
    pub through: u64,
    /// The stream keeps messages only for its durables, so there must always be one.
    pub holds_messages: bool,
}

pub(super) struct Durable {
    cursor: Arc<Cursor>,
    /// Only for async-nats's parser of a delivery's reply subject.
    context: jetstream::Context,
    pull_subject: String,
    inbox: String,
    replies: Subscriber,
    /// How many pulls have been sent. Each one's reply subject ends with its number.
    pulls: u64,
    /// How many of them have reached no server.
    unheard_pulls: u64,
    /// The broker's limits on one pull: its number of messages, and its expiry.
    largest_pull: (usize, Duration),
    /// The lowest byte limit for a pull. It starts at `max_payload`, and doubles for a larger message, which can have been
    /// stored before `max_payload` was lowered.
    least_bytes: usize,
    /// The open pull's byte limit, until it has delivered something.
    unused_bytes: Option<usize>,
    /// How many messages the open pull may still bring, and until when.
    open_pull: Option<(usize, Instant)>,
    deliveries: u64,
    /// The last sequence of the range that this durable reads.
    through: u64,
    /// Set once the broker has delivered a message past that range.
    pub is_at_end: bool,
    _cleanup: AbortOnDropHandle<()>,
}

pub(super) struct Delivery {
    pub message: Message,
    pub sequence: u64,
    pub stored_at: DateTime<Utc>,
    /// How many more messages the broker has for this durable.
    pub pending: u64,
}

impl Durable {
    /// Makes a durable that starts after what `cursor` has read, and deletes the partition's older ones.
    pub async fn open(
        Instance { settings, stream, stored, .. }: &Instance,
        owned: &OwnedPartition,
        Reach { subjects, through, holds_messages }: Reach<'_>,
        cursor: Arc<Cursor>,
    ) -> Result<Self, Interruption> {
        let (after, inbox) = (cursor.progress().read(), InboxTag::new(stored.identity, stored.home));
        let name = DurableName::new(&settings.name, inbox, owned.number, owned.row.epoch);
        // Replicas are left out, so the durable has as many as its stream. One alone would be far cheaper, but a
        // cluster goes on placing such durables on a node that has crashed.
        let mut config = json!({
            "durable_name": name.to_string(),
            "filter_subject": subjects,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": after.sequence + 1,
            "ack_policy": "explicit",
            "ack_wait": ACK_WAIT.as_nanos(),
            "max_ack_pending": if holds_messages { MOST_HELD_ACKS } else { -1 },
            "inactive_threshold": if holds_messages { 0 } else { INACTIVE_THRESHOLD.as_nanos() },
        });
        let mut made = stream.create_durable(&name.to_string(), config.clone()).await;
        for (limit, key) in [(ACK_PENDING_OVER_LIMIT, "max_ack_pending"), (INACTIVE_OVER_LIMIT, "inactive_threshold")] {
            if matches!(made, Err(BrokerError::Refused { code, .. }) if code == limit) {
                // Zero tells the server to use its own limit. At that of acks, it delivers more as they come.
                config[key] = json!(0);
                made = stream.create_durable(&name.to_string(), config.clone()).await;
            }
        }
        if matches!(made, Err(BrokerError::Refused { .. })) && !holds_messages {
            // The broker may be at its limit of consumers, with this partition's old one among them.
            delete_older(stream.clone(), name.clone()).await;
        }
        let made = made?;
        // An older server silently ignores settings that it does not know.
        let is_as_asked = |key| made.config[key] == config[key];
        if !["filter_subject", "opt_start_seq", "ack_policy", "ack_wait"].into_iter().all(is_as_asked) {
            return Err(Interruption::Because("the broker did not make the durable as it was asked to"));
        }

        // The server writes its own limits into the durable.
        let limit = |key: &str| made.config[key].as_u64().filter(|limit| *limit > 0).unwrap_or(u64::MAX);
        let largest_pull = (limit("max_batch") as usize, Duration::from_nanos(limit("max_expires")).min(PULL_EXPIRY));
        let client = &stream.jetstream.client;
        let inbox = client.new_inbox();
        let replies = timeout(PULL_GRACE, client.subscribe(format!("{inbox}.*"))).await.ok().and_then(Result::ok);
        Ok(Self {
            cursor,
            context: jetstream::ContextBuilder::new().max_ack_inflight(1).build(client.clone()),
            pull_subject: stream.jetstream.api(&format!("CONSUMER.MSG.NEXT.{}.{name}", stream.name)),
            replies: replies.ok_or(Interruption::Because("cannot subscribe"))?,
            _cleanup: AbortOnDropHandle::new(tokio::spawn(delete_older(stream.clone(), name))),
            inbox,
            largest_pull,
            least_bytes: client.max_payload() + 4096,
            unused_bytes: None,
            pulls: 0,
            unheard_pulls: 0,
            open_pull: None,
            deliveries: 0,
            through,
            is_at_end: false,
        })
    }

    pub fn is_pulling(&self) -> bool {
        self.open_pull.is_some()
    }

    /// Whether it is too early to give up after a failed pull. A cluster can confirm a durable before our node has
    /// learnt where to send its pulls.
    pub fn may_be_too_new(&self) -> bool {
        self.unheard_pulls == self.pulls && self.pulls <= MOST_UNHEARD_PULLS
    }

    pub async fn pull(&mut self, Size { messages, bytes }: Size) -> Result<(), Interruption> {
        let client = &self.cursor.jetstream().client;
        // The broker refuses a pull whose limit is under the size of its next message.
        let max_bytes = *self.unused_bytes.insert(bytes.max(self.least_bytes));
        let (messages, expiry) = (messages.min(self.largest_pull.0), self.largest_pull.1);
        let request = json!({ "batch": messages, "max_bytes": max_bytes, "expires": expiry.as_nanos() });
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let send = client.publish_with_reply(self.pull_subject.clone(), reply, request.to_string().into());
        timeout(PULL_GRACE, send).await.ok().and_then(Result::ok).ok_or(Interruption::Because("cannot pull"))?;
        self.open_pull = Some((messages, Instant::now() + expiry + PULL_GRACE));
        Ok(())
    }

    /// Waits for the open pull to deliver something or to end, and returns all that has arrived. It is cancel safe.
    pub async fn receive(&mut self) -> Result<Vec<Delivery>, Interruption> {
        let mut deliveries = Vec::new();
        while let Some((_, deadline)) = self.open_pull {
            let reply = if deliveries.is_empty() {
                timeout_at(deadline, self.replies.next()).await.ok().flatten()
            } else if let Some(reply) = self.replies.next().now_or_never() {
                reply
            } else {
                break;
            };
            let reply = reply.ok_or_else(|| self.cursor.jetstream().unanswered("a pull got no answer"))?;
            deliveries.extend(self.accept(reply)?);
        }
        self.cursor.check_connection()?;
        Ok(deliveries)
    }

    /// Checks one reply to a pull. Returns `None` for a status message, and for a message past the range.
    fn accept(&mut self, message: Message) -> Result<Option<Delivery>, Interruption> {
        if let Some(status) = message.status {
            let description = message.description.unwrap_or_default();
            let says = |words| description.to_lowercase().contains(words);
            if status != StatusCode::TIMEOUT && !says("exceeds maxbytes") && !says("batch completed") {
                let is_unheard = status == StatusCode::NO_RESPONDERS;
                (self.open_pull, self.unheard_pulls) = (None, self.unheard_pulls + u64::from(is_unheard));
                let words = if is_unheard { "its durable is gone" } else { &description };
                let why = format!("the broker refused a pull: {words} ({status})");
                return Err(Interruption::Refused(Cause::BrokerError, why));
            }
            // A pull that got its full batch has ended already, and the status message for it arrives during the next
            // pull. So only a status for the latest pull counts.
            if message.subject.rsplit('.').next() == Some(&self.pulls.to_string()) {
                self.open_pull = None;
                if let Some(bytes) = self.unused_bytes.filter(|_| says("exceeds maxbytes")) {
                    self.least_bytes = (bytes * 2).min(i32::MAX as usize);
                }
            }
            return Ok(None);
        }

        let message = jetstream::Message { message, context: self.context.clone() };
        let info = message.info().map_err(|_| Interruption::Because("a delivery cannot be acknowledged"))?;
        let (sequence, stored_at, pending) = (info.stream_sequence, info.published, info.pending);
        (self.deliveries, self.unused_bytes) = (self.deliveries + 1, None);
        if info.delivered != 1 || info.consumer_sequence != self.deliveries {
            return Err(Interruption::Because("a delivery was repeated or went missing"));
        }
        if sequence > self.through {
            (self.is_at_end, self.open_pull) = (true, None);
            return Ok(None);
        }
        if !self.cursor.progress().deliver(Mark { sequence, stored_at_nanos: stored_at.timestamp_nanos_opt() }) {
            return Err(Interruption::Because("the stream's sequence went backwards"));
        }
        self.open_pull = self.open_pull.filter(|(left, _)| *left > 1).map(|(left, deadline)| (left - 1, deadline));
        Ok(Some(Delivery { message: message.message, sequence, stored_at, pending }))
    }
}

/// Deletes the partition's other durables, but never one of a later epoch: a frozen owner that wakes up must not disturb
/// its successor. Errors are ignored, because an unused durable expires by itself.
async fn delete_older(stream: Stream, current: DurableName) {
    for name in stream.durable_names().await.unwrap_or_default() {
        let is_older = DurableName::parse(&name).is_some_and(|other| {
            (&other.consumer, other.partition) == (&current.consumer, current.partition)
                && (other.inbox == current.inbox || other.inbox.is_none())
                && other.epoch <= current.epoch
                && other != current
        });
        if is_older && let Err(error) = stream.delete_durable(&name).await {
            tracing::debug!(durable = name, %error, "could not delete an old durable");
        }
    }
}
