//! What lies between two passes over a foreign stream: finishing the last one, finding the place again, and stopping at a gap.

use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use jetbox_runtime::BrokerError;
use jetbox_runtime::nats::{DurableName, InboxTag, StreamInfo};
use jetbox_runtime::recovery::Pulse;
use jetbox_runtime::trouble::{Cause, Interruption, Work};

use super::loss::{Skip, Witness};
use super::pass::{End, Pass};
use super::place::{Found, Place, holds};
use crate::ack::Cursor;
use crate::inbound::Mark;
use crate::instance::Instance;
use crate::schedule::OwnedPartition;
use crate::source::context::Context;
use crate::source::stream::durable::{Durable, Reach};
use crate::source::stream::feed::Feed;

/// Between two looks while the stream is missing, or the reader is stopped at a gap.
const PAUSE: Duration = Duration::from_millis(250);
const HANDOVER_DEADLINE: Duration = Duration::from_millis(500);
/// A reader that was caught up when it lost the broker trusts for this long that nobody else could publish either.
const TRUST: Duration = Duration::from_secs(60);
/// NATS 2.9 refuses a filter that only overlaps the stream's subjects, as `*.paid` does `orders.>`.
const FILTER_NOT_A_SUBSET: u64 = 10093;

pub(crate) struct Foreign<'a> {
    context: &'a Context,
    owned: &'a Arc<OwnedPartition>,
    place: Place<'a>,
    last: Option<LastPass>,
    has_gap: bool,
    /// See [`Witness::is_new`].
    is_new: bool,
    /// Set after a pass has failed, which a message that the client cannot read may have caused.
    fetches: bool,
    is_missing: bool,
}

struct LastPass {
    cursor: Arc<Cursor>,
    /// When it ended, if it had been delivered everything by then.
    caught_up_at: Option<Instant>,
    /// See [`Pass::unread`].
    unread: Option<Mark>,
}

impl<'a> Foreign<'a> {
    pub fn new(context: &'a Context, owned: &'a Arc<OwnedPartition>) -> Self {
        let (place, has_gap) = (Place::new(context, owned), owned.row.has_gap);
        Self { context, owned, place, last: None, has_gap, is_new: false, fetches: false, is_missing: false }
    }

    /// Makes one pass, or waits a moment if it cannot. Call it again and again.
    pub async fn follow(&mut self, pulse: &Pulse, work: &Work) -> Result<(), Interruption> {
        let (Context { instance, store, .. }, owned) = (self.context, self.owned);
        // Noted first, so that a reconnect while the place is being found is noticed too.
        let connection = instance.stream.jetstream.connection();
        let is_accepted = self.has_gap && !store.is_at_gap(owned.lease).await?;
        let Some(info) = self.finish_last_pass(pulse).await? else {
            if !std::mem::replace(&mut self.is_missing, true) {
                instance.report.trouble("waiting for the stream", &"it has been deleted");
            }
            work.succeeded();
            tokio::time::sleep(PAUSE).await;
            return Ok(());
        };
        if let Some(why) = info.refusal(instance.settings.subject.as_deref()) {
            return Err(Interruption::Refused(Cause::BrokerError, why));
        }
        let (start, witness) = self.resume(&info, is_accepted).await?;

        let cursor = Cursor::new(&instance.acks, &owned.window, connection, start, 0);
        if info.goes_by_interest() {
            cursor.hold_acks();
        }
        let caught_up_at = witness.was_caught_up.then(Instant::now);
        self.last = Some(LastPass { cursor: cursor.clone(), caught_up_at, unread: None });
        let mut pass = Pass::new(instance, cursor.clone(), &info, witness);
        // It is made even at a gap and while fetching, because an interest stream keeps nothing without it.
        let open = |subjects| {
            let reach = Reach { subjects, through: u64::MAX, holds_messages: info.goes_by_interest() };
            Durable::open(instance, owned, reach, cursor.clone())
        };
        let durable = match open(pass.filter).await {
            // The pass leaves the other subjects out by itself.
            Err(Interruption::Broker(BrokerError::Refused { code: FILTER_NOT_A_SUBSET, .. })) => {
                pass.filter = None;
                open(None).await?
            }
            durable => durable?,
        };
        if self.has_gap {
            return self.wait_at_gap(&info, pulse, work).await;
        }

        let (feed, fetches) = (Feed::new(self.context, owned, cursor.clone(), pulse), self.fetches);
        let read = async { if fetches { pass.fetch(feed).await } else { pass.pull(feed, durable).await } };
        let ended = tokio::select! {
            ended = read => ended,
            ended = pass.keep_up(&mut self.place, &owned.window, work) => ended,
        };
        let witness = pass.witness();
        self.last =
            Some(LastPass { cursor, caught_up_at: witness.was_caught_up.then(Instant::now), unread: pass.unread() });
        self.is_new = witness.is_new;
        self.fetches = !matches!(ended, Ok(End::NothingOdd)) && (fetches || ended.is_err());
        ended.map(drop)
    }

    /// Waits until what the last pass has fetched is settled, since the stream may be unable to deliver it again, and
    /// stores that. Returns the stream as it is then.
    async fn finish_last_pass(&mut self, pulse: &Pulse) -> Result<Option<StreamInfo>, Interruption> {
        let Instance { stream, settings, .. } = &*self.context.instance;
        let Some(LastPass { cursor, caught_up_at, .. }) = &mut self.last else { return Ok(stream.info().await?) };
        let mut feed = Feed::new(self.context, self.owned, cursor.clone(), pulse);
        let read = cursor.progress().read();
        let info = loop {
            pulse.beat();
            let (is_drained, info) = (self.owned.window.used().messages == 0, stream.info().await?);
            if info.as_ref().is_some_and(|info| self.place.is_on(info)) {
                let next = stream.next_stored(read.sequence + 1, settings.subject.as_deref().unwrap_or(">")).await?;
                *caught_up_at = next.is_none().then(Instant::now);
            }
            if is_drained {
                break info;
            }
            feed.drain().await?;
        };

        let settled = cursor.progress().settled();
        let is_read_to_end = settled == read && caught_up_at.is_some_and(|time| time.elapsed() < TRUST);
        match (&info, self.place.stored) {
            (Some(info), _) if self.place.is_on(info) => _ = self.place.advance(settled, info).await?,
            (_, Some((generation, _))) if generation > 0 && is_read_to_end => {
                self.place.store(-generation, settled).await?
            }
            _ => {}
        }
        Ok(info)
    }

    /// Finds and stores the place from which to read. If messages were lost before it, the reader is then at a gap.
    async fn resume(&mut self, info: &StreamInfo, is_accepted: bool) -> Result<(Mark, Witness), Interruption> {
        let Context { instance, store, .. } = self.context;
        let Instance { stream, settings, report, .. } = &**instance;
        let (found, mut start) = self.place.find(info).await?;
        if matches!(found, Found::Successor | Found::Replacement) {
            report.note("the stream has been made anew; reading it from its beginning");
            self.is_new = false;
        }
        // An acceptance also covers what the stream has dropped while the reader was stopped.
        if is_accepted {
            self.place.excused_through = info.state.last_seq;
        }
        self.is_new |= is_accepted || found == Found::First;

        let filter = info.narrowed_by(settings.subject.as_deref());
        let next = stream.next_stored(start.sequence + 1, filter.unwrap_or(">")).await?;
        let skip = Skip { after: start, through: next.as_ref().map_or(info.state.last_seq, |next| next.sequence - 1) };
        let mut witness = Witness {
            is_filtered: filter.is_some(),
            was_caught_up: false,
            had_durable: info.goes_by_interest() && self.has_durable().await?,
            excused_through: self.place.excused_through,
            is_new: self.is_new,
        };
        let lost_through = skip.lost_through(info, witness, Utc::now());
        let has_lost_end = match self.last.as_ref().and_then(|last| last.unread) {
            Some(unread) if found == Found::Same => !holds(unread, stream, info).await?,
            _ => found == Found::Replacement && !is_accepted,
        };
        let has_loss = lost_through.is_some() || has_lost_end;
        if has_loss {
            // First, so that no crash leaves the checkpoint past a gap that is not on record.
            store.note_gap(self.owned.lease, i64::MAX, 0).await?;
            report.foreign_gap();
            start.sequence = lost_through.unwrap_or(start.sequence);
            self.place.excused_through = info.state.last_seq;
        }
        self.place.store(info.foreign_generation(), start).await?;
        (self.last, self.is_missing, self.has_gap) = (None, false, has_loss || (self.has_gap && !is_accepted));
        (witness.had_durable, witness.was_caught_up) = (true, next.is_none());
        Ok((start, witness))
    }

    async fn has_durable(&self) -> Result<bool, Interruption> {
        let Instance { stream, settings, stored, .. } = &*self.context.instance;
        let own = (&settings.name, Some(InboxTag::new(stored.identity, stored.home)));
        let names = stream.durable_names().await?;
        Ok(names.iter().filter_map(|name| DurableName::parse(name)).any(|name| (&name.consumer, name.inbox) == own))
    }

    /// Returns once an operator has accepted the gap, or the stream has been deleted.
    async fn wait_at_gap(&self, info: &StreamInfo, pulse: &Pulse, work: &Work) -> Result<(), Interruption> {
        let Context { instance, store, .. } = self.context;
        while store.is_at_gap(self.owned.lease).await?
            && instance.stream.info().await?.is_some_and(|now| now.created == info.created)
        {
            pulse.beat();
            work.succeeded();
            tokio::time::sleep(PAUSE).await;
        }
        Ok(())
    }

    /// Stores the latest progress if that can be done quickly. Otherwise the next owner would take messages that have
    /// been handled, and have left the stream since, for lost.
    pub async fn save_before_handover(&mut self) {
        let Some(LastPass { cursor, .. }) = &self.last else { return };
        let settled = cursor.progress().settled();
        let save = async {
            let info = self.context.instance.stream.info().await.ok()??;
            self.place.advance(settled, &info).await.ok()?.then(|| cursor.release_acks(settled.sequence))
        };
        let _ = tokio::time::timeout(HANDOVER_DEADLINE, save).await;
    }
}
