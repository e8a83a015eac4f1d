//! Sends pages to JetStream: pipelined across aggregates and pages, one at a time within an aggregate.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::client::PublishErrorKind;
use async_nats::{Message, Subscriber};
use futures_util::{FutureExt, StreamExt};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::recovery::Pulse;
use metrics::counter;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use super::answer::{self, NotStored};
use super::lanes::Lanes;
use super::reader::Page;
use super::sends::Sends;
use crate::interruption::Interruption;
use crate::store::{Confirmed, Refused, Store};
use crate::wire::{Anchor, Chain, Outbound, Target};

const SILENCE_LIMIT: Duration = Duration::from_secs(3);
const CONNECTION_CHECK: Duration = Duration::from_millis(100);
/// More than one, so that the broker has work while the last answers to a page are on their way.
const PAGES_IN_FLIGHT: usize = 6;

pub(crate) struct Publisher<'a> {
    store: &'a Store,
    stream: &'a Stream,
    pulse: &'a Pulse,
    /// Whether the broker owes an answer.
    is_waiting: &'a AtomicBool,
    target: &'a Target,
    inbox: String,
    replies: Subscriber,
    lanes: Lanes<Outbound>,
    sends: Sends,
    chain: Chain,
    outcome: Outcome,
    /// Since when the broker has owed an answer and given none.
    silent_since: Instant,
}

/// What has become of the messages so far. One that is in none of these is still pending.
#[derive(Default)]
struct Outcome {
    confirmed: Confirmed,
    interruption: Option<Interruption>,
}

impl<'a> Publisher<'a> {
    pub async fn new(
        store: &'a Store,
        stream: &'a Stream,
        target: &'a Target,
        pulse: &'a Pulse,
        is_waiting: &'a AtomicBool,
        anchor: Option<Anchor>,
        sends: Sends,
    ) -> Result<Self, Interruption> {
        let jetstream = &stream.jetstream;
        let inbox = jetstream.client.new_inbox();
        let replies = timeout(SILENCE_LIMIT, jetstream.client.subscribe(format!("{inbox}.*"))).await;
        Ok(Self {
            replies: replies.ok().and_then(Result::ok).ok_or_else(|| Interruption::unavailable("cannot subscribe"))?,
            lanes: Lanes::new(),
            chain: Chain { highest: anchor, to_verify: Vec::new() },
            outcome: Outcome::default(),
            silent_since: Instant::now(),
            store,
            stream,
            pulse,
            is_waiting,
            target,
            inbox,
            sends,
        })
    }

    /// Ends with the pages, or once a message was not stored and those in flight have landed.
    pub async fn run(
        &mut self,
        mut pages: mpsc::Receiver<Page>,
        confirmations: mpsc::Sender<Confirmed>,
    ) -> Result<(), Interruption> {
        // For each page in flight, the number after its last message, and the page without its messages.
        let mut in_flight: VecDeque<(usize, Page)> = VecDeque::new();
        let mut has_ended = false;
        loop {
            let is_sound = self.outcome.interruption.is_none() && self.outcome.confirmed.failures.is_empty();
            if is_sound && let Some((_, page)) = in_flight.pop_front_if(|(end, _)| *end <= self.lanes.stored_below()) {
                let confirmed = Confirmed { floor: page.floor, has_whole_page: true, ..self.take_outcome().confirmed };
                if confirmations.send(confirmed).await.is_err() {
                    return Ok(());
                }
                let _ = page.stored.map(|stored| stored.send(()));
                self.silent_since = Instant::now();
                continue;
            }
            self.is_waiting.store(!in_flight.is_empty(), Ordering::Relaxed);
            has_ended |= self.sends.numbering.is_running_out();
            let takes_pages = is_sound && !has_ended && in_flight.len() < PAGES_IN_FLIGHT;
            let step = tokio::select! {
                biased;
                page = pages.recv(), if takes_pages => {
                    has_ended = page.is_none();
                    if let Some(mut page) = page {
                        self.admit(take(&mut page.messages));
                        in_flight.push_back((self.lanes.end(), page));
                    }
                    Ok(())
                }
                answered = self.take_answers(), if !self.lanes.is_still() => answered,
                else => break,
            };
            if !self.go_on(step).await {
                break;
            }
        }
        let Outcome { confirmed, interruption } = self.take_outcome();
        // The recorder has its own error, if it has gone.
        let _ = confirmations.send(confirmed).await;
        interruption.map_or(Ok(()), Err)
    }

    fn admit(&mut self, page: Vec<Outbound>) {
        if self.lanes.is_still() {
            self.silent_since = Instant::now();
        }
        page.into_iter().for_each(|message| self.lanes.push(message.aggregate, message));
    }

    fn take_outcome(&mut self) -> Outcome {
        let mut outcome = take(&mut self.outcome);
        outcome.confirmed.to_verify = take(&mut self.chain.to_verify);
        outcome.confirmed.anchor = self.chain.highest.clone();
        outcome.confirmed.heads = self.sends.heads.clone();
        outcome
    }

    /// Sends what `step` has made ready. False if the connection is of no more use.
    async fn go_on(&mut self, step: Result<(), Interruption>) -> bool {
        let send = async {
            step?;
            self.check_connection()?;
            // A relay that was frozen would otherwise publish what has been erased meanwhile.
            if self.store.may_have_lapsed() {
                return Err(sqlx::Error::from(std::io::Error::other("this relay may have lost its lead")).into());
            }
            let sent = timeout(SILENCE_LIMIT, self.send_ready()).await;
            sent.unwrap_or_else(|_| Err(Interruption::unavailable("the connection takes no more messages")))
        };
        let Err(interruption) = send.await else { return true };
        self.note((0, false), NotStored::NotNow(interruption));
        false
    }

    async fn send_ready(&mut self) -> Result<(), Interruption> {
        let client = &self.stream.jetstream.client;
        while let Some((slot, message)) = self.lanes.take_off() {
            let (subject, body) = (message.subject.clone(), message.body.clone());
            let which = (message.position, message.is_replay);
            if let Some(why) = message.unreadable.clone() {
                self.lanes.land(slot);
                self.note(which, NotStored::Never(why.into()));
                continue;
            }
            let partition = message.partition(self.target.label.partitions);
            let stamp = self.sends.numbering.stamp(partition, message.is_replay);
            let reply = [&self.inbox, ".", itoa::Buffer::new().format(stamp.number)].concat();
            let Err(error) = client.publish_with_reply_and_headers(subject, reply, message.headers(stamp), body).await
            else {
                self.sends.sent(partition, slot);
                continue;
            };
            let reason = match error.kind() {
                PublishErrorKind::MaxPayloadExceeded => format!(
                    "its {} bytes and its headers are over the broker's max_payload of {}; raise that, then retry",
                    message.body.len(),
                    client.max_payload()
                ),
                _ => return Err(Interruption::unavailable("the connection is closed")),
            };
            self.lanes.land(slot);
            self.note(which, NotStored::Never(reason));
        }
        Ok(())
    }

    /// Waits a short while for an answer, and takes all that have come. Cancelling it loses none.
    async fn take_answers(&mut self) -> Result<(), Interruption> {
        let Ok(mut reply) = timeout_at(Instant::now() + CONNECTION_CHECK, self.replies.next()).await else {
            let is_patient = self.silent_since.elapsed() < SILENCE_LIMIT;
            let why = "a publish was not confirmed in time";
            return if is_patient { Ok(()) } else { Err(self.stream.jetstream.unanswered(why).into()) };
        };
        self.pulse.beat();
        self.silent_since = Instant::now();
        loop {
            self.sends.add_answer(reply.ok_or_else(|| Interruption::unavailable("the connection is closed"))?);
            while let Some((number, slot, answer)) = self.sends.next_answer() {
                self.take_answer(number, slot, &answer);
            }
            let Some(next) = tokio::task::coop::unconstrained(self.replies.next()).now_or_never() else {
                return Ok(());
            };
            reply = next;
        }
    }

    fn take_answer(&mut self, number: i64, slot: usize, reply: &Message) {
        let Some(message) = self.lanes.land(slot) else { return };
        let (position, is_replay) = (message.position, message.is_replay);
        let answer = answer::read(reply, message, &self.stream.name, self.target);
        let sequence = answer.as_ref().ok().map(|ack| ack.seq.unsigned_abs());
        self.sends.heads.answered(number, message.partition(self.target.label.partitions), sequence);
        match answer {
            Ok(ack) => {
                let message = self.lanes.stored(slot);
                let Confirmed { receipts, replays, .. } = &mut self.outcome.confirmed;
                (if is_replay { replays } else { receipts }).push(&message, number, ack.seq);
                self.chain.confirm(Anchor { sequence: ack.seq, id: message.id }, ack.duplicate);
            }
            Err(not_stored) => self.note((position, is_replay), not_stored),
        }
    }

    fn note(&mut self, (position, is_replay): (i64, bool), not_stored: NotStored) {
        let kind = match not_stored {
            NotStored::Never(reason) => {
                self.outcome.confirmed.failures.push(Refused { position, is_replay, reason });
                "permanent"
            }
            NotStored::NotNow(interruption) => {
                self.outcome.interruption = Some(interruption);
                "passing"
            }
        };
        counter!("jetbox_relay_publish_failures_total", "queue" => self.stream.queue.clone(), "kind" => kind)
            .increment(1);
    }

    /// The anchor was checked on the target's connection. After a reconnect the broker may have another history.
    fn check_connection(&self) -> Result<(), Interruption> {
        let same = self.stream.jetstream.connection() == self.target.connection;
        if same { Ok(()) } else { Err(self.stream.jetstream.lost().into()) }
    }
}
