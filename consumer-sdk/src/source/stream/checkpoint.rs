//! A partition's checkpoint: where a new durable starts, and how that place is moved forward.
//!
//! A broker that crashes can lose its last messages and give their sequences to others. So a place on the stream is a
//! [`Mark`], which has the time of the message there, and the checkpoint moves only after the marks have been verified.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{Heads, Stamp};
use jetbox_runtime::nats::Stream;
use jetbox_runtime::trouble::{Cause, Interruption, Work};

use super::range::SubjectRange;
use crate::ack::Cursor;
use crate::inbound::Mark;
use crate::schedule::OwnedPartition;
use crate::source::context::Context;
use crate::source::ends::{Ends, with_clock_margin};

const TICK: Duration = Duration::from_secs(1);
/// Between two tries to write a partition's row that is locked. The session cannot wait for the lock on the server,
/// because that would hold up the lease's renewals.
pub(super) const LOCKED_PAUSE: Duration = Duration::from_millis(50);
/// This instance's own workers lock the row for a moment whenever they park a message. Only a longer lock is trouble.
const LOCKED_PATIENCE: Duration = Duration::from_secs(1);
const HANDOVER_DEADLINE: Duration = Duration::from_millis(500);
/// If a stored message is still not delivered after this many ticks, the durable has skipped it.
const TICKS_TO_DELIVER: u32 = 5;
/// A partition that has got nothing for this many ticks asks the relay, even if the stream claims to have more for it.
const TICKS_TO_ASK: u32 = 3;

pub(super) struct Checkpoint<'a> {
    context: &'a Context,
    stream: &'a Stream,
    owned: &'a OwnedPartition,
    /// The place that the database has: the stream's generation, and a mark. `None` before the first read.
    stored: Option<(i32, Mark)>,
    /// The number that the database has. `None` for a checkpoint from before there were numbers.
    number: Option<i64>,
    /// The furthest mark that is known to be in the same history of the stream as `stored`.
    verified: Mark,
}

impl<'a> Checkpoint<'a> {
    pub fn new(context: &'a Context, owned: &'a OwnedPartition) -> Self {
        let row = &owned.row;
        let mark = Mark { sequence: row.sequence.unwrap_or(0).unsigned_abs(), stored_at_nanos: row.stored_at_nanos };
        let stored = row.generation.map(|generation| (generation, mark));
        Self { context, stream: &context.instance.stream, owned, stored, number: row.number, verified: mark }
    }

    /// Where a new durable should start, and the checkpoint's number. The place is the checkpoint's if the stream still
    /// has that history, and otherwise an earlier one. The number never goes back.
    ///
    /// `None` if the queue has grown, and the partition must be split first.
    pub async fn resume(&mut self) -> Result<Option<(Mark, i64, SubjectRange)>, Interruption> {
        let (ends, instance) = (Ends::ask(self.stream, None).await?, &self.context.instance);
        if ends.grown_from(self.owned.row.partitions).is_some() {
            return Ok(None);
        } else if ends.label.partitions != self.owned.row.partitions {
            return Err(Interruption::Because(
                "the stream has another partition count; if its queue was made anew, see `jetbox consumer delete`",
            ));
        }
        // Up to which sequence the stream is unchanged since the checkpoint's generation, if its label says so.
        let unchanged = self.stored.and_then(|(generation, _)| ends.label.shared_through(generation));
        let start = match self.stored {
            Some((_, mark)) if unchanged >= Some(mark.sequence) && mark.holds(self.stream).await? => {
                past_expired(mark, &ends)
            }
            Some((_, mark)) => {
                instance.report.rewound(self.owned.number);
                self.go_back(mark, unchanged, &ends).await?
            }
            None => self.find(instance.stored.start_at.max(self.owned.row.rewound_to), &ends).await?,
        };
        let number = match self.number {
            Some(number) => number,
            None => self.first_number(unchanged.unwrap_or(0).min(start.sequence)).await?,
        };
        let first_try = Instant::now();
        while !self.store(ends.label.generation, start, number).await? {
            if first_try.elapsed() > LOCKED_PATIENCE {
                let why = "the partition's row is locked, or has another owner";
                return Err(Interruption::Refused(Cause::DatabaseBlocked, why.into()));
            }
            tokio::time::sleep(LOCKED_PAUSE).await;
        }
        self.verified = start;
        Ok(Some((start, number, SubjectRange::after(start.sequence, self.owned.number, self.stream, ends))))
    }

    /// A number for a checkpoint from before there were numbers: that of the last message which it is known to have
    /// passed, among the sequences up to `through`.
    async fn first_number(&self, through: u64) -> Result<i64, BrokerError> {
        let sequence = self.stored.map_or(0, |(_, mark)| mark.sequence.min(through));
        let message = if sequence > 0 { self.stream.message(sequence).await? } else { None };
        let stamp = message.and_then(|message| Stamp::read(&message.headers));
        Ok(stamp.map_or(sequence.cast_signed(), |stamp| stamp.number))
    }

    /// The last place that the stream shares with the history in which `mark` was taken. If that cannot be told, it is
    /// the consumer's start.
    ///
    /// `unchanged` is not enough, because the relay knows only of messages that had a receipt. Others may have been lost
    /// and overwritten since. What replaced them was stored later than `mark`, so the search goes by time.
    async fn go_back(&self, mark: Mark, unchanged: Option<u64>, ends: &Ends) -> Result<Mark, BrokerError> {
        let now_there = Mark::at(self.stream, mark.sequence).await?.stored_at();
        match unchanged.zip(mark.stored_at()) {
            // If the message at that sequence is older than `mark`, the broker's clock was set back, and times are no guide.
            Some((through, time)) if now_there.is_none_or(|other| other >= time) => {
                self.last_stored_by(time, through.min(mark.sequence), ends).await
            }
            _ => self.find(self.context.instance.stored.start_at, ends).await,
        }
    }

    /// The mark before the first message that may have been enqueued at `time` or later. `None` means the beginning.
    async fn find(&self, time: Option<DateTime<Utc>>, ends: &Ends) -> Result<Mark, BrokerError> {
        match with_clock_margin(time) {
            Some(time) => self.last_stored_by(time, u64::MAX, ends).await,
            None => Mark::at(self.stream, ends.gone_through).await,
        }
    }

    /// A binary search for the last message that was stored by `time`, among the sequences up to `through`.
    async fn last_stored_by(&self, time: DateTime<Utc>, through: u64, ends: &Ends) -> Result<Mark, BrokerError> {
        let (mut before, mut after) = (ends.gone_through, ends.last.sequence.min(through) + 1);
        while after.saturating_sub(before) > 1 {
            let middle = u64::midpoint(before, after);
            match self.stream.next_message(middle, ">").await? {
                Some(message) if message.time <= time => before = middle,
                _ => after = middle,
            }
        }
        Mark::at(self.stream, before).await
    }

    /// Returns whether the database has this checkpoint now. It does not if the row is locked, or the lease is gone.
    async fn store(&mut self, generation: i32, mark: Mark, number: i64) -> sqlx::Result<bool> {
        let wanted = (Some((generation, mark)), Some(number));
        if (self.stored, self.number) != wanted
            && self.context.store.session.checkpoint(self.owned.lease, generation, mark, number).await?
        {
            (self.stored, self.number) = wanted;
        }
        Ok((self.stored, self.number) == wanted)
    }

    /// Once a tick, checks that the durable can still be trusted, and moves the checkpoint. Returns `Ok` when the whole
    /// range is settled, or the queue has grown.
    pub async fn keep_up(&mut self, cursor: &Cursor, range: &SubjectRange, work: &Work) -> Result<(), Interruption> {
        let (began, mut watch) = (Instant::now(), Watch::default());
        loop {
            tokio::time::sleep(TICK).await;
            cursor.check_connection()?;
            // An answer from before this durable may show an older generation than the one just stored.
            let Some(ends) = self.context.ends().filter(|ends| ends.asked_at >= began) else { continue };
            if ends.grown_from(self.owned.row.partitions).is_some() {
                return Ok(());
            } else if self.stored.is_none_or(|(generation, _)| generation != ends.label.generation) {
                return Err(Interruption::Because("the relay has repaired the stream"));
            }
            match self.check(cursor, range, &ends, &mut watch).await {
                Ok(true) => work.succeeded(),
                Ok(false) => {}
                // No answer says nothing about the durable. All partitions would replace theirs at once, on a broker
                // that is slow already.
                Err(Interruption::Broker(error @ BrokerError::Unavailable(_))) => work.broker_failed(&error),
                Err(error) => return Err(error),
            }
            if self.stored.is_some_and(|(_, stored)| stored.sequence >= range.through) {
                return Ok(());
            }
        }
    }

    /// One tick's work. Returns whether the durable has proved that it works.
    async fn check(
        &mut self,
        cursor: &Cursor,
        range: &SubjectRange,
        ends: &Ends,
        watch: &mut Watch,
    ) -> Result<bool, Interruption> {
        let (read, settled) = marks(cursor);
        let is_waiting = read == settled && ends.last.sequence > read.sequence;
        if is_waiting {
            watch.undelivered = match self.skip_idle(cursor, range, read, ends).await? {
                Some(sequence) if sequence == watch.undelivered.0 => (sequence, watch.undelivered.1 + 1),
                next => (next.unwrap_or(0), 0),
            };
            if watch.undelivered.1 >= TICKS_TO_DELIVER && self.is_idle(cursor) {
                return Err(Interruption::Because("the durable does not deliver a stored message"));
            }
        }
        cursor.progress().skip(read, past_expired(read, ends));
        self.compare_with_relay(cursor, watch);

        if watch.end != Some(ends.last) || marks(cursor) != (self.verified, self.verified) || self.is_behind(cursor) {
            self.advance(cursor).await?;
        }
        watch.end = Some(ends.last);
        // A new durable that has delivered nothing, though the stream has a message for it, has proved nothing yet.
        let has_delivered = cursor.has_delivered.load(Ordering::Relaxed) || self.owned.window.used().messages > 0;
        Ok(!is_waiting || watch.undelivered.0 == 0 || has_delivered)
    }

    fn is_idle(&self, cursor: &Cursor) -> bool {
        self.owned.window.used().messages == 0 && !cursor.is_catching_up.load(Ordering::Relaxed)
    }

    /// Gives the relay's answer to the pump, once the partition has read as far as the stream reached at that answer.
    /// A message that the answer names and the partition has not seen by then is missing from the stream.
    fn compare_with_relay(&self, cursor: &Cursor, watch: &mut Watch) {
        let seen = cursor.chain().seen();
        watch.quiet_ticks = if seen == watch.seen && self.is_idle(cursor) { watch.quiet_ticks + 1 } else { 0 };
        watch.seen = seen;
        let partitions = usize::from(self.owned.row.partitions);
        let is_news = |heads: &Arc<Heads>| heads.settled > seen && heads.last.len() == partitions;
        // An earlier answer is kept too, because under steady traffic the partition never reaches the latest one.
        let latest = self.context.polls.state().heads.clone();
        let answers = [latest, watch.heads.take()].map(|heads| heads.filter(is_news));
        let read = cursor.progress().read().sequence;
        match answers.iter().flatten().find(|heads| read >= heads.sequence || watch.quiet_ticks >= TICKS_TO_ASK) {
            Some(heads) => {
                *cursor.heads.lock().unwrap() = Some(heads.clone());
                cursor.has_heads.notify_one();
            }
            None => watch.heads = answers.into_iter().flatten().last(),
        }
    }

    /// Whether more is settled than the database knows of.
    fn is_behind(&self, cursor: &Cursor) -> bool {
        self.stored.is_none_or(|(_, stored)| stored != cursor.progress().settled())
            || self.number != Some(cursor.chain().settled())
    }

    /// Returns the sequence of the partition's next stored message. If there is none, it moves the cursor to the end of
    /// the range or the stream. It asks the stream, because after a lost tail a durable can skip messages silently.
    async fn skip_idle(
        &self,
        cursor: &Cursor,
        range: &SubjectRange,
        read: Mark,
        ends: &Ends,
    ) -> Result<Option<u64>, BrokerError> {
        let next = self.stream.next_message(read.sequence + 1, &range.subjects).await?.map(|message| message.sequence);
        let next = next.filter(|sequence| *sequence <= ends.last.sequence.min(range.through));
        if next.is_none() {
            let is_past = ends.last.sequence > range.through;
            let end = if is_past { Mark::at(self.stream, range.through).await? } else { ends.last };
            cursor.progress().skip(read, end);
        }
        Ok(next)
    }

    /// Before moving the checkpoint, checks that the stream still has both the last message verified and the last one read.
    async fn advance(&mut self, cursor: &Cursor) -> Result<(), Interruption> {
        let (read, settled) = marks(cursor);
        let holds =
            self.verified.holds(self.stream).await? && (read == self.verified || read.holds(self.stream).await?);
        let Some((generation, _)) = self.stored.filter(|_| holds && cursor.check_connection().is_ok()) else {
            return Err(Interruption::Because("the stream has lost messages that it delivered"));
        };
        self.verified = read;
        let number = cursor.chain().settled();
        Ok(self.store(generation, settled, number).await.map(drop)?)
    }

    /// Stores the latest progress if that can be done quickly, so that the next owner reads fewer duplicates.
    pub async fn save_before_handover(&mut self, cursor: &Cursor) {
        if self.is_behind(cursor) {
            let _ = tokio::time::timeout(HANDOVER_DEADLINE, self.advance(cursor)).await;
        }
    }
}

/// What one tick leaves for the next.
#[derive(Default)]
struct Watch {
    /// The sequence of a stored message that the durable has yet to deliver (or 0), and for how many ticks.
    undelivered: (u64, u32),
    /// The stream's last message.
    end: Option<Mark>,
    /// An answer of the relay's that the partition has not read up to yet.
    heads: Option<Arc<Heads>>,
    /// The partition's number at the last tick, and for how many idle ticks it has stayed the same.
    seen: i64,
    quiet_ticks: u32,
}

/// Moves a mark past the messages that the stream has dropped. That loses nothing: if one of them was this partition's,
/// the next message's numbers show it, and it is fetched from the relay.
fn past_expired(read: Mark, ends: &Ends) -> Mark {
    if ends.gone_through > read.sequence { Mark { sequence: ends.gone_through, stored_at_nanos: None } } else { read }
}

/// How far the partition is read, and how far it is settled.
fn marks(cursor: &Cursor) -> (Mark, Mark) {
    let progress = cursor.progress();
    (progress.read(), progress.settled())
}
