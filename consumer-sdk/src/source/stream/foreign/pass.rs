//! One pass over a foreign stream: it reads from a mark, and moves the checkpoint, until it has any doubt.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use async_nats::Subject;
use chrono::Utc;
use jetbox_core::wire::{TRACEPARENT_HEADER, subject_covers};
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{Stored, StreamInfo};
use jetbox_runtime::trouble::{Interruption, Work};

use super::loss::{Skip, Witness};
use super::place::{Place, end_of};
use crate::ack::{Cursor, Window};
use crate::inbound::{Mark, Received, enveloped};
use crate::instance::Instance;
use crate::source::stream::durable::{Delivery, Durable, PULL_EXPIRY};
use crate::source::stream::feed::Feed;

const TICK: Duration = Duration::from_millis(250);
/// A reader that has no request open for longer than this may miss a message that comes and goes meanwhile.
const LAPSE: Duration = Duration::from_millis(500);
/// If a stored message is still not delivered after this many ticks, the durable has skipped it.
const TICKS_TO_DELIVER: u32 = 20;
const BETWEEN_FETCHES: Duration = Duration::from_millis(100);
/// How long a pass fetches messages one by one, if it meets any that the client could not have read as a delivery.
const AFTER_AN_ODD_MESSAGE: Duration = Duration::from_secs(60);

pub(super) struct Pass<'a> {
    instance: &'a Instance,
    pub cursor: Arc<Cursor>,
    pub filter: Option<&'a str>,
    generation: i32,
    state: Mutex<State>,
}

struct State {
    /// Its `was_caught_up` holds only up to `listens_until`.
    witness: Witness,
    listens_until: Instant,
    /// The stream's end, when the reader was last seen to be behind it.
    unread: Option<Mark>,
}

/// Why a pass has ended, if no server has failed.
pub(super) enum End {
    /// The stream has changed, or seems to have lost messages. Looking for the place again will tell.
    Doubt,
    /// Fetching one by one has found no message that a durable could not deliver.
    NothingOdd,
}

impl<'a> Pass<'a> {
    pub fn new(instance: &'a Instance, cursor: Arc<Cursor>, info: &StreamInfo, witness: Witness) -> Self {
        let state = Mutex::new(State { witness, listens_until: Instant::now() + LAPSE, unread: None });
        let filter = info.narrowed_by(instance.settings.subject.as_deref());
        Self { instance, cursor, filter, generation: info.foreign_generation(), state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap();
        state.witness.was_caught_up &= state.is_listening();
        state
    }

    pub fn witness(&self) -> Witness {
        self.state().witness
    }

    /// The stream's end when the reader was last behind it, unless it has caught up since.
    pub fn unread(&self) -> Option<Mark> {
        let state = self.state();
        state.unread.filter(|_| !state.witness.was_caught_up)
    }

    /// Reads through the durable.
    pub async fn pull(&self, mut feed: Feed<'_>, mut durable: Durable) -> Result<End, Interruption> {
        loop {
            feed.pulse.beat();
            if !durable.is_pulling() {
                let free = feed.wait_for_room().await?;
                self.instance.acks.flush().await;
                durable.pull(free).await?;
                self.state().listens_until = Instant::now() + PULL_EXPIRY + LAPSE;
            }
            let (deliveries, mut info) = (durable.receive().await?, None);
            if !durable.is_pulling() {
                let mut state = self.state();
                state.listens_until = state.listens_until.min(Instant::now() + LAPSE);
            }
            for Delivery { mut message, sequence, stored_at, pending } in deliveries {
                let reply = message.reply.take();
                if !self.admit(&mut feed, Stored::delivered(message, sequence, stored_at), reply, &mut info).await? {
                    return feed.flush().await.map(|()| End::Doubt).map_err(Into::into);
                }
                feed.owned.window.unfetched.store(pending, Ordering::Relaxed);
                self.state().witness.was_caught_up = pending == 0;
            }
            feed.flush().await?;
        }
    }

    /// Asks for one message at a time, which is slow, but works for any subject and headers. It goes at least as far as
    /// one pull could have reached.
    pub async fn fetch(&self, mut feed: Feed<'_>) -> Result<End, Interruption> {
        let (began, mut plain, mut odd_at) = (Instant::now(), 0, None::<Instant>);
        loop {
            feed.wait_for_room().await?;
            let read = self.cursor.progress().read();
            let next = self.instance.stream.next_stored(read.sequence + 1, self.filter.unwrap_or(">")).await?;
            self.cursor.check_connection()?;
            self.state().listens_until = Instant::now() + LAPSE;
            let is_at_end = next.is_none();
            if let Some(message) = next {
                let mark = Mark { sequence: message.sequence, stored_at_nanos: message.time.timestamp_nanos_opt() };
                (plain, odd_at) = if message.is_odd { (0, Some(Instant::now())) } else { (plain + 1, odd_at) };
                if !self.cursor.progress().deliver(mark) || !self.admit(&mut feed, message, None, &mut None).await? {
                    return Ok(End::Doubt);
                }
                self.state().witness.was_caught_up = false;
                feed.flush().await?;
            }
            if plain >= feed.share().messages || (is_at_end && odd_at.is_none()) {
                return Ok(End::NothingOdd);
            } else if odd_at.is_some() && began.elapsed() > AFTER_AN_ODD_MESSAGE {
                // The next pass replaces the durable, which lets an interest stream drop what has been read.
                return Ok(End::Doubt);
            } else if is_at_end {
                tokio::time::sleep(BETWEEN_FETCHES).await;
            }
        }
    }

    /// Puts a message into the feed, and returns true, unless messages may have been lost before it. `info` saves asking
    /// the broker again for the other messages of a batch.
    async fn admit(
        &self,
        feed: &mut Feed<'_>,
        message: Stored,
        reply: Option<Subject>,
        info: &mut Option<StreamInfo>,
    ) -> Result<bool, Interruption> {
        let (Instance { settings, stream, routes, .. }, witness) = (self.instance, self.witness());
        let skip = Skip { after: self.cursor.progress().before(message.sequence), through: message.sequence - 1 };
        if skip.through > skip.after.sequence && !(witness.is_filtered && witness.was_caught_up) {
            if info.is_none() {
                *info = self.same_stream().await?;
            }
            if info.as_ref().is_none_or(|info| skip.lost_through(info, witness, Utc::now()).is_some()) {
                return Ok(false);
            }
        }
        self.state().witness.is_new = false;
        let body = enveloped(&stream.name, settings.key_header.as_deref(), &message);
        let ticket = self.cursor.ticket(body.len(), Some((message.sequence, reply)), None);
        let is_unwanted = settings.subject.as_ref().is_some_and(|filter| !subject_covers(filter, &message.subject));
        // Only a restore of the stream brings back a message whose outcome is pruned, and it must not run twice.
        if is_unwanted || Some(message.time) < feed.owned.row.pruned_before {
            ticket.settle();
        } else {
            let traceparent = Received::traceparent_in(message.headers.get(TRACEPARENT_HEADER).map(String::as_str));
            let sequence = message.sequence.cast_signed();
            feed.add(Received::new(routes, body.into(), traceparent, sequence, message.time), ticket);
        }
        Ok(true)
    }

    /// `None` if the stream has been deleted since the pass began.
    async fn same_stream(&self) -> Result<Option<StreamInfo>, BrokerError> {
        Ok(self.instance.stream.info().await?.filter(|info| info.foreign_generation() == self.generation))
    }

    /// Once a tick, moves the checkpoint, and passes over the sequences that have nothing for this consumer.
    pub async fn keep_up(&self, place: &mut Place<'_>, window: &Window, work: &Work) -> Result<End, Interruption> {
        let (mut last, mut stalled_ticks) = (None::<(Mark, Mark)>, 0);
        loop {
            tokio::time::sleep(TICK).await;
            self.cursor.check_connection()?;
            let settled = self.cursor.progress().settled();
            let read = self.cursor.progress().read();
            let Some(info) = self.same_stream().await? else { return Ok(End::Doubt) };
            if info.state.last_seq < read.sequence || !place.advance(settled, &info).await? {
                return Ok(End::Doubt);
            }
            self.cursor.release_acks(settled.sequence);

            // The end is that of a tick ago, because a message that has just left the stream may still be on its way here.
            let end = last.replace((read, end_of(&info))).filter(|(before, _)| *before == read).map(|(_, end)| end);
            let is_behind = info.state.last_seq > read.sequence;
            let next = match end {
                Some(_) if is_behind => {
                    self.instance.stream.next_stored(read.sequence + 1, self.filter.unwrap_or(">")).await?
                }
                _ => None,
            };
            if let Some(end) = end.filter(|end| end.sequence > read.sequence && next.is_none()) {
                // The stream is asked again, because it may have dropped the next message since its last answer.
                let Some(info) = self.same_stream().await? else { return Ok(End::Doubt) };
                let skip = Skip { after: read, through: end.sequence };
                if skip.lost_through(&info, self.witness(), Utc::now()).is_some() {
                    return Ok(End::Doubt);
                }
                self.cursor.progress().skip(read, end);
                last = Some((end, end_of(&info)));
            }

            let mut state = self.state();
            state.witness.was_caught_up |= (!is_behind || (end.is_some() && next.is_none())) && state.is_listening();
            state.unread = (is_behind && !state.witness.was_caught_up).then(|| end_of(&info));
            stalled_ticks = if next.is_some() && window.used().messages == 0 { stalled_ticks + 1 } else { 0 };
            match stalled_ticks {
                0 => work.succeeded(),
                TICKS_TO_DELIVER => return Err(Interruption::Because("the durable does not deliver a stored message")),
                _ => {}
            }
        }
    }
}

impl State {
    fn is_listening(&self) -> bool {
        Instant::now() < self.listens_until
    }
}
