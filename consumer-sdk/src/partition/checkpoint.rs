//! Where to read from, and moving that place forward only over a history that has been verified.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use chrono::{DateTime, TimeDelta, Utc};

use super::window::Cursor;
use super::{Doubt, Head, Mark, Owned};
use crate::store::Lease;
use crate::term::Term;

const TICK: Duration = Duration::from_secs(1);
const LAST_WORDS_DEADLINE: Duration = Duration::from_millis(500);
/// How far the broker's clock may be behind the producer's. A start time is by the second, and is found by the first.
const CLOCK_MARGIN: TimeDelta = TimeDelta::minutes(5);
/// A message that is stored and still not delivered after this many ticks has been skipped by the durable.
const TICKS_TO_DELIVER: u32 = 5;

pub(super) struct Checkpoint<'a> {
    term: &'a Term,
    owned: &'a Owned,
    /// What the database has: a generation and a mark.
    stored: Option<(i32, Mark)>,
    rewound_to: Option<DateTime<Utc>>,
    /// How far the partition had been read before a rewind.
    reached: Option<Mark>,
    /// The furthest mark known to be in one history with `stored`, and when reading resumed from there.
    verified: Mark,
    resumed_at: Instant,
}

impl<'a> Checkpoint<'a> {
    pub fn new(term: &'a Term, owned: &'a Owned, lease: &Lease) -> Self {
        let sequence = lease.sequence.unwrap_or(0).unsigned_abs();
        let mark = Mark { sequence, stored_at_nanos: lease.stored_at_nanos };
        let stored = lease.generation.map(|generation| (generation, mark));
        Self {
            term,
            owned,
            stored,
            rewound_to: lease.rewound_to,
            reached: lease.sequence.map(|_| mark),
            verified: mark,
            resumed_at: Instant::now(),
        }
    }

    /// The place for a new durable to start after: the checkpoint, or after a mismatch the consumer's start.
    pub async fn resume(&mut self) -> Result<Mark, Doubt> {
        let instance = &self.term.instance;
        let head = Head::ask(&instance.stream).await?;
        if head.partitions != instance.partitions {
            return Err(Doubt::Because("the stream has another partition count; its queue was made anew"));
        }
        let past_expired = match self.stored.map(|(_, mark)| mark).or(self.reached) {
            Some(reached) => Some(self.pass_expired(reached, &head).await?),
            None => None,
        };
        let start = match self.stored.zip(past_expired) {
            Some(((generation, mark), start))
                if generation == head.generation && mark.holds(&instance.stream).await? =>
            {
                start
            }
            Some(_) => {
                instance.report.rewound(self.owned.partition);
                self.find(instance.start_at, &head).await?
            }
            None => self.find(instance.start_at.max(self.rewound_to), &head).await?,
        };
        if !self.store(head.generation, start).await? {
            return Err(Doubt::Because("the partition's row is locked, or has another owner"));
        }
        (self.verified, self.resumed_at) = (start, Instant::now());
        Ok(start)
    }

    /// The mark before the first message that may have been enqueued at `time` or later.
    async fn find(&self, time: Option<DateTime<Utc>>, head: &Head) -> Result<Mark, Doubt> {
        let stream = &self.term.instance.stream;
        let (mut before, mut after) = (head.gone_through, head.last.sequence + 1);
        let time = time.and_then(|time| time.checked_sub_signed(CLOCK_MARGIN));
        while let Some(time) = time
            && after.saturating_sub(before) > 1
        {
            let middle = u64::midpoint(before, after);
            match stream.next_message(middle, ">").await? {
                Some(message) if message.time < time => before = middle,
                _ => after = middle,
            }
        }
        Ok(Mark::at(stream, before).await?)
    }

    /// Raises the alarm if the stream has dropped messages past `read`, and returns the mark after them.
    async fn pass_expired(&self, read: Mark, head: &Head) -> Result<Mark, Doubt> {
        if head.gone_through <= read.sequence {
            return Ok(read);
        }
        self.term.store.note_expired(self.owned.lease, read.sequence + 1, head.gone_through).await?;
        self.term.instance.report.expired(self.owned.partition, read.sequence + 1, head.gone_through);
        Ok(Mark { sequence: head.gone_through, stored_at_nanos: None })
    }

    async fn store(&mut self, generation: i32, mark: Mark) -> Result<bool, Doubt> {
        let checkpoint = Some((generation, mark));
        if self.stored != checkpoint && self.term.store.checkpoint(self.owned.lease, generation, mark).await? {
            self.stored = checkpoint;
        }
        Ok(self.stored == checkpoint)
    }

    pub async fn keep_up(&mut self, cursor: &Cursor) -> Result<Infallible, Doubt> {
        let mut undelivered = (0, 0);
        let mut last_head = None;
        loop {
            tokio::time::sleep(TICK).await;
            if !cursor.is_connected() {
                return Err(Doubt::Because("the connection to the broker was lost"));
            }
            let head = self.term.head().ok_or(Doubt::Because("the stream cannot be reached"))?;
            if head.asked_at < self.resumed_at {
                continue;
            }
            if self.stored.is_none_or(|(generation, _)| generation != head.generation) {
                return Err(Doubt::Because("the relay has repaired the stream"));
            }

            // Read before the skips below, which would hide what expired in between.
            let expired = self.pass_expired(self.verified, &head).await?;
            let (read, settled) = marks(cursor);
            if read == settled && head.last.sequence > read.sequence {
                undelivered = match self.skip_idle(cursor, read, &head).await? {
                    Some(sequence) if sequence == undelivered.0 => (sequence, undelivered.1 + 1),
                    next => (next.unwrap_or(0), 0),
                };
                if undelivered.1 >= TICKS_TO_DELIVER && self.owned.window.used().0 == 0 {
                    return Err(Doubt::Because("the durable does not deliver a stored message"));
                }
            }
            cursor.progress().skip(read, expired);

            let stream_moved = last_head.replace(head.last) != Some(head.last);
            if stream_moved || marks(cursor) != (self.verified, self.verified) || self.is_behind(cursor) {
                self.advance(cursor).await?;
            }
        }
    }

    fn is_behind(&self, cursor: &Cursor) -> bool {
        self.stored.is_none_or(|(_, stored)| stored != cursor.progress().settled())
    }

    /// Moves an idle partition to the stream's end, or returns the sequence of the message that it waits for.
    /// It asks the stream's store, not the durable: after losing its tail, a durable can skip messages silently.
    async fn skip_idle(&self, cursor: &Cursor, read: Mark, head: &Head) -> Result<Option<u64>, Doubt> {
        let instance = &self.term.instance;
        let filter = cursor.jetstream.namespace.partition_subjects(&instance.settings.queue, self.owned.partition);
        let next = instance.stream.next_message(read.sequence + 1, &filter).await?.map(|message| message.sequence);
        let next = next.filter(|sequence| *sequence <= head.last.sequence);
        if next.is_none() {
            cursor.progress().skip(read, head.last);
        }
        Ok(next)
    }

    /// The last verified mark vouches for the old checkpoint, and the furthest one read for the new.
    async fn advance(&mut self, cursor: &Cursor) -> Result<(), Doubt> {
        let stream = &self.term.instance.stream;
        let (read, settled) = marks(cursor);
        let holds = self.verified.holds(stream).await? && (read == self.verified || read.holds(stream).await?);
        let Some((generation, _)) = self.stored.filter(|_| holds && cursor.is_connected()) else {
            return Err(Doubt::Because("the stream has lost messages that it delivered"));
        };
        self.verified = read;
        self.store(generation, settled).await.map(drop)
    }

    /// Saves the next owner some duplicates, if it can be done quickly.
    pub async fn last_words(&mut self, cursor: &Cursor) {
        if self.is_behind(cursor) {
            let _ = tokio::time::timeout(LAST_WORDS_DEADLINE, self.advance(cursor)).await;
        }
    }
}

/// How far the partition is read, and how far it is settled.
fn marks(cursor: &Cursor) -> (Mark, Mark) {
    let progress = cursor.progress();
    (progress.read(), progress.settled())
}
