//! Where to read from, and moving that place forward only over a history that has been verified.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use jetbox_runtime::BrokerError;
use jetbox_runtime::log::{Heads, Stamp};
use jetbox_runtime::nats::Stream;

use super::ends::{CLOCK_MARGIN, Ends, LatestEnds};
use super::error::{ReadError, ReadWork};
use super::polls::Polls;
use super::stretch::Stretch;
use crate::ack::Cursor;
use crate::inbound::{Mark, Report};
use crate::schedule::OwnedPartition;
use crate::store::{Lease, Session};

const TICK: Duration = Duration::from_secs(1);
/// Between two tries to write a partition's row that is locked. The session cannot wait for the lock on the server,
/// because that would hold up the lease's renewals.
pub(super) const LOCKED_PAUSE: Duration = Duration::from_millis(50);
/// This instance's own workers lock the row for a moment whenever they park a message. Only a longer lock is trouble.
const LOCKED_PATIENCE: Duration = Duration::from_secs(1);
const HANDOVER_DEADLINE: Duration = Duration::from_millis(500);
/// A message that is stored and still not delivered after this many ticks has been skipped by the durable.
const TICKS_TO_DELIVER: u32 = 5;
/// A partition that has had nothing for this many ticks asks the relay, whatever the stream claims to have for it.
const TICKS_TO_ASK: u32 = 3;

/// What the checkpoints of all of an instance's partitions need.
pub(crate) struct Checkpoints {
    pub stream: Stream,
    pub ends: LatestEnds,
    pub session: Arc<Session>,
    pub polls: Arc<Polls>,
    pub report: Arc<Report>,
    /// The consumer's start. `None` for the beginning.
    pub start_at: Option<DateTime<Utc>>,
}

pub(super) struct Checkpoint<'a> {
    shared: &'a Checkpoints,
    owned: &'a OwnedPartition,
    partition_count: u16,
    /// What the database has: a generation and a mark.
    stored: Option<(i32, Mark)>,
    rewound_to: Option<DateTime<Utc>>,
    /// The number that the database has. `None` for a checkpoint from before there were numbers.
    number: Option<i64>,
    /// The furthest mark known to be in one history with `stored`, and when reading resumed from there.
    verified: Mark,
    resumed_at: Instant,
}

impl<'a> Checkpoint<'a> {
    pub fn new(shared: &'a Checkpoints, owned: &'a OwnedPartition, lease: &Lease) -> Self {
        let sequence = lease.sequence.unwrap_or(0).unsigned_abs();
        let mark = Mark { sequence, stored_at_nanos: lease.stored_at_nanos };
        let stored = lease.generation.map(|generation| (generation, mark));
        Self {
            shared,
            owned,
            partition_count: lease.partitions as u16,
            stored,
            rewound_to: lease.rewound_to,
            number: lease.number,
            verified: mark,
            resumed_at: Instant::now(),
        }
    }

    /// The place for a new durable to start after: the checkpoint, if the stream still has its history. The number
    /// is the checkpoint's in any case.
    ///
    /// `None` if the queue has grown, and the partition must be split first.
    pub async fn resume(&mut self) -> Result<Option<(Mark, i64, Stretch)>, ReadError> {
        let shared = self.shared;
        let ends = Ends::ask(&shared.stream, None).await?;
        if ends.grown_from(self.partition_count).is_some() {
            return Ok(None);
        } else if ends.label.partitions != self.partition_count {
            return Err(ReadError::Because(
                "the stream has another partition count; if its queue was made anew, see `jetbox consumer delete`",
            ));
        }
        let start = match self.stored {
            Some((generation, mark)) => match ends.label.shared_through(generation) {
                Some(through) if through >= mark.sequence && mark.holds(&shared.stream).await? => {
                    past_expired(mark, &ends)
                }
                shared_through => {
                    shared.report.rewound(self.owned.number);
                    self.go_back(mark, shared_through, &ends).await?
                }
            },
            None => self.find(shared.start_at.max(self.rewound_to), &ends).await?,
        };
        let number = match self.number {
            Some(number) => number,
            None => self.first_number(start, &ends).await?,
        };
        let first_try = Instant::now();
        while !self.store(ends.label.generation, start, number).await? {
            if first_try.elapsed() > LOCKED_PATIENCE {
                return Err(ReadError::RowLocked);
            }
            tokio::time::sleep(LOCKED_PAUSE).await;
        }
        (self.verified, self.resumed_at) = (start, Instant::now());
        Ok(Some((start, number, Stretch::after(start.sequence, self.owned.number, ends))))
    }

    /// For a checkpoint from before there were numbers: that of the last message which it is known to have passed.
    async fn first_number(&self, start: Mark, ends: &Ends) -> Result<i64, ReadError> {
        let shared =
            self.stored.and_then(|(generation, mark)| Some(mark.sequence.min(ends.label.shared_through(generation)?)));
        let sequence = shared.unwrap_or(0).min(start.sequence);
        let message = if sequence > 0 { self.shared.stream.message(sequence).await? } else { None };
        Ok(message
            .and_then(|message| Stamp::read(&message.headers))
            .map_or(sequence.cast_signed(), |stamp| stamp.number))
    }

    /// The last place that the stream shares with the history in which `mark` was taken, or else the consumer's start.
    ///
    /// The relay knows only of messages that had a receipt. Others can have been lost and written over since, and are
    /// told by their later times.
    async fn go_back(&self, mark: Mark, shared_through: Option<u64>, ends: &Ends) -> Result<Mark, ReadError> {
        let now_there = Mark::at(&self.shared.stream, mark.sequence).await?.stored_at();
        match shared_through.zip(mark.stored_at()) {
            // An earlier time there shows a clock that was set back.
            Some((through, time)) if now_there.is_none_or(|other| other >= time) => {
                self.last_stored_by(time, through.min(mark.sequence), ends).await
            }
            _ => self.find(self.shared.start_at, ends).await,
        }
    }

    /// The mark before the first message that may have been enqueued at `time` or later.
    async fn find(&self, time: Option<DateTime<Utc>>, ends: &Ends) -> Result<Mark, ReadError> {
        match time.and_then(|time| time.checked_sub_signed(CLOCK_MARGIN)) {
            Some(time) => self.last_stored_by(time, u64::MAX, ends).await,
            None => Ok(Mark::at(&self.shared.stream, ends.gone_through).await?),
        }
    }

    /// Among the messages up to a sequence.
    async fn last_stored_by(&self, time: DateTime<Utc>, through: u64, ends: &Ends) -> Result<Mark, ReadError> {
        let stream = &self.shared.stream;
        let (mut before, mut after) = (ends.gone_through, ends.last.sequence.min(through) + 1);
        while after.saturating_sub(before) > 1 {
            let middle = u64::midpoint(before, after);
            match stream.next_message(middle, ">").await? {
                Some(message) if message.time <= time => before = middle,
                _ => after = middle,
            }
        }
        Ok(Mark::at(stream, before).await?)
    }

    async fn store(&mut self, generation: i32, mark: Mark, number: i64) -> Result<bool, ReadError> {
        let wanted = (Some((generation, mark)), Some(number));
        if (self.stored, self.number) != wanted
            && self.shared.session.checkpoint(self.owned.lease, generation, mark, number).await?
        {
            (self.stored, self.number) = wanted;
        }
        Ok((self.stored, self.number) == wanted)
    }

    /// Tells `work` when a whole tick has shown that the durable delivers. Returns once the stretch is settled, or
    /// the queue has grown.
    pub async fn keep_up(&mut self, cursor: &Cursor, stretch: &Stretch, work: &ReadWork) -> Result<(), ReadError> {
        let mut undelivered = (0, 0);
        let (mut last_end, mut watch) = (None, Watch::default());
        loop {
            tokio::time::sleep(TICK).await;
            if !cursor.is_connected() {
                return Err(cursor.jetstream.lost().into());
            }
            let ends = self
                .shared
                .ends
                .get()
                .ok_or_else(|| BrokerError::Unavailable("the stream cannot be reached".into()))?;
            if ends.asked_at < self.resumed_at {
                continue;
            }
            if ends.grown_from(self.partition_count).is_some() {
                return Ok(());
            } else if self.stored.is_none_or(|(generation, _)| generation != ends.label.generation) {
                return Err(ReadError::Because("the relay has repaired the stream"));
            }

            let (read, settled) = marks(cursor);
            let is_waiting = read == settled && ends.last.sequence > read.sequence;
            if is_waiting {
                undelivered = match self.skip_idle(cursor, stretch, read, &ends).await? {
                    Some(sequence) if sequence == undelivered.0 => (sequence, undelivered.1 + 1),
                    next => (next.unwrap_or(0), 0),
                };
                if undelivered.1 >= TICKS_TO_DELIVER && self.is_idle(cursor) {
                    return Err(ReadError::Because("the durable does not deliver a stored message"));
                }
            }
            cursor.progress().skip(read, past_expired(read, &ends));
            self.compare_with_relay(cursor, &mut watch);

            let stream_moved = last_end.replace(ends.last) != Some(ends.last);
            if stream_moved || marks(cursor) != (self.verified, self.verified) || self.is_behind(cursor) {
                self.advance(cursor).await?;
            }
            if !is_waiting || undelivered.0 == 0 || cursor.has_delivered() || self.owned.window.used().0 > 0 {
                work.succeeded();
            }
            if self.stored.is_some_and(|(_, stored)| stored.sequence >= stretch.through) {
                return Ok(());
            }
        }
    }

    fn is_idle(&self, cursor: &Cursor) -> bool {
        self.owned.window.used().0 == 0 && !cursor.is_catching_up.load(Ordering::Relaxed)
    }

    /// Gives the relay's answer to the pump, once the stream has no more of what the answer covers.
    fn compare_with_relay(&self, cursor: &Cursor, watch: &mut Watch) {
        let seen = cursor.chain().seen();
        watch.quiet_ticks = if seen == watch.seen && self.is_idle(cursor) { watch.quiet_ticks + 1 } else { 0 };
        watch.seen = seen;
        let is_news =
            |heads: &Arc<Heads>| heads.settled > seen && heads.last.len() == usize::from(self.partition_count);
        // An earlier answer is kept, since under steady traffic the partition never reaches the latest one.
        let answers = [self.shared.polls.heads(), watch.heads.take()].map(|heads| heads.filter(is_news));
        let read = cursor.progress().read().sequence;
        match answers.iter().flatten().find(|heads| read >= heads.sequence || watch.quiet_ticks >= TICKS_TO_ASK) {
            Some(heads) => cursor.set_passed(heads.clone()),
            None => watch.heads = answers.into_iter().flatten().last(),
        }
    }

    fn is_behind(&self, cursor: &Cursor) -> bool {
        self.stored.is_none_or(|(_, stored)| stored != cursor.progress().settled())
            || self.number != Some(cursor.chain().settled())
    }

    /// Moves an idle partition to the end of its stretch or stream, or returns the sequence of the message that it waits for.
    /// It asks the stream's store, not the durable: after losing its tail, a durable can skip messages silently.
    async fn skip_idle(
        &self,
        cursor: &Cursor,
        stretch: &Stretch,
        read: Mark,
        ends: &Ends,
    ) -> Result<Option<u64>, ReadError> {
        let shared = self.shared;
        let filter = stretch.subjects(&shared.stream);
        let next = shared.stream.next_message(read.sequence + 1, &filter).await?.map(|message| message.sequence);
        let next = next.filter(|sequence| *sequence <= ends.last.sequence.min(stretch.through));
        if next.is_none() {
            let is_past = ends.last.sequence > stretch.through;
            let end = if is_past { Mark::at(&shared.stream, stretch.through).await? } else { ends.last };
            cursor.progress().skip(read, end);
        }
        Ok(next)
    }

    /// Before moving the checkpoint, checks that the stream still has both the last message verified and the last one read.
    async fn advance(&mut self, cursor: &Cursor) -> Result<(), ReadError> {
        let stream = &self.shared.stream;
        let (read, settled) = marks(cursor);
        let holds = self.verified.holds(stream).await? && (read == self.verified || read.holds(stream).await?);
        let Some((generation, _)) = self.stored.filter(|_| holds && cursor.is_connected()) else {
            return Err(ReadError::Because("the stream has lost messages that it delivered"));
        };
        self.verified = read;
        let number = cursor.chain().settled();
        self.store(generation, settled, number).await.map(drop)
    }

    /// Saves the next owner some duplicates, if it can be done quickly.
    pub async fn save_before_handover(&mut self, cursor: &Cursor) {
        if self.is_behind(cursor) {
            let _ = tokio::time::timeout(HANDOVER_DEADLINE, self.advance(cursor)).await;
        }
    }
}

/// What a partition has heard from the relay and not yet reached, and for how long its number has stood still.
#[derive(Default)]
struct Watch {
    heads: Option<Arc<Heads>>,
    seen: i64,
    quiet_ticks: u32,
}

/// The chain, and not this mark, shows whether the partition has missed a message there.
fn past_expired(read: Mark, ends: &Ends) -> Mark {
    if ends.gone_through > read.sequence { Mark { sequence: ends.gone_through, stored_at_nanos: None } } else { read }
}

/// How far the partition is read, and how far it is settled.
fn marks(cursor: &Cursor) -> (Mark, Mark) {
    let progress = cursor.progress();
    (progress.read(), progress.settled())
}
