//! Sends pages to JetStream. Many aggregates and several pages are in flight at once, but only one message of each
//! aggregate.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use jetbox_runtime::log::{Heads, Numbering};
use jetbox_runtime::trouble::Interruption;
use metrics::counter;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::ack::{self, NotStored};
use super::in_flight::InFlight;
use super::lanes::Lanes;
use super::reader::Page;
use crate::queue::Queue;
use crate::store::{Confirmed, Receipt, Refused};
use crate::wire::{Anchor, Outbound, Target};

/// The round ends if the broker owes answers and gives none for this long.
const SILENCE_LIMIT: Duration = Duration::from_secs(3);
/// While it waits for answers, the publisher checks this often that the connection is still the same.
const CONNECTION_CHECK: Duration = Duration::from_millis(100);
/// More than one, so that the broker has work while the last answers to a page are on their way.
const PAGES_IN_FLIGHT: usize = 6;

pub(crate) struct Publisher<'a> {
    queue: &'a Queue,
    target: &'a Target<'a>,
    /// The prefix of the reply subjects, with its dot.
    inbox: String,
    replies: Subscriber,
    lanes: Lanes<Outbound>,
    numbering: Numbering,
    /// Each unanswered send's number, and its message's index in `lanes`.
    in_flight: InFlight<(i64, usize)>,
    /// The answers that the recorder has not been given yet.
    confirmed: Confirmed,
    interruption: Option<Interruption>,
    /// Since when the broker has owed an answer and given none.
    silent_since: Instant,
}

impl<'a> Publisher<'a> {
    pub async fn new(
        queue: &'a Queue,
        target: &'a Target<'a>,
        anchor: Option<Anchor>,
        numbering: Numbering,
        heads: Heads,
    ) -> Result<Self, Interruption> {
        let inbox = queue.stream.jetstream.client.new_inbox() + ".";
        Ok(Self {
            replies: queue.stream.jetstream.subscribe(format!("{inbox}*")).await?,
            lanes: Lanes::new(),
            in_flight: InFlight::default(),
            confirmed: Confirmed::after(anchor, heads),
            interruption: None,
            silent_since: Instant::now(),
            queue,
            target,
            inbox,
            numbering,
        })
    }

    /// Runs until `pages` closes, or until a message is not stored. In both cases it first sends what it holds and
    /// waits for the answers, unless the connection has failed.
    pub async fn run(
        mut self,
        mut pages: mpsc::Receiver<Page>,
        confirmations: mpsc::Sender<Confirmed>,
    ) -> Result<(), Interruption> {
        // The pages whose messages are in `lanes`, each with the index after its last message.
        let mut open: VecDeque<(usize, Page)> = VecDeque::new();
        let mut has_ended = false;
        loop {
            // After a message was not stored, the floor must not move again in this round.
            let is_sound = self.interruption.is_none() && self.confirmed.failures.is_empty();
            if is_sound && let Some((_, page)) = open.pop_front_if(|(end, _)| *end <= self.lanes.stored_below()) {
                self.lanes.trim();
                let next = Confirmed::after(self.confirmed.chain.highest.clone(), self.confirmed.heads.clone());
                let confirmed = std::mem::replace(&mut self.confirmed, next);
                if confirmations.send(Confirmed { floor: page.floor, has_whole_page: true, ..confirmed }).await.is_err()
                {
                    return Ok(());
                }
                let _ = page.stored.map(|stored| stored.send(()));
                self.silent_since = Instant::now();
                continue;
            }
            self.queue.awaits_acks.store(!open.is_empty(), Ordering::Relaxed);
            has_ended |= self.numbering.is_running_out();
            let takes_pages = is_sound && !has_ended && open.len() < PAGES_IN_FLIGHT;
            let step = tokio::select! {
                biased;
                page = pages.recv(), if takes_pages => {
                    has_ended = page.is_none();
                    open.extend(page.map(|page| self.admit(page)));
                    Ok(())
                }
                answered = self.take_answers(), if !self.lanes.is_drained() => answered,
                else => break,
            };
            if let Err(interruption) = async {
                step?;
                self.send_ready().await
            }
            .await
            {
                self.note((0, false), NotStored::NotNow(interruption));
                break;
            }
        }
        // If the recorder has ended, it reports its own error.
        let _ = confirmations.send(self.confirmed).await;
        self.interruption.map_or(Ok(()), Err)
    }

    /// Moves the page's messages into the lanes. Returns the index after the last one, and the emptied page.
    fn admit(&mut self, mut page: Page) -> (usize, Page) {
        if self.lanes.is_drained() {
            self.silent_since = Instant::now();
        }
        take(&mut page.messages).into_iter().for_each(|message| self.lanes.push(message.hash, message));
        (self.lanes.end(), page)
    }

    /// Sends each message whose aggregate has nothing in flight. An error means that nothing more may be sent.
    async fn send_ready(&mut self) -> Result<(), Interruption> {
        // The anchor was checked on the target's connection. After a reconnect the broker may have lost messages.
        if self.queue.stream.jetstream.connection() != self.target.connection {
            return Err(self.queue.stream.jetstream.lost().into());
        }
        // A relay that was frozen would otherwise publish messages that have been erased meanwhile.
        if self.queue.store.may_have_lapsed() {
            return Err(sqlx::Error::from(std::io::Error::other("this relay may have lost its lead")).into());
        }
        let sent = timeout(SILENCE_LIMIT, self.publish_ready()).await;
        sent.unwrap_or_else(|_| Err(Interruption::unavailable("the connection takes no more messages")))
    }

    async fn publish_ready(&mut self) -> Result<(), Interruption> {
        let client = &self.queue.stream.jetstream.client;
        while let Some((index, message)) = self.lanes.next_to_send() {
            let reason = if let Some(why) = &message.unreadable {
                why.to_string()
            } else {
                let partition = message.partition(self.target.label.partitions);
                let stamp = self.numbering.stamp(partition, message.is_replay);
                let reply = [&self.inbox, itoa::Buffer::new().format(self.in_flight.next_token())].concat();
                let (subject, body) =
                    (message.subject.clone().expect("it was encoded for the target"), message.body.clone());
                match client.publish_with_reply_and_headers(subject, reply, message.headers(stamp), body).await {
                    Ok(()) => {
                        self.numbering.sent(partition);
                        self.in_flight.push((stamp.number, index));
                        continue;
                    }
                    Err(error) if error.kind() == PublishErrorKind::MaxPayloadExceeded => format!(
                        "its {} bytes and its headers are over the broker's max_payload of {}; raise that, then retry",
                        message.body.len(),
                        client.max_payload()
                    ),
                    Err(_) => return Err(Interruption::unavailable("the connection is closed")),
                }
            };
            let which = (message.position, message.is_replay);
            self.lanes.answered(index);
            self.note(which, NotStored::Never(reason));
        }
        Ok(())
    }

    /// Waits a short while for an answer, and then takes all that have come. Cancelling it loses none.
    async fn take_answers(&mut self) -> Result<(), Interruption> {
        let Ok(first) = timeout(CONNECTION_CHECK, self.replies.next()).await else {
            let is_late = self.silent_since.elapsed() >= SILENCE_LIMIT;
            let why = "a publish was not confirmed in time";
            return if is_late { Err(self.queue.stream.jetstream.unanswered(why).into()) } else { Ok(()) };
        };
        self.queue.pulse.beat();
        self.silent_since = Instant::now();
        let mut next = Some(first);
        while let Some(reply) = next {
            self.in_flight.add_answer(reply.ok_or_else(|| Interruption::unavailable("the connection is closed"))?);
            while let Some(((number, index), answer)) = self.in_flight.next_answer() {
                self.take_answer(number, index, &answer);
            }
            next = tokio::task::coop::unconstrained(self.replies.next()).now_or_never();
        }
        Ok(())
    }

    fn take_answer(&mut self, number: i64, index: usize, reply: &Message) {
        let Some(message) = self.lanes.answered(index) else { return };
        let (position, is_replay, hash, tag) = (message.position, message.is_replay, message.hash, message.tag);
        let Confirmed { receipts, replays, chain, heads, .. } = &mut self.confirmed;
        let answer = ack::read(reply, message.size(), self.target);
        let sequence = answer.as_ref().ok().map(|ack| ack.seq.unsigned_abs());
        heads.answered(number, message.partition(self.target.label.partitions), sequence);
        match answer {
            Ok(ack) => {
                let list = if is_replay { replays } else { receipts };
                list.push(Receipt { position, sequence: ack.seq, number, hash, tag });
                chain.confirm(Anchor { sequence: ack.seq, id: self.lanes.stored(index).id }, ack.duplicate);
            }
            Err(not_stored) => self.note((position, is_replay), not_stored),
        }
    }

    /// Notes that the message at `position` was not stored.
    fn note(&mut self, (position, is_replay): (i64, bool), not_stored: NotStored) {
        let kind = match not_stored {
            NotStored::Never(reason) => {
                self.confirmed.failures.push(Refused { position, is_replay, reason });
                "permanent"
            }
            NotStored::NotNow(interruption) => {
                self.interruption = Some(interruption);
                "passing"
            }
        };
        let queue = self.queue.name.clone();
        counter!("jetbox_relay_publish_failures_total", "queue" => queue, "kind" => kind).increment(1);
    }
}
